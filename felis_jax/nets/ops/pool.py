"""Max pooling onto a small grid."""

import math
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from felis_jax.nets.ops import backend

__all__ = ["GRID", "max_cells", "max_pool"]

GRID = 4


def _forward(x: Array, axis: int) -> tuple[Array, Array]:
    """The maximum along a short axis, and a mask of where it first occurs.

    JAX's own gradient finds that place by comparing for equality. XLA may compute the compared
    values twice with different rounding, and then nothing matches and the gradient is NaN.
    """
    best, *others = jnp.split(x, x.shape[axis], axis)
    index = jnp.zeros(best.shape, jnp.int32)
    for i, other in enumerate(others, 1):
        index, best = jnp.where(other > best, i, index), jnp.maximum(other, best)
    return best, index == jax.lax.broadcasted_iota(jnp.int32, x.shape, axis)


@partial(jax.custom_vjp, nondiff_argnums=(1,))
def _max(x: Array, axis: int) -> Array:
    return _forward(x, axis)[0]


_max.defvjp(_forward, lambda _, mask, grad: (backend.materialised(jnp.where(mask, grad, 0.0)),))


def max_cells(x: Array, tall: int, wide: int) -> Array:
    """The maxima of `[..., H, W, C]` over cells of this size; zeros fill the last ones."""
    *batch, height, width, channels = x.shape
    x = jnp.pad(x, [(0, 0)] * len(batch) + [(0, -height % tall), (0, -width % wide), (0, 0)])
    rows, columns, first = x.shape[-3] // tall, x.shape[-2] // wide, len(batch)
    x = x.reshape(*batch, rows, tall, columns, wide, channels)
    return _max(_max(x, first + 1), first + 3).reshape(*batch, rows, columns, channels)


def max_pool(x: Array) -> Array:
    """The flattened maxima of the cells of a grid of at most 4 x 4. `x` is not negative."""
    tall, wide = (math.ceil(side / GRID) for side in x.shape[:2])
    return (x if tall == wide == 1 else max_cells(x, tall, wide)).ravel()
