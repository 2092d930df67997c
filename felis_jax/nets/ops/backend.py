"""Choose an operation's arrangement by the platform that it is compiled for.

Every arrangement is correct on every device. Both are traced, and only one is compiled.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

__all__ = ["by_platform", "materialised"]


def by_platform(*args: Array, cpu: Callable[..., Any], other: Callable[..., Any]) -> Any:
    """`cpu(*args)` in a program for a CPU, and `other(*args)` in any other."""
    return lax.platform_dependent(*args, cpu=cpu, default=other)


def _behind_a_branch(x: Array) -> Array:
    """jax 0.10 fuses across an optimisation barrier, but not across a branch."""
    return lax.cond(jnp.isnan(x.ravel()[0]), lambda: x * jnp.nan, lambda: x)


def _unchanged(x: Array) -> Array:
    return x


def materialised(x: Array) -> Array:
    """`x`, which a CPU then computes once, and not again inside each loop that reads it."""
    return by_platform(x, cpu=_behind_a_branch, other=_unchanged)
