"""The ensemble residual network (Eq. 2), with the decoder of its autoencoder."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from felis_jax.core.errors import require
from felis_jax.nets.blocks import BLOCKS
from felis_jax.nets.head import Head
from felis_jax.nets.ops.conv import Conv
from felis_jax.nets.ops.pool import max_pool

__all__ = ["ERN", "HEAD_SCALE", "LOCAL_MEAN_SHARE", "STAGES", "AutoencodingERN"]

STAGES = ((1, 1), (1, 1), (2, 2), (2, 1), (4, 2), (4, 1), (8, 2), (8, 1))
"""Each block's channels, in widths, and its stride."""

HEAD_SCALE = 2.0
_LONE_HEAD_SCALE = 1.0  # a lone head takes the whole step from the first round on
LOCAL_MEAN_SHARE = 0.9
_SMALLEST_SIDE = 9  # below it the last maps have one pixel, which normalisation erases


def _sharpen(pixels: Array) -> Array:
    """Take most of the 3 x 3 mean from each pixel: a fixed, rough whitening."""
    height, width, _ = pixels.shape
    padded = jnp.pad(pixels, ((1, 1), (1, 1), (0, 0)), mode="edge")
    total = sum(padded[i : i + height, j : j + width] for i in range(3) for j in range(3))
    return 3 * (pixels - LOCAL_MEAN_SHARE * total / 9)


class ERN(nn.Module):
    """Eight residual blocks with a head on each, or on the last alone."""

    num_classes: int
    head_gain: float = 1.0
    width: int = 64
    block: str = "resnet"
    last_head_only: bool = False

    def __post_init__(self) -> None:
        require(self.width >= 1, f"width must be positive, got {self.width}")
        require(
            self.block in BLOCKS, f"unknown block {self.block!r}; choose from {', '.join(BLOCKS)}"
        )
        super().__post_init__()

    def setup(self) -> None:
        self.blocks = [BLOCKS[self.block](self.width * m, stride) for m, stride in STAGES]
        count, scale = (1, _LONE_HEAD_SCALE) if self.last_head_only else (len(STAGES), HEAD_SCALE)
        scale *= self.head_gain / math.sqrt(self.width)
        self.heads = [Head(self.num_classes, scale) for _ in range(count)]

    def encode(self, pixels: Array) -> Array:
        """Block 0's output: the latent representation."""
        size = pixels.shape[:2]
        require(
            min(size) >= _SMALLEST_SIDE, f"image_shape {size} has a side below {_SMALLEST_SIDE}"
        )
        return self.blocks[0](_sharpen(pixels))

    def classify(self, latent: Array) -> Array:
        """The logits of every head."""
        maps = [latent]
        for block in self.blocks[1:]:
            maps.append(block(maps[-1]))
        pooled = (max_pool(x) for x in maps[-len(self.heads) :])
        features = (jax.nn.standardize(x, epsilon=1e-5) for x in pooled)
        return jnp.stack([head(x) for head, x in zip(self.heads, features, strict=True)])

    def __call__(self, pixels: Array) -> Array:
        return self.classify(self.encode(pixels))


class AutoencodingERN(ERN):
    """ERN whose block 0 is also the encoder of an autoencoder."""

    channels: int = 3

    def setup(self) -> None:
        super().setup()
        self.decoder = Conv(self.channels)

    def decode(self, latent: Array) -> Array:
        """The reconstructed pixels."""
        return self.decoder(latent)
