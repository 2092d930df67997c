"""How a camera with few labels differs from the others, told from its unlabelled frames.

Its offset is the mean distance of its frames from the classes that they seem to show. Measuring
from those classes, and not from the mean of all, keeps a camera that sees one class from losing it.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from felis_jax.parts.features import Features, no_features

__all__ = ["Frames", "estimate_offset", "no_frames", "note_frame"]

_FRAMES = 64
_PRIOR_FRAMES = 10  # as many frames with no offset are assumed
_PASSES = 3  # of guessing the classes and then the offset


class Frames(NamedTuple):
    """A ring of the features of a camera's latest unlabelled frames; unused rows are zero."""

    features: Features
    seen: Array


def no_frames(sizes: tuple[int, int, int]) -> Frames:
    """An empty ring."""
    return Frames(no_features(_FRAMES, sizes), jnp.int32(0))


def note_frame(frames: Frames, features: Features, wanted: Array) -> Frames:
    """Keep a frame in place of the oldest, if it is `wanted`."""
    row = jnp.where(wanted, frames.seen % _FRAMES, _FRAMES)  # out of range: dropped
    ring = jax.tree.map(lambda xs, x: xs.at[row].set(x, mode="drop"), frames.features, features)
    return Frames(ring, frames.seen + wanted)


def estimate_offset(frames: Frames, weights: Array, totals: Features, counts: Array) -> Features:
    """From a linear head's `weights`, and each class's summed features and number of examples."""
    used = (jnp.arange(_FRAMES) < frames.seen).astype(jnp.float32)
    scores = jnp.where(counts > 0, frames.features.last @ weights, -jnp.inf)

    def mean_residual(ring: Array, total: Array, guesses: Array) -> Array:
        shares = used @ jax.nn.one_hot(guesses, len(counts), dtype=used.dtype) / counts.clip(1)
        return (used @ ring - shares @ total) / (used.sum() + _PRIOR_FRAMES)

    guesses = scores.argmax(axis=1)
    for _ in range(_PASSES - 1):
        offset = mean_residual(frames.features.last, totals.last, guesses)
        guesses = (scores - offset @ weights).argmax(axis=1)
    return jax.tree.map(lambda x, y: mean_residual(x, y, guesses), frames.features, totals)
