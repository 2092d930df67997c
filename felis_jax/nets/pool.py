"""Max pooling onto a small grid."""

import math
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from felis_jax.nets import backend

__all__ = ["GRID", "max_pool"]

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


def max_pool(x: Array) -> Array:
    """The flattened maxima of the cells of a grid of at most 4 x 4. `x` is not negative."""
    height, width, channels = x.shape
    tall, wide = math.ceil(height / GRID), math.ceil(width / GRID)
    if tall == wide == 1:
        return x.ravel()
    x = jnp.pad(x, ((0, -height % tall), (0, -width % wide), (0, 0)))
    return _max(_max(x.reshape(-1, tall, x.shape[1] // wide, wide, channels), 1), 3).ravel()
