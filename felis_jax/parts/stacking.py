"""Weigh two heads and calibrate their vote, on scores of examples that each head left out.

Both are functions of the present examples alone, so a corrected label leaves no trace in them.
Scores are `[examples, classes]`, and `used` marks the examples that count.
"""

import jax
import jax.numpy as jnp
from jax import Array

__all__ = ["FIRST_SHARPNESS", "fit_alpha", "fit_sharpness", "log_softmax_among"]

FIRST_SHARPNESS = 6.0
_SHARPNESS_PRIOR = 0.05  # the precision with which it is expected to stay there
_ALPHA_PRIOR = 1.0  # in squared differences of scores, towards the first head alone
_TOLERANCE, _MOST_STEPS, _LONGEST_STEP = 1e-2, 30, 2.0
_UNKNOWN_LOGIT = -1e4


def log_softmax_among(logits: Array, known: Array) -> Array:
    """The log-softmax over the `known` classes."""
    return jax.nn.log_softmax(jnp.where(known, logits, _UNKNOWN_LOGIT))


def fit_alpha(first: Array, second: Array, targets: Array, used: Array) -> Array:
    """The two heads' weights with the least squared error (Breiman's stacked regression)."""
    gap = jnp.where(used[:, None], second - first, 0)
    share = jnp.vdot(gap, targets - first) / (jnp.vdot(gap, gap) + _ALPHA_PRIOR)
    share = jnp.clip(share, 0, 1)
    return jnp.stack([1 - share, share])


def fit_sharpness(scores: Array, targets: Array, used: Array, known: Array, start: Array) -> Array:
    """The factor on the scores with the least cross-entropy, by Newton's method from `start`."""
    right = (scores * targets).sum(axis=1)

    def improve(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        sharpness, _, steps = carry
        probs = jax.nn.softmax(jnp.where(known, sharpness * scores, _UNKNOWN_LOGIT))
        mean = (probs * scores).sum(axis=1)
        variance = (probs * jnp.square(scores - mean[:, None])).sum(axis=1)
        slope = (mean - right).sum(where=used) + _SHARPNESS_PRIOR * (sharpness - FIRST_SHARPNESS)
        step = slope / (variance.sum(where=used) + _SHARPNESS_PRIOR)
        # Scores that are worse than chance are flattened, never reversed.
        better = jnp.maximum(sharpness - jnp.clip(step, -_LONGEST_STEP, _LONGEST_STEP), 0.1)
        return better, jnp.abs(better - sharpness), steps + 1

    def unsettled(carry: tuple[Array, Array, Array]) -> Array:
        _, moved, steps = carry
        return (moved > _TOLERANCE) & (steps < _MOST_STEPS)

    return jax.lax.while_loop(unsettled, improve, (start, jnp.float32(jnp.inf), jnp.int32(0)))[0]
