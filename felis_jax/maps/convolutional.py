"""Convolutional maps between two cameras, fitted in closed form on their overlap.

Every position of every pair is a sample, so a few pairs are enough. Images are `[N, H, W, C]`,
standardised as the learners see them.
"""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from felis_jax.nets.ops.conv import patches
from felis_jax.nets.whitened import PATCH

__all__ = ["CameraMap", "convert", "displace", "fit_camera_map", "identity_map"]

_REACH = 4  # pixels by which the view may have moved
_RIDGE = 2e-4  # ten times the variance of rounding to 8 bits


class CameraMap(NamedTuple):
    """How the new camera would show an old image, and how the old one would show a new patch."""

    move: Array  # [2], the scene's displacement down and to the right
    forward: Array  # [features, C], from the displaced old image to a new pixel
    noise: Array  # [C, C], a square root of the covariance of the new camera's noise
    backward: Array  # [patch + 1, patch], from a new patch and a 1 to the old patch


def displace(image: Array, move: Array, reach: int = _REACH) -> Array:
    """One `[H, W, C]` image moved by at most `reach` pixels; the edge fills the gap."""
    padded = jnp.pad(image, ((reach, reach), (reach, reach), (0, 0)), mode="edge")
    return jax.lax.dynamic_slice(padded, (*(reach - move), jnp.zeros_like(move[0])), image.shape)


def _affine(x: Array) -> Array:
    return jnp.concatenate([x, jnp.ones_like(x[..., :1])], axis=-1)


def _features(images: Array) -> Array:
    """Each patch, and the products of its centre's channels, which can follow a gamma curve."""
    products = (images[..., None] * images[..., None, :]).reshape(*images.shape[:3], -1)
    return _affine(jnp.concatenate([patches(images, PATCH, "edge"), products], axis=-1))


def identity_map(channels: int) -> CameraMap:
    """The map between a camera and itself."""
    patch = PATCH * PATCH * channels
    forward = np.eye(
        patch + channels**2 + 1, channels, -(PATCH * PATCH // 2) * channels, np.float32
    )
    noise, backward = np.zeros((channels, channels), np.float32), np.eye(patch + 1, patch, 0, "f")
    return CameraMap(jnp.zeros(2, jnp.int32), *map(jnp.asarray, (forward, noise, backward)))


def _moment(a: Array, b: Array, weights: Array) -> Array:
    """The mean outer product of two maps' channels, with a weight for each image."""
    total = jnp.einsum("nhwa,nhwb->ab", a * weights[:, None, None, None], b, precision="highest")
    return total / (a.shape[1] * a.shape[2])


def _interior(x: Array) -> Array:
    """Without the border, which a moved view may not share."""
    top, left = (min(_REACH, side // 4) for side in x.shape[1:3])
    return x[:, top : x.shape[1] - top, left : x.shape[2] - left]


def _regress(inputs: Array, targets: Array, weights: Array, prior: Array) -> Array:
    """Least squares. What the pairs leave open, such as a grey camera's colour, keeps `prior`."""
    inputs, targets = _interior(inputs), _interior(targets)
    gram = _moment(inputs, inputs, weights) + _RIDGE * jnp.eye(len(prior), dtype=prior.dtype)
    return jnp.linalg.solve(gram, _moment(inputs, targets, weights) + _RIDGE * prior)


def _edges(images: Array) -> Array:
    """`[2, N, H - 1, W - 1, C]`: the differences down and across."""
    return jnp.stack([images[:, 1:, :-1], images[:, :-1, 1:]]) - images[:, :-1, :-1]


def _find_move(old: Array, new: Array, weights: Array) -> Array:
    """The displacement at which the two views' edges agree best, in any mix of channels."""
    moves = jnp.indices((2 * _REACH + 1,) * 2, jnp.int32).reshape(2, -1).T - _REACH
    # Channels first, so that each move is one product of long rows. Both directions are samples.
    old, new = (_edges(x).transpose(4, 0, 1, 2, 3) for x in (old, new))
    new = (new * weights[:, None, None]).reshape(len(new), -1)
    padded = jnp.pad(old, [(0, 0)] * 3 + [(_REACH, _REACH)] * 2)

    def agreement(move: Array) -> Array:
        moved = jax.lax.dynamic_slice(padded, (*[jnp.int32(0)] * 3, *(_REACH - move)), old.shape)
        return jnp.square(jnp.inner(moved.reshape(len(old), -1), new)).sum()

    return moves[jnp.argmax(jax.lax.map(agreement, moves))]


def _structure(images: Array, weights: Array) -> Array:
    """The energy of edges that carry on into the next row or column. White noise has none."""
    edges = [x[:, :, 2:] - x[:, :, :-2] for x in (images, images.swapaxes(1, 2))]
    across, down = (jnp.trace(_moment(x[:, 1:], x[:, :-1], weights)) for x in edges)
    return across + down


def _noise(residuals: Array, weights: Array) -> Array:
    """From the finest detail of the residuals, where little but noise is left."""
    detail = jnp.diff(jnp.diff(residuals, axis=1), axis=2) / 2
    variances, axes = jnp.linalg.eigh(_moment(detail, detail, weights))
    return (axes * jnp.sqrt(jnp.maximum(variances, 0))).T


def fit_camera_map(old: Array, new: Array, used: Array) -> tuple[CameraMap, Array]:
    """The map between the `used` pairs, and the share of the new views' edges it leaves out.

    The share is near 0 for a map that is exact up to noise, and 1 for unrelated pairs.
    """
    chex.assert_equal_shape([old, new])
    chex.assert_shape(used, (len(old),))
    weights, prior = used.astype(old.dtype) / jnp.maximum(used.sum(), 1), identity_map(old.shape[3])
    move = _find_move(old, new, weights)
    old = jax.vmap(displace, (0, None))(old, move)
    features = _features(old)
    forward = _regress(features, new, weights, prior.forward)
    old_patches, new_patches = (patches(x, PATCH, "edge") for x in (old, new))
    backward = _regress(_affine(new_patches), old_patches, weights, prior.backward)
    residuals = _interior(new - jnp.matmul(features, forward, precision="highest"))
    unexplained, shown = _structure(residuals, weights), _structure(_interior(new), weights)
    share = jnp.where(shown > _RIDGE, jnp.abs(unexplained) / shown, 1.0)
    return CameraMap(move, forward, _noise(residuals, weights), backward), share


def convert(camera_map: CameraMap, images: Array, key: Array) -> Array:
    """Old images as the new camera would have shown them, with its noise."""
    features = _features(jax.vmap(displace, (0, None))(images, camera_map.move))
    noise = jax.random.normal(key, images.shape, images.dtype) @ camera_map.noise
    return jnp.matmul(features, camera_map.forward, precision="highest") + noise
