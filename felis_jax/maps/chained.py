"""The map from an earlier camera to a new one, with which it never overlapped.

It goes by way of a camera that overlapped with both. If that one was poor, the chain loses what
the other two have in common, such as colour, and the earlier camera's own images supply it.
"""

import jax
import jax.numpy as jnp
from jax import Array

from felis_jax.maps.convolutional import (
    CameraMap,
    Fit,
    detail,
    displace,
    expected,
    fit_pixels,
    square_root,
)
from felis_jax.maps.regression import RIDGE, interior, moment, shares
from felis_jax.nets.ops.conv import patches
from felis_jax.nets.whitened import PATCH

__all__ = ["chain"]

_LEAST_LIKENESS, _LEAST_FIDELITY = 0.7, 0.93


def _transport(source: Array, target: Array) -> Array:
    """The linear map that turns one covariance into another and changes a sample least."""
    root = square_root(source + RIDGE * jnp.eye(len(source), dtype=source.dtype))
    middle = square_root(root @ target @ root)
    return jnp.linalg.solve(root, jnp.linalg.solve(root, middle).T)


def _fidelity(a: Array, b: Array) -> Array:
    """1 for covariances that are equal up to scale, and 0 for ones that share no direction."""
    root = square_root(a)
    return jnp.trace(square_root(root @ b @ root)) / jnp.sqrt(
        jnp.trace(a) * jnp.trace(b) + RIDGE**2
    )


def _likeness(a: Array, b: Array, weights: Array) -> Array:
    """The correlation of two views' pixels."""
    a, b = (x - jnp.tensordot(weights, x.mean(axis=(1, 2)), 1) for x in (a, b))
    both, first, second = (jnp.trace(moment(*pair, weights)) for pair in ((a, b), (a, a), (b, b)))
    return both / jnp.sqrt(first * second + RIDGE**2)


def _restored(own: Array, seen: Array, shown: Array, missed: Array, weights: Array) -> Array:
    """What the middle camera loses of `own`, shaped like what it `missed` of the new camera.

    No pair shows that these are the same thing. It is assumed only if the two cameras look alike
    in what the chain does carry, and the two losses have the same colours.
    """
    lost = patches(own - fit_pixels(seen, own, weights)[1], PATCH, "edge")
    covariance = moment(interior(lost), interior(lost), weights)
    channels = own.shape[3]
    centre = slice(PATCH**2 // 2 * channels, (PATCH**2 // 2 + 1) * channels)
    likeness = _likeness(own, shown, weights)
    fidelity = _fidelity(covariance[centre, centre], missed[centre, centre])
    assumed = (likeness > _LEAST_LIKENESS) & (fidelity > _LEAST_FIDELITY)
    return jnp.where(assumed, lost @ _transport(covariance, missed)[:, centre], 0)


@jax.default_matmul_precision("highest")
def chain(first: CameraMap, second: Fit, images: Array, key: Array) -> CameraMap:
    """One map for `first` and then `second`, fitted on some of the earlier camera's images."""
    weights, moved = shares(jnp.ones(len(images), bool)), jax.vmap(displace, (0, None))
    move, noise = first.move + second.map.move, second.map.noise
    seen = (
        expected(first, images) + jax.random.normal(key, images.shape, images.dtype) @ first.noise
    )
    shown, own = expected(second.map, seen), moved(images, move)
    restored = _restored(own, moved(seen, second.map.move), shown, second.missed, weights)
    forward, _ = fit_pixels(own, shown + restored, weights)
    # Detail that the middle camera missed was taken for noise.
    return CameraMap(move, forward, square_root(noise.T @ noise - detail(restored, weights)))
