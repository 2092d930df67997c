"""The weight updates of the hedge over heads and of FESL's two experts, as equations."""

import math

import chex
import jax
import jax.numpy as jnp
from jax import Array

__all__ = ["combination_update", "hedge_update", "selection_update"]


def hedge_update(alpha: Array, losses: Array, beta: float, smoothing: float) -> Array:
    """Discount (Eq. 4), smooth and normalise, as in Algorithm 1."""
    chex.assert_equal_shape([alpha, losses])
    alpha = jnp.maximum(alpha * beta**losses, smoothing / len(alpha))
    return alpha / alpha.sum()


def combination_update(log_weights: Array, losses: Array, horizon: int) -> Array:
    """FESL-c: w ∝ w·exp(-η·loss), η = √(8 ln 2 / T2). In logarithms, so no weight underflows."""
    chex.assert_shape([log_weights, losses], (2,))
    rate = math.sqrt(8 * math.log(2) / horizon)
    return jax.nn.log_softmax(log_weights - rate * losses)


def selection_update(log_weights: Array, losses: Array, horizon: int) -> Array:
    """FESL-s: the same discount at its own η, then a share δ = 1/(T2 - 1) is spread evenly."""
    chex.assert_shape([log_weights, losses], (2,))
    share = 1 / (horizon - 1)
    entropy = -share * math.log(share) - (1 - share) * math.log1p(-share)
    rate = math.sqrt(8 / horizon * (2 * math.log(2) + (horizon - 1) * entropy))
    return jnp.log(share / 2 + (1 - share) * jax.nn.softmax(log_weights - rate * losses))
