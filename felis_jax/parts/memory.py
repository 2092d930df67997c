"""A bounded memory of the latest labelled images."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from felis_jax.core.inputs import from_bytes, to_bytes

__all__ = ["Memory", "empty_memory", "recall", "remember"]


class Memory(NamedTuple):
    """A ring, in which a new image takes the place of the oldest."""

    images: Array  # [capacity, H, W, C], uint8
    labels: Array  # [capacity]
    size: Array  # how many places are filled
    cursor: Array  # the next place to fill


def empty_memory(capacity: int, image_shape: tuple[int, int, int]) -> Memory:
    """Room for `capacity` images."""
    images = jnp.zeros((capacity, *image_shape), jnp.uint8)
    return Memory(images, jnp.zeros(capacity, jnp.int32), jnp.int32(0), jnp.int32(0))


def remember(memory: Memory, pixels: Array, label: Array, keep: Array) -> Memory:
    """Add an image, if `keep`."""
    capacity = len(memory.labels)
    place = jnp.where(keep, memory.cursor, capacity)  # out of range: dropped
    return Memory(
        memory.images.at[place].set(to_bytes(pixels), mode="drop"),
        memory.labels.at[place].set(label, mode="drop"),
        jnp.minimum(memory.size + keep, capacity),
        (memory.cursor + keep) % capacity,
    )


def recall(memory: Memory, draws: Array) -> tuple[Array, Array]:
    """The pixels and labels at these shares of the way from the newest image (0) to the oldest (1).

    The memory must not be empty.
    """
    age = jnp.minimum((draws * memory.size).astype(jnp.int32), memory.size - 1)
    places = (memory.cursor - 1 - age) % len(memory.labels)
    return from_bytes(memory.images[places]), memory.labels[places]
