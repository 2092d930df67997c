"""Latent representation mapping (LRM): two cameras are tied in an autoencoder's latent space."""

from collections.abc import Callable

import chex
import jax.numpy as jnp
from jax import Array

from felis_jax.core.inputs import Scalar

__all__ = ["MMD_WEIGHT", "autoencoder_loss"]

MMD_WEIGHT = 0.9


def _mean_square(a: Array, b: Array) -> Array:
    """Eq. 7 on an image and its reconstruction; the square of Eq. 8 on two latents."""
    chex.assert_equal_shape([a, b])
    return jnp.mean(jnp.square(a - b))


def autoencoder_loss(
    decode: Callable[[Array], Array], images: list[Array], latents: list[Array], mmd_weight: Scalar
) -> Array:
    """Eq. 9, on one camera's image and its latent, or in the overlap on those of both."""
    loss = _mean_square(decode(latents[0]), images[0])
    if len(images) == 1:
        return loss
    loss = (loss + _mean_square(decode(latents[1]), images[1])) / 2
    return loss + mmd_weight * _mean_square(*latents)
