"""Ridge regression from the new camera's pixels to the old camera's, fitted on the overlap.

There are fewer pairs than pixels, so the map is kept in its dual form.
"""

from typing import NamedTuple

import chex
import jax.numpy as jnp
from jax import Array

__all__ = ["LinearMap", "apply_map", "fit_map", "identity_like"]


class LinearMap(NamedTuple):
    """x -> gain·x + (basis·x)ᵀ·coefficients."""

    gain: Array
    basis: Array  # [pairs, pixels]
    coefficients: Array  # [pairs, pixels]


def fit_map(new: Array, old: Array, ridge: float, anchored: bool) -> LinearMap:
    """Minimise ‖new·M - old‖² + ridge·‖M - gain·I‖². Rows of zeros do not count.

    `anchored` takes the best single gain as the prior, and otherwise the gain is zero. With no
    pairs at all, the map is the identity.
    """
    chex.assert_rank(new, 2)
    chex.assert_equal_shape([new, old])
    energy = jnp.sum(new * new)
    gain = jnp.sum(new * old) / jnp.maximum(energy, 1e-12) if anchored else 0.0
    gain = jnp.where(energy > 0, gain, 1.0).astype(new.dtype)
    gram = jnp.matmul(new, new.T, precision="highest") + ridge * jnp.eye(len(new), dtype=new.dtype)
    return LinearMap(gain, new, jnp.linalg.solve(gram, old - gain * new))


def apply_map(linear: LinearMap, pixels: Array) -> Array:
    """Map `[..., pixels]`. Full precision, because the dual form cancels large terms."""
    similarity = jnp.inner(pixels, linear.basis, precision="highest")
    return linear.gain * pixels + jnp.matmul(similarity, linear.coefficients, precision="highest")


def identity_like(linear: LinearMap) -> LinearMap:
    """The identity, in the shapes of `linear`."""
    return LinearMap(jnp.ones_like(linear.gain), linear.basis, jnp.zeros_like(linear.coefficients))
