"""Least squares between images, in which every position of every image is a sample.

Images are `[N, H, W, C]`. `weights` has a share for each of them, and sums to 1.
"""

import jax.numpy as jnp
from jax import Array

__all__ = ["RIDGE", "affine", "interior", "moment", "regress", "shares"]

RIDGE = 2e-4  # ten times the variance of rounding to 8 bits
_BORDER = 4  # pixels


def shares(used: Array) -> Array:
    """Equal weights for the images that are `used`."""
    return used.astype(jnp.float32) / jnp.maximum(used.sum(), 1)


def affine(x: Array) -> Array:
    """With a last channel of ones."""
    return jnp.concatenate([x, jnp.ones_like(x[..., :1])], axis=-1)


def interior(x: Array) -> Array:
    """Without the border, which a moved view may not share."""
    top, left = (min(_BORDER, side // 4) for side in x.shape[1:3])
    return x[:, top : x.shape[1] - top, left : x.shape[2] - left]


def moment(a: Array, b: Array, weights: Array) -> Array:
    """The mean outer product of the channels of `a` and `b`."""
    total = jnp.einsum("nhwa,nhwb->ab", a * weights[:, None, None, None], b, precision="highest")
    return total / (a.shape[1] * a.shape[2])


def regress(inputs: Array, targets: Array, weights: Array, prior: Array) -> Array:
    """The best linear map. What is left open, such as a grey camera's colour, keeps `prior`."""
    inputs, targets = interior(inputs), interior(targets)
    gram = moment(inputs, inputs, weights) + RIDGE * jnp.eye(len(prior), dtype=prior.dtype)
    return jnp.linalg.solve(gram, moment(inputs, targets, weights) + RIDGE * prior)
