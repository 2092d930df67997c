"""The network of FELIS+: a whitening stem and two residual stages, on a batch of images."""

import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular

from felis_jax.core.errors import require
from felis_jax.nets.ops.conv import Conv, initial_kernel, patches
from felis_jax.nets.ops.norm import STATISTICS, BatchNorm
from felis_jax.nets.ops.pool import max_cells

__all__ = ["PATCH", "WhitenedNet", "retarget"]

PATCH = 5
_STAGES = (2, 4)  # channels, in widths
_COVARIANCE_STEPS = 500  # how far back the covariance looks
_SAMPLE_STRIDE = 4
_FLOOR = 0.01  # directions with less than this share of a pixel's variance are not whitened fully
_HANDED_SCALE = 0.5


def _covariance(images: Array, weights: Array) -> Array:
    """Of a sample of the patches, with a weight for each image."""
    sample = patches(images, PATCH, "edge", _SAMPLE_STRIDE)
    sample = sample.reshape(len(images), -1, sample.shape[-1])
    shares = weights[:, None, None] / (weights.sum() * sample.shape[1])
    rows = (jnp.sqrt(shares) * (sample - (shares * sample).sum(axis=(0, 1)))).reshape(
        -1, sample.shape[-1]
    )
    return jnp.matmul(rows.T, rows, precision="highest")


def _root(covariance: Array, whiten: bool) -> Array:
    """R, with RᵀR the covariance plus its floor. A kernel K on white patches is R⁻¹K on plain."""
    identity = jnp.eye(len(covariance), dtype=covariance.dtype)
    floor = _FLOOR * jnp.diag(covariance).mean() + 1e-5
    return jnp.linalg.cholesky(covariance + floor * identity, upper=True) if whiten else identity


class _Stem(nn.Module):
    """A convolution that is learned on patches whitened by the running covariance of past ones."""

    features: int
    whiten: bool

    @nn.compact
    def __call__(self, images: Array) -> Array:
        size = PATCH * PATCH * images.shape[-1]
        white = self.param("kernel", initial_kernel, (size, self.features))
        plain = self.variable(STATISTICS, "kernel", jnp.zeros_like, white)
        covariance = self.variable(STATISTICS, "covariance", jnp.zeros, (size, size), jnp.float32)
        steps = self.variable(STATISTICS, "steps", jnp.zeros, (), jnp.float32)
        if self.is_mutable_collection(STATISTICS) and not self.is_initializing():
            steps.value = jnp.minimum(steps.value + 1, _COVARIANCE_STEPS)
            latest = _covariance(images, jnp.ones(len(images), images.dtype))
            covariance.value += (latest - covariance.value) / steps.value
            plain.value = solve_triangular(_root(covariance.value, self.whiten), white)
        seen = patches(images, PATCH, "edge")
        return (seen.reshape(-1, size) @ plain.value).reshape(*images.shape[:3], -1)


class WhitenedNet(nn.Module):
    """`[N, H, W, C]` images, and whether each is mirrored, to `[N, classes]` logits."""

    num_classes: int
    width: int = 64
    whiten: bool = True

    def __post_init__(self) -> None:
        require(self.width >= 1, f"width must be positive, got {self.width}")
        super().__post_init__()

    @nn.compact
    def __call__(self, images: Array, mirrored: Array) -> Array:
        x = _Stem(self.width, self.whiten, name="stem")(images)
        x = nn.gelu(BatchNorm(name="stem_norm")(max_cells(x, 2, 2)))
        for multiple in _STAGES:
            x = nn.gelu(BatchNorm()(max_cells(Conv(multiple * self.width)(x), 2, 2)))
            x = x + nn.gelu(BatchNorm()(Conv(multiple * self.width)(x)))
        x = max_cells(x, *(math.ceil(side / 2) for side in x.shape[1:3])).reshape(len(x), -1)
        x = jax.nn.standardize(x, epsilon=1e-5) * (64 / x.shape[1]) ** 0.75
        # These change sign with the mirror, so that classes such as left and right stay apart.
        handed = jnp.where(mirrored[:, None], -_HANDED_SCALE, _HANDED_SCALE) * x
        head = nn.Dense(self.num_classes, kernel_init=nn.initializers.zeros, name="head")
        return head(jnp.concatenate([x, handed], axis=1))


def retarget(variables: Any, backward: Array, images: Array, used: Array, whiten: bool) -> Any:
    """The network for a new camera, of which the `used` images are a sample.

    `backward` takes its patch and a 1 to the old camera's patch. It is folded into the stem.
    """
    params, statistics = variables["params"], variables[STATISTICS]
    folded = jnp.matmul(backward, statistics["stem"]["kernel"], precision="highest")
    plain, offset = folded[:-1], folded[-1]
    covariance = _covariance(images, used.astype(images.dtype))
    white = jnp.matmul(_root(covariance, whiten), plain, precision="highest")
    stem = statistics["stem"] | {"kernel": plain, "covariance": covariance}
    norm = statistics["stem_norm"] | {"mean": statistics["stem_norm"]["mean"] - offset}
    return {
        "params": params | {"stem": {"kernel": white}},
        STATISTICS: statistics | {"stem": stem, "stem_norm": norm},
    }
