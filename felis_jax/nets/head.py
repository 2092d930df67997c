"""The linear classifier that every network ends in."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from felis_jax.nets.ops import backend

__all__ = ["Head"]


@jax.custom_vjp
def _product(kernel: Array, features: Array) -> Array:
    return kernel @ features


def _backward(saved: tuple[Array, Array], grad: Array) -> tuple[Array, Array]:
    """Left to itself, XLA recomputes the features for every class of the kernel's update."""
    kernel, features = saved
    return jnp.outer(grad, backend.materialised(features)), grad @ kernel


_product.defvjp(lambda kernel, features: (kernel @ features, (kernel, features)), _backward)


class Head(nn.Module):
    """Logits from features of any shape. It starts at zero, so classes can be added to it."""

    num_classes: int
    scale: float  # multiplies the features, and so sets how fast the head learns

    @nn.compact
    def __call__(self, features: Array) -> Array:
        shape = (self.num_classes, features.size)
        kernel = self.param("kernel", nn.initializers.zeros, shape, jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, shape[:1], jnp.float32)
        return _product(kernel, self.scale * features.ravel()) + bias
