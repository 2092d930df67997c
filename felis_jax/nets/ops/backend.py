"""Which arrangement of an operation to trace. Every arrangement is correct on every device."""

import jax
import jax.numpy as jnp
from jax import Array, lax

__all__ = ["materialised", "on_cpu"]


def on_cpu() -> bool:
    """Whether JAX computes on a CPU by default."""
    return jax.default_backend() == "cpu"


def materialised(x: Array) -> Array:
    """`x`, which a CPU then computes once, and not again inside each loop that reads it."""
    if not on_cpu():
        return x
    # jax 0.10 fuses across an optimisation barrier, but not across a branch.
    return lax.cond(jnp.isnan(x.ravel()[0]), lambda: x * jnp.nan, lambda: x)
