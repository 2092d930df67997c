"""The overlap pairs that a map is fitted on at the next switch."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from felis_jax.core.inputs import View

__all__ = ["Pairs", "add_pair", "no_pairs"]


class Pairs(NamedTuple):
    """A ring of the latest overlap pairs since the last switch; unused rows are zero."""

    old: Array  # [overlap, pixels]
    new: Array
    seen: Array


def no_pairs(count: int, image_shape: tuple[int, int, int]) -> Pairs:
    """Room for `count` pairs."""
    shape = (count, math.prod(image_shape))
    return Pairs(jnp.zeros(shape, jnp.float32), jnp.zeros(shape, jnp.float32), jnp.int32(0))


def add_pair(pairs: Pairs, old: View, new: View) -> Pairs:
    """Keep a pair in place of the oldest, if both views are valid."""
    valid = old.valid & new.valid
    row = jnp.where(valid, pairs.seen % len(pairs.old), len(pairs.old))  # out of range: dropped
    return Pairs(
        pairs.old.at[row].set(old.pixels.ravel(), mode="drop"),
        pairs.new.at[row].set(new.pixels.ravel(), mode="drop"),
        pairs.seen + valid,
    )
