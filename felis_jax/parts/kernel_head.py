"""Kernel ridge regression onto one-hot labels, over a fixed number of slots.

An example enters or leaves by a rank-one change of the inverse. An empty slot's row and column
are zero.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

__all__ = ["KernelHead", "empty", "left_out", "remove", "replace", "retarget"]


class KernelHead(NamedTuple):
    """The solution for the examples in the slots."""

    inverse: Array  # [slots, slots], (K + λI)⁻¹
    weights: Array  # [slots, classes]; similarities @ weights are an image's scores
    redundancy: Array  # [slots], the inverse's diagonal: large if the others explain an example


def empty(slots: int, classes: int) -> KernelHead:
    """The head before any example."""
    shapes = (slots, slots), (slots, classes), (slots,)
    return KernelHead(*(jnp.zeros(shape, jnp.float32) for shape in shapes))


def _reciprocal(redundancy: Array) -> Array:
    return jnp.where(redundancy > 0, 1 / redundancy, 0)


def _without(head: KernelHead, slot: Array, column: Array) -> KernelHead:
    rate, kept = _reciprocal(column[slot]), jnp.arange(len(column)) != slot
    return KernelHead(
        jnp.where(kept[:, None] & kept, head.inverse - rate * jnp.outer(column, column), 0),
        jnp.where(kept[:, None], head.weights - rate * jnp.outer(column, head.weights[slot]), 0),
        jnp.where(kept, head.redundancy - rate * column**2, 0),
    )


def remove(head: KernelHead, slot: Array) -> KernelHead:
    """As if the example in `slot` had never been learned."""
    return _without(head, slot, head.inverse[slot])


def replace(
    head: KernelHead, slot: Array, similarities: Array, target: Array, ridge: float
) -> KernelHead:
    """Learn an example in place of the one in `slot`, if any. Its similarity to itself is 1."""
    here = jnp.arange(len(similarities)) == slot
    similarities = jnp.where(here, 0, similarities)
    # One product reads the inverse for both changes, so that it can then be rewritten in place.
    explained, column = jnp.stack([similarities, here]) @ head.inverse
    explained = explained - column * explained[slot] * _reciprocal(column[slot])
    head = _without(head, slot, column)
    rate = 1 / (ridge + jnp.maximum(1 - similarities @ explained, 0))
    border = jnp.where(here, 1, -explained)
    return KernelHead(
        head.inverse + rate * jnp.outer(border, border),
        head.weights + rate * jnp.outer(border, target - similarities @ head.weights),
        head.redundancy + rate * border**2,
    )


def retarget(head: KernelHead, slot: Array, change: Array) -> KernelHead:
    """As if the target in `slot` had always been greater by `change`."""
    return head._replace(weights=head.weights + jnp.outer(head.inverse[slot], change))


def left_out(head: KernelHead, targets: Array) -> Array:
    """`[slots, classes]`: each example's scores, had it not been learned."""
    return targets - head.weights * _reciprocal(head.redundancy)[:, None]
