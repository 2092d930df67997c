"""The map from an earlier camera to a new one, with which it never overlapped.

It goes by way of a middle camera that overlapped with both. If that one was poor, the chain loses
what the other two have in common, such as colour, and the earlier camera's own images supply it.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from felis_jax.maps.convolutional import (
    CameraMap,
    Fit,
    displace,
    expected,
    fit_pixels,
    pixel_terms,
    square_root,
)
from felis_jax.maps.regression import RIDGE, interior, moment, regress, shares
from felis_jax.nets.ops.conv import patches
from felis_jax.nets.whitened import PATCH

__all__ = ["chain"]

_LEAST_LIKENESS, _LEAST_FIDELITY = 0.7, 0.93


def _transport(source: Array, target: Array) -> Array:
    """The linear map that turns one covariance into another and changes a sample least."""
    root = square_root(source + RIDGE * jnp.eye(len(source), dtype=source.dtype))
    middle = square_root(root @ target @ root)
    return jnp.linalg.solve(root, jnp.linalg.solve(root, middle).T)


def _agreement(a: Array, b: Array) -> Array:
    """1 for equal covariances and less for others; 0 unless they are nearly equal up to scale."""
    root = square_root(a)
    common = jnp.trace(square_root(root @ b @ root))
    first, second = (jnp.maximum(jnp.trace(x), RIDGE) for x in (a, b))
    fidelity = common / jnp.sqrt(first * second)
    return jnp.where(fidelity > _LEAST_FIDELITY, 2 * common / (first + second), 0)


def _likeness(a: Array, b: Array, weights: Array) -> Array:
    """The correlation of two views' pixels."""
    a, b = (x - jnp.tensordot(weights, x.mean(axis=(1, 2)), 1) for x in (a, b))
    both, first, second = (jnp.trace(moment(*pair, weights)) for pair in ((a, b), (a, a), (b, b)))
    return both / jnp.sqrt(first * second + RIDGE**2)


def _recoloured(own: Array, shown: Array, weights: Array) -> Array:
    """`own`, pixel by pixel in the colours of `shown`. Means of patches hide any lost detail."""
    terms = jnp.concatenate([own, pixel_terms(own)], axis=-1)
    inputs, targets = (nn.avg_pool(x, (PATCH, PATCH), padding="SAME") for x in (terms, shown))
    unchanged = jnp.eye(terms.shape[3], own.shape[3], dtype=own.dtype)
    return terms @ regress(inputs, targets, weights, unchanged)


def _restored(seen: Array, shown: Array, own: Array, missed: Array, weights: Array) -> Array:
    """What the middle camera's view `seen` lacks of `own`, shaped like what it `missed` of the new.

    No pair shows that these are the same thing. It is assumed only if the two have the same
    colours, and `own` looks like `shown`, which is what the chain does carry. Otherwise it is 0.
    """
    channels = own.shape[3]
    centre = slice(PATCH**2 // 2 * channels, (PATCH**2 // 2 + 1) * channels)

    def offer(donor: Array) -> tuple[Array, Array]:
        lost = patches(donor - fit_pixels(seen, donor, weights)[1], PATCH, "edge")
        covariance = moment(interior(lost), interior(lost), weights)
        alike = _likeness(donor, shown, weights) > _LEAST_LIKENESS
        score = alike * _agreement(covariance[centre, centre], missed[centre, centre])
        return lost @ _transport(covariance, missed)[:, centre], score

    # Lost colour can come only from the images as they are, but lost detail from any colours.
    offers, scores = jax.lax.map(offer, jnp.stack([own, _recoloured(own, shown, weights)]))
    return jnp.where(scores.max() > 0, offers[scores.argmax()], 0)


@jax.default_matmul_precision("highest")
def chain(first: CameraMap, second: Fit, images: Array, key: Array) -> CameraMap:
    """One map for `first` and then `second`, fitted on some of the earlier camera's images."""
    weights, moved = shares(jnp.ones(len(images), bool)), jax.vmap(displace, (0, None))
    move, noise = first.move + second.map.move, jax.random.normal(key, images.shape, images.dtype)
    seen = expected(first, images) + noise @ first.noise
    shown, own = expected(second.map, seen), moved(images, move)
    shown += _restored(moved(seen, second.map.move), shown, own, second.missed, weights)
    return CameraMap(move, fit_pixels(own, shown, weights)[0], second.map.noise)
