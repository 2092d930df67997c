"""One bounded memory for all cameras, which keeps each image as its camera gave it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from felis_jax.core.inputs import to_bytes

__all__ = ["CAMERAS", "NOBODY", "Archive", "by_age", "empty_archive", "find", "forget", "store"]

CAMERAS = 32
NOBODY = CAMERAS  # the camera of an empty place


class Archive(NamedTuple):
    """A ring, in which a new image takes the place of the oldest.

    A camera's last few images are passed over, so that one which returns still has some.
    """

    images: Array  # [capacity, H, W, C], uint8
    labels: Array  # [capacity]
    cameras: Array  # [capacity], uint8
    serials: Array  # [capacity], how many images were stored before each
    stored: Array  # how many have been, in all
    cursor: Array  # the place after the newest


def empty_archive(capacity: int, image_shape: tuple[int, int, int]) -> Archive:
    """Room for `capacity` images."""
    return Archive(
        images=jnp.zeros((capacity, *image_shape), jnp.uint8),
        labels=jnp.zeros(capacity, jnp.int32),
        cameras=jnp.full(capacity, NOBODY, jnp.uint8),
        serials=jnp.zeros(capacity, jnp.int32),
        stored=jnp.int32(0),
        cursor=jnp.int32(0),
    )


def _next_place(archive: Archive) -> Array:
    capacity = len(archive.labels)
    reserve = capacity // (2 * CAMERAS)  # so at least half of the places can be taken

    def reserved(place: Array) -> Array:
        camera = archive.cameras[place]
        return (camera != NOBODY) & ((archive.cameras == camera).sum() <= reserve)

    return jax.lax.while_loop(reserved, lambda place: (place + 1) % capacity, archive.cursor)


def store(archive: Archive, pixels: Array, label: Array, camera: Array, keep: Array) -> Archive:
    """Add an image, if `keep`."""
    capacity, free = len(archive.labels), _next_place(archive)
    place = jnp.where(keep, free, capacity)  # out of range: dropped
    return Archive(
        archive.images.at[place].set(to_bytes(pixels), mode="drop"),
        archive.labels.at[place].set(label, mode="drop"),
        archive.cameras.at[place].set(camera.astype(jnp.uint8), mode="drop"),
        archive.serials.at[place].set(archive.stored, mode="drop"),
        archive.stored + keep,
        jnp.where(keep, (free + 1) % capacity, archive.cursor),
    )


def forget(archive: Archive, places: Array) -> Archive:
    """Empty the places that are marked."""
    return archive._replace(cameras=jnp.where(places, NOBODY, archive.cameras))


def by_age(archive: Archive, among: Array, ranks: Array) -> Array:
    """The places of these ranks `among` the marked ones, where the newest has rank 0."""
    counts = jnp.cumsum(among, dtype=jnp.int32)
    newest = counts[archive.cursor - 1]
    return jnp.searchsorted(counts, (newest - 1 - ranks) % jnp.maximum(counts[-1], 1) + 1)


def find(archive: Archive, among: Array, pixels: Array) -> tuple[Array, Array]:
    """The newest place `among` the marked ones that holds this image, and whether there is one."""
    places, count = by_age(archive, among, jnp.arange(len(among), dtype=jnp.int32)), among.sum()
    wanted = to_bytes(pixels).astype(jnp.int32)

    def differs(rank: Array) -> Array:  # by more than two ways of resizing may round apart
        return (rank < count) & (jnp.abs(archive.images[places[rank]] - wanted).max() > 1)

    rank = jax.lax.while_loop(differs, lambda rank: rank + 1, jnp.int32(0))
    return places[rank], rank < count
