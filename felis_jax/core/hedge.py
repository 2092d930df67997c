"""The hedge over heads, and the weights of FESL's two experts, as equations."""

import math

import chex
import jax
import jax.numpy as jnp
from jax import Array

from felis_jax.core.inputs import Scalar

__all__ = [
    "combination_update",
    "head_losses",
    "hedge_update",
    "log_probs",
    "selection_update",
    "vote",
]

_UNSEEN_LOGIT = -1e4


def log_probs(logits: Array, classes: Array) -> Array:
    """The log-softmax over the first `classes` classes."""
    known = jnp.arange(logits.shape[-1]) < jnp.maximum(classes, 1)
    return jax.nn.log_softmax(jnp.where(known, logits, _UNSEEN_LOGIT))


def vote(alpha: Array, classes: Array, logits: Array, valid: Array) -> Array:
    """Eq. 2: the α-weighted mean of the heads' softmax outputs."""
    chex.assert_shape(logits, (len(alpha), None))
    votes = alpha[:, None] * jnp.exp(log_probs(logits, classes))
    return jnp.where(valid, votes.sum(axis=0), jnp.nan)


def head_losses(logits: Array, classes: Array, label: Array) -> Array:
    """Each head's cross-entropy; zeros for a negative label."""
    target = jnp.arange(logits.shape[-1]) == label
    return -jnp.where(target, log_probs(logits, classes), 0.0).sum(axis=-1)


def hedge_update(alpha: Array, losses: Array, beta: Scalar, smoothing: Scalar) -> Array:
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
