"""Batch normalisation: of one image, with no running state, or of a real batch."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax

from felis_jax.nets.ops import backend

__all__ = ["STATISTICS", "BatchNorm", "Norm"]

STATISTICS = "statistics"  # the collection of what training measures and prediction reads
_EPSILON = 1e-5


def _mean_by_product(rows: Array) -> Array:
    """On a CPU, XLA's product is faster than its reduction over a leading axis."""
    return (jnp.full((1, len(rows)), 1 / len(rows), rows.dtype) @ rows)[0]


def _mean(rows: Array) -> Array:
    return rows.mean(axis=0)


def _channel_mean(x: Array) -> Array:
    return backend.by_platform(x.reshape(-1, x.shape[-1]), cpu=_mean_by_product, other=_mean)


def _forward(x: Array, scale: Array, bias: Array) -> tuple[Array, tuple[Array, Array]]:
    centred = x - _channel_mean(x)
    precision = lax.rsqrt(_channel_mean(centred * centred) + _EPSILON)
    unit = centred * precision
    return unit * scale + bias, (unit, precision * scale)


def _backward(saved: tuple[Array, Array], grad: Array) -> tuple[Array, Array, Array]:
    """Two reductions serve all three gradients."""
    unit, gain = saved
    along_unit, mean = _channel_mean(grad * unit), _channel_mean(grad)
    pixels = unit.size // unit.shape[-1]
    return (grad - mean - unit * along_unit) * gain, along_unit * pixels, mean * pixels


@jax.custom_vjp
def _normalise(x: Array, scale: Array, bias: Array) -> Array:
    return _forward(x, scale, bias)[0]


_normalise.defvjp(_forward, _backward)


class Norm(nn.Module):
    """Standardise each channel of one image, then scale and shift it."""

    @nn.compact
    def __call__(self, x: Array) -> Array:
        scale = self.param("scale", nn.initializers.ones, x.shape[-1:], jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, x.shape[-1:], jnp.float32)
        return _normalise(x, scale, bias)


class BatchNorm(nn.Module):
    """Standardise each channel of a batch, then shift it.

    Where `STATISTICS` is mutable it records the batch's own; otherwise it uses the recorded ones.
    """

    @nn.compact
    def __call__(self, x: Array) -> Array:
        bias = self.param("bias", nn.initializers.zeros, x.shape[-1:], jnp.float32)
        mean = self.variable(STATISTICS, "mean", jnp.zeros_like, bias)
        variance = self.variable(STATISTICS, "variance", jnp.ones_like, bias)
        if not self.is_mutable_collection(STATISTICS):
            return (x - mean.value) * lax.rsqrt(variance.value + _EPSILON) + bias
        mean.value = _channel_mean(x)
        variance.value = _channel_mean(jnp.square(x - mean.value))
        return _normalise(x, jnp.ones_like(bias), bias)
