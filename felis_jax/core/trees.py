"""Small things that states need: a choice between two, and a key that a checkpoint can hold."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

__all__ = ["next_keys", "own_key", "where"]


def where(condition: Array, yes: Any, no: Any) -> Any:
    """One of two pytrees of the same structure."""
    return jax.tree.map(partial(jnp.where, condition), yes, no)


def own_key(key: Array) -> Array:
    """Raw key data for a state to carry, independent of what `key` itself draws."""
    return jax.random.key_data(jax.random.fold_in(key, 1))


def next_keys(data: Array) -> tuple[Array, Array]:
    """The key data to carry on, and a key to use now."""
    carried, used = jax.random.split(jax.random.wrap_key_data(data))
    return jax.random.key_data(carried), used
