"""Kernel ridge regression onto one-hot labels, over a fixed number of slots.

An example enters or leaves by a rank-one change of the inverse. An empty slot's row and column
are zero.
"""

from typing import NamedTuple

import jax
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


class _Change(NamedTuple):
    """A rank-one change of the inverse, and what it does to the weights."""

    rate: Array
    vector: Array  # [slots]
    errors: Array  # [classes]


def _changed(head: KernelHead, change: _Change) -> KernelHead:
    rate, vector, errors = change
    return KernelHead(
        head.inverse + rate * jnp.outer(vector, vector),
        head.weights + rate * jnp.outer(vector, errors),
        head.redundancy + rate * vector**2,
    )


def _removal(head: KernelHead, slot: Array, column: Array) -> _Change:
    return _Change(-_reciprocal(column[slot]), column, head.weights[slot])


def remove(head: KernelHead, slot: Array) -> KernelHead:
    """As if the example in `slot` had never been learned."""
    out = _removal(head, slot, head.inverse[slot])
    return _with_slot(_changed(head, out), slot, 0 * out.vector, 0 * out.errors)


def replace(
    head: KernelHead, slot: Array, similarities: Array, target: Array, ridge: float
) -> KernelHead:
    """Learn an example in place of the one in `slot`, if any. Its similarity to itself is 1."""
    here = jnp.arange(len(similarities)) == slot
    similarities = jnp.where(here, 0, similarities)
    out = _removal(head, slot, head.inverse @ here)  # a slice would make XLA copy the inverse
    # What the other examples explain of the new one, and their scores for it.
    reach = out.rate * (similarities @ out.vector)
    explained = head.inverse @ similarities + reach * out.vector
    scores = similarities @ head.weights + reach * out.errors
    rate = 1 / (ridge + jnp.maximum(1 - similarities @ explained, 0))
    new = _Change(rate, jnp.where(here, 1, -explained), target - scores)
    # In a loop, XLA rewrites the inverse in place and five times as fast as in one expression.
    changes = jax.tree.map(lambda *pair: jnp.stack(pair), out, new)
    head, _ = jax.lax.scan(lambda head, change: (_changed(head, change), None), head, changes)
    return _with_slot(head, slot, rate * new.vector, rate * new.errors)


def retarget(head: KernelHead, slot: Array, change: Array) -> KernelHead:
    """As if the target in `slot` had always been greater by `change`."""
    return head._replace(weights=head.weights + jnp.outer(head.inverse[slot], change))


def left_out(head: KernelHead, targets: Array) -> Array:
    """`[slots, classes]`: each example's scores, had it not been learned."""
    return targets - head.weights * _reciprocal(head.redundancy)[:, None]
