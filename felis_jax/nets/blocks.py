"""Residual blocks: σ(M(x) + F(x)) in Eq. 2."""

import math

import flax.linen as nn
from jax import Array

from felis_jax.nets.ops.conv import Conv
from felis_jax.nets.ops.norm import Norm

__all__ = ["BLOCKS", "ResNeXtBlock", "ResNetBlock"]

_CARDINALITY = 8


class _Block(nn.Module):
    features: int
    stride: int

    def residual(self, x: Array) -> Array:
        raise NotImplementedError

    @nn.compact
    def __call__(self, x: Array) -> Array:
        residual = self.residual(x)
        if x.shape != residual.shape:
            x = Norm(name="shortcut_norm")(Conv(self.features, 1, self.stride, name="shortcut")(x))
        return nn.relu(x + residual)


class ResNetBlock(_Block):
    """Two 3 x 3 convolutions."""

    @nn.nowrap
    def residual(self, x: Array) -> Array:
        x = nn.relu(Norm()(Conv(self.features, 3, self.stride)(x)))
        return Norm()(Conv(self.features)(x))


class ResNeXtBlock(_Block):
    """A grouped 3 x 3 convolution between two 1 x 1."""

    @nn.nowrap
    def residual(self, x: Array) -> Array:
        groups = math.gcd(self.features, _CARDINALITY)
        x = nn.relu(Norm()(Conv(self.features, 1)(x)))
        x = nn.relu(Norm()(Conv(self.features, 3, self.stride, groups)(x)))
        return Norm()(Conv(self.features, 1)(x))


BLOCKS = {"resnet": ResNetBlock, "resnext": ResNeXtBlock}
