"""ERN+LRM, the paper's proposal: block 0 of ERN is also the encoder of an autoencoder."""

from typing import Any, Unpack

import chex
import jax.numpy as jnp
from jax import Array

from felis_jax.core.errors import require
from felis_jax.core.learner import Learner
from felis_jax.nets.ern import ERN
from felis_jax.parts.hedged import Options, Training, hedged

__all__ = ["ern_lrm"]


def _mean_square(a: Array, b: Array) -> Array:
    """Eq. 7 on an image and its reconstruction; the square of Eq. 8 on two latents."""
    chex.assert_equal_shape([a, b])
    return jnp.mean(jnp.square(a - b))


def ern_lrm(
    num_classes: int,
    *,
    width: int = 64,
    block: str = "resnet",
    mmd_weight: float = 0.9,
    **options: Unpack[Options],
) -> Learner:
    """ERN with reconstruction in every round and latent alignment in the overlap."""
    require(mmd_weight >= 0, f"mmd_weight cannot be negative, got {mmd_weight}")
    training = Training(**options)
    gain, channels = training.head_gain(num_classes), training.image_shape[2]
    network = ERN(num_classes, gain, width, block, decoded_channels=channels)

    def forward(params: Any, pixels: Array, paired: Array | None) -> tuple[Array, Array]:
        """The logits, and Eq. 9."""
        net = network.bind({"params": params})
        latent = net.encode(pixels)
        penalty = _mean_square(net.decode(latent), pixels)
        if paired is not None:
            other = net.encode(paired)
            penalty = (penalty + _mean_square(net.decode(other), paired)) / 2
            penalty += mmd_weight * _mean_square(latent, other)
        return net.classify(latent), penalty

    return hedged(network, num_classes, training, forward)
