"""Ridge regression onto one-hot labels, one example at a time (recursive least squares).

It never forgets, and its size does not depend on the number of examples.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

__all__ = ["LinearHead", "add", "empty", "left_out", "leverage", "remove", "retarget"]


class LinearHead(NamedTuple):
    """The solution, and its fit to the examples that it watches, which are the kernel head's."""

    inverse: Array  # [features, features], (XᵀX + λI)⁻¹
    weights: Array  # [features, classes]
    fitted: Array  # [slots, classes], the scores of the watched examples
    leverages: Array  # [slots]


def empty(features: int, classes: int, slots: int, ridge: float) -> LinearHead:
    """The head before any example."""
    shapes = (features, classes), (slots, classes), (slots,)
    inverse = jnp.eye(features, dtype=jnp.float32) / ridge
    return LinearHead(inverse, *(jnp.zeros(shape, jnp.float32) for shape in shapes))


def leverage(head: LinearHead, x: Array) -> Array:
    """xᵀ(XᵀX + λI)⁻¹x, which is large in a direction that few examples have."""
    return x @ (head.inverse @ x)


def _update(head: LinearHead, watched: Array, gain: Array, rate: Array, error: Array) -> LinearHead:
    """The Sherman-Morrison formula."""
    reach = watched @ gain
    return LinearHead(
        head.inverse - rate * jnp.outer(gain, gain),
        head.weights + rate * jnp.outer(gain, error),
        head.fitted + rate * jnp.outer(reach, error),
        head.leverages - rate * reach**2,
    )


def add(head: LinearHead, watched: Array, slot: Array, x: Array, target: Array) -> LinearHead:
    """Learn the example `x`, which is new in `slot` of `watched`."""
    gain, scores = head.inverse @ x, x @ head.weights
    head = head._replace(
        fitted=head.fitted.at[slot].set(scores), leverages=head.leverages.at[slot].set(x @ gain)
    )
    return _update(head, watched, gain, 1 / (x @ gain + 1), target - scores)


def remove(head: LinearHead, watched: Array, x: Array, target: Array) -> LinearHead:
    """As if the example `x` had never been learned."""
    gain = head.inverse @ x
    return _update(head, watched, gain, 1 / (x @ gain - 1), target - x @ head.weights)


def retarget(head: LinearHead, watched: Array, x: Array, change: Array) -> LinearHead:
    """As if the target of the example `x` had always been greater by `change`."""
    gain = head.inverse @ x
    return head._replace(
        weights=head.weights + jnp.outer(gain, change),
        fitted=head.fitted + jnp.outer(watched @ gain, change),
    )


def left_out(head: LinearHead, targets: Array) -> Array:
    """`[slots, classes]`: each watched example's scores, had it not been learned."""
    return targets - (targets - head.fitted) / (1 - head.leverages[:, None])
