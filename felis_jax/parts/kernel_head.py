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


def _with_slot(head: KernelHead, slot: Array, column: Array, weights: Array) -> KernelHead:
    """One slot written outright, so that no rounding error outlives its example."""
    return KernelHead(
        head.inverse.at[slot].set(column).at[:, slot].set(column),
        head.weights.at[slot].set(weights),
        head.redundancy.at[slot].set(column[slot]),
    )


def _changed(head: KernelHead, rate: Array, vector: Array, errors: Array) -> KernelHead:
    return KernelHead(
        head.inverse + rate * jnp.outer(vector, vector),
        head.weights + rate * jnp.outer(vector, errors),
        head.redundancy + rate * vector**2,
    )


def _without(head: KernelHead, slot: Array, column: Array) -> KernelHead:
    return _changed(head, -_reciprocal(column[slot]), column, head.weights[slot])


def remove(head: KernelHead, slot: Array) -> KernelHead:
    """As if the example in `slot` had never been learned."""
    column = head.inverse[slot]
    return _with_slot(_without(head, slot, column), slot, 0 * column, 0 * head.weights[slot])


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
    border, errors = jnp.where(here, 1, -explained), target - similarities @ head.weights
    return _with_slot(_changed(head, rate, border, errors), slot, rate * border, rate * errors)


def retarget(head: KernelHead, slot: Array, change: Array) -> KernelHead:
    """As if the target in `slot` had always been greater by `change`."""
    return head._replace(weights=head.weights + jnp.outer(head.inverse[slot], change))


def left_out(head: KernelHead, targets: Array) -> Array:
    """`[slots, classes]`: each example's scores, had it not been learned."""
    return targets - head.weights * _reciprocal(head.redundancy)[:, None]
