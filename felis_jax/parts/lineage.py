"""Which of an archive's images a camera learns from, and how it would have shown them.

A camera recalls its own images, and those that its parent recalled when the two were last tied.
So nothing that another camera does afterwards reaches it.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from felis_jax.core.inputs import from_bytes
from felis_jax.maps.chained import chain
from felis_jax.maps.convolutional import CameraMap, Fit, convert, identity_map
from felis_jax.parts.archive import CAMERAS, Archive, by_age
from felis_jax.parts.replay import Recall

__all__ = [
    "Lineage",
    "as_own",
    "first_lineage",
    "map_from",
    "recall_of",
    "tied",
    "visible",
    "without",
]

_SAMPLE = 32  # images of an earlier camera, on which its chained map is fitted


class Lineage(NamedTuple):
    """One camera's claim on the archive."""

    camera: Array
    until: Array  # [CAMERAS], each camera's images are recalled up to this serial, exclusive
    maps: CameraMap  # [CAMERAS, ...], from each camera to this one; the identity if none is known


def first_lineage(channels: int) -> Lineage:
    """That of camera 0, before its first image."""
    maps = jax.tree.map(lambda x: jnp.repeat(x[None], CAMERAS, axis=0), identity_map(channels))
    return Lineage(jnp.int32(0), jnp.zeros(CAMERAS, jnp.int32), maps)


def map_from(lineage: Lineage, cameras: Array) -> CameraMap:
    """The maps from one camera or several."""
    return jax.tree.map(lambda x: x[cameras], lineage.maps)


def _with_map(maps: CameraMap, camera: Array, new: CameraMap) -> CameraMap:
    return jax.tree.map(lambda table, x: table.at[camera].set(x), maps, new)


def without(lineage: Lineage, camera: Array) -> Lineage:
    """With no claim on a camera, so that its number is free."""
    maps = _with_map(lineage.maps, camera, identity_map(lineage.maps.noise.shape[-1]))
    return lineage._replace(until=lineage.until.at[camera].set(0), maps=maps)


def visible(lineage: Lineage, archive: Archive) -> Array:
    """Marks the places that it recalls."""
    return archive.serials < lineage.until.at[archive.cameras].get(mode="fill", fill_value=0)


def as_own(lineage: Lineage, images: Array, cameras: Array, key: Array) -> Array:
    """A batch of these cameras' images, as this one would have shown them."""

    def converted() -> Array:
        keys = jax.random.split(key, len(images))
        return jax.vmap(convert)(map_from(lineage, cameras), images, keys)

    return jax.lax.cond((cameras == lineage.camera).all(), lambda: images, converted)


def recall_of(lineage: Lineage, archive: Archive, among: Array) -> Recall:
    """Recall from the marked places, of which there must be one."""
    count = among.sum()

    def recalled(ages: Array, key: Array) -> tuple[Array, Array]:
        places = by_age(archive, among, jnp.minimum((ages * count).astype(jnp.int32), count - 1))
        images = from_bytes(archive.images[places])
        return as_own(lineage, images, archive.cameras[places], key), archive.labels[places]

    return recalled


def tied(lineage: Lineage, parent: Lineage, fit: Fit, archive: Archive, key: Array) -> Lineage:
    """With its own images and those that `parent` recalls, by way of their pairs' map."""
    inherited = visible(parent, archive)
    earlier = (parent.until > 0).at[parent.camera].set(False)
    (cameras,) = jnp.nonzero(earlier, size=CAMERAS)

    def one_camera(index: Array, maps: CameraMap) -> CameraMap:
        camera = cameras[index]
        its = inherited & (archive.cameras == camera)
        ranks = jnp.arange(_SAMPLE) * its.sum() // _SAMPLE
        images = from_bytes(archive.images[by_age(archive, its, ranks)])
        return _with_map(maps, camera, chain(map_from(parent, camera), fit, images, key))

    maps = _with_map(lineage.maps, parent.camera, fit.map)
    maps = jax.lax.fori_loop(0, earlier.sum(), one_camera, maps)
    own = lineage.camera
    return Lineage(own, parent.until.at[own].set(lineage.until[own]), maps)
