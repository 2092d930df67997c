"""The baselines' networks on flat pixels."""

import math

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from felis_jax.nets.head import Head

__all__ = ["HedgedMLP", "SoftmaxRegression"]

# The length of a typical input vector. At the paper's learning rate, unscaled pixels overshoot.
_LINEAR_INPUT, _MLP_INPUT = 4.5, 8.0
_MLP_HEAD_SCALE = 4.0


def _flat(pixels: Array, length: float) -> Array:
    return pixels.ravel() * (length / math.sqrt(pixels.size))


class SoftmaxRegression(nn.Module):
    """One linear head on the pixels."""

    num_classes: int
    head_gain: float

    @nn.compact
    def __call__(self, pixels: Array) -> Array:
        return Head(self.num_classes, self.head_gain)(_flat(pixels, _LINEAR_INPUT))[None]


class HedgedMLP(nn.Module):
    """Fully connected layers with a head on each."""

    num_classes: int
    width: int
    depth: int

    @nn.compact
    def __call__(self, pixels: Array) -> Array:
        x, logits = _flat(pixels, _MLP_INPUT), []
        for _ in range(self.depth):
            x = nn.relu(nn.Dense(self.width, kernel_init=nn.initializers.he_uniform())(x))
            logits.append(Head(self.num_classes, _MLP_HEAD_SCALE)(x))
        return jnp.stack(logits)
