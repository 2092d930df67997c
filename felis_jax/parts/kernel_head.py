"""Kernel ridge regression onto one-hot labels, over a fixed number of slots.

An example enters or leaves by a rank-one change of the inverse. An empty slot's row and column
of it are zero.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

__all__ = ["KernelHead", "empty", "left_out", "remove", "replace", "resolve", "retarget"]

_FLOOR = 1.5e-4


class KernelHead(NamedTuple):
    """The solution for the examples in the slots."""

    gram: Array  # [slots, slots], the kernel, with each example's ridge added on the diagonal
    inverse: Array  # of the used slots' part of it
    weights: Array  # [slots, classes]; similarities @ weights are an image's scores
    redundancy: Array  # [slots], the inverse's diagonal: large if the others explain an example


def empty(slots: int, classes: int) -> KernelHead:
    """The head before any example."""
    shapes = (slots, slots), (slots, slots), (slots, classes), (slots,)
    return KernelHead(*(jnp.zeros(shape, jnp.float32) for shape in shapes))


def _reciprocal(redundancy: Array) -> Array:
    return jnp.where(redundancy > 0, 1 / redundancy, 0)


def _with_slot(head: KernelHead, slot: Array, column: Array, weights: Array) -> KernelHead:
    """One slot written outright, so that no rounding error outlives its example."""
    return KernelHead(
        head.gram,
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
        head.gram,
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

    def solve(right: Array) -> Array:
        """By the inverse of the other examples."""
        solution = head.inverse @ right + out.rate * (right @ out.vector) * out.vector
        return jnp.where(here, 0, solution)

    # Without this second pass, rounding errors feed on each other where images are nearly alike.
    explained = solve(similarities)
    explained += solve(jnp.where(here, 0, similarities - head.gram @ explained))
    scores = similarities @ head.weights + out.rate * (similarities @ out.vector) * out.errors
    known = similarities @ explained
    # An image much like many others gets a larger ridge, which bounds the condition number.
    rate = 1 / jnp.maximum(ridge + jnp.maximum(1 - known, 0), _FLOOR * similarities @ similarities)
    row = jnp.where(here, known + 1 / rate, similarities)
    new = _Change(rate, jnp.where(here, 1, -explained), target - scores)
    # In a loop, XLA rewrites the inverse in place and five times as fast as in one expression.
    changes = jax.tree.map(lambda *pair: jnp.stack(pair), out, new)
    head = head._replace(gram=head.gram.at[slot].set(row).at[:, slot].set(row))
    head, _ = jax.lax.scan(lambda head, change: (_changed(head, change), None), head, changes)
    return _with_slot(head, slot, rate * new.vector, rate * new.errors)


def resolve(head: KernelHead, used: Array, targets: Array) -> KernelHead:
    """The same solution worked out afresh, without the rounding errors that changes leave."""
    both, identity = used[:, None] & used, jnp.eye(len(used), dtype=head.gram.dtype)
    # It is symmetric, and LAPACK reads the transpose without a copy.
    factor = jax.lax.linalg.cholesky(jnp.where(both, head.gram, identity).T, symmetrize_input=False)
    half = jax.lax.linalg.triangular_solve(factor, identity, left_side=True, lower=True)
    inverse = jnp.where(both, half.T @ half, 0)
    return KernelHead(head.gram, inverse, inverse @ targets, jnp.diagonal(inverse))


def retarget(head: KernelHead, slot: Array, change: Array) -> KernelHead:
    """As if the target in `slot` had always been greater by `change`."""
    return head._replace(weights=head.weights + jnp.outer(head.inverse[slot], change))


def left_out(head: KernelHead, targets: Array) -> Array:
    """`[slots, classes]`: each example's scores, had it not been learned."""
    return targets - head.weights * _reciprocal(head.redundancy)[:, None]
