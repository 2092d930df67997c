"""Convolutional maps between two cameras, fitted in closed form on their overlap.

Every position of every pair is a sample, so a few pairs are enough. Images are `[N, H, W, C]`,
standardised as the learners see them.
"""

from itertools import product
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from felis_jax.maps.regression import RIDGE, affine, interior, moment, regress, shares
from felis_jax.nets.ops.conv import patches
from felis_jax.nets.whitened import PATCH

__all__ = [
    "CameraMap",
    "Fit",
    "convert",
    "displace",
    "expected",
    "fit_camera_map",
    "fit_pixels",
    "identity_map",
    "pixel_terms",
    "square_root",
]

_REACH = 4  # pixels by which the view may have moved between two cameras
_FARTHEST = 8  # and along a chain of them
_BLOCK, _QUIET_BLOCK = (
    4,
    0.41,
)  # in white noise, a tenth of such blocks have less of the mean energy
_NOISE_OFFSETS = 2**14


class CameraMap(NamedTuple):
    """How the new camera would show an old image."""

    move: Array  # [2], the scene's displacement down and to the right
    forward: Array  # [features, C], from the displaced old image to a new pixel
    noise: Array  # [C, C], a square root of the covariance of the new camera's noise


class Fit(NamedTuple):
    """All that some pairs tell about two cameras."""

    map: CameraMap
    backward: Array  # [patch + 1, patch], from a new patch and a 1 to the old patch
    missed: Array  # [patch, patch], the covariance of what the map leaves out, other than noise
    # The share of the new views' edges that it leaves out: near 0 for a map that is exact up to
    # noise, and 1 for unrelated pairs.
    unexplained: Array


def displace(image: Array, move: Array, reach: int = _FARTHEST) -> Array:
    """One `[H, W, C]` image moved by at most `reach` pixels; the edge fills the gap."""
    padded = jnp.pad(image, ((reach, reach), (reach, reach), (0, 0)), mode="edge")
    start = reach - jnp.clip(move, -reach, reach)
    return lax.dynamic_slice(padded, (*start, jnp.zeros_like(move[0])), image.shape)


def pixel_terms(images: Array) -> Array:
    """The products of each pixel's channels, which can follow a gamma curve, and a 1."""
    return affine((images[..., None] * images[..., None, :]).reshape(*images.shape[:3], -1))


def _features(images: Array) -> Array:
    return jnp.concatenate([patches(images, PATCH, "edge"), pixel_terms(images)], axis=-1)


def identity_map(channels: int) -> CameraMap:
    """The map between a camera and itself."""
    features, centre = PATCH**2 * channels + channels**2 + 1, PATCH**2 // 2 * channels
    forward = jnp.eye(features, channels, -centre, jnp.float32)
    return CameraMap(jnp.zeros(2, jnp.int32), forward, jnp.zeros((channels, channels), jnp.float32))


def expected(camera_map: CameraMap, images: Array) -> Array:
    """Old images as the new camera would have shown them, but for its noise."""
    features = _features(jax.vmap(displace, (0, None))(images, camera_map.move))
    return jnp.matmul(features, camera_map.forward, precision="highest")


def fit_pixels(old: Array, new: Array, weights: Array) -> tuple[Array, Array]:
    """The `forward` of a map between views that are aligned, and what it makes of `old`."""
    features = _features(old)
    forward = regress(features, new, weights, identity_map(old.shape[3]).forward)
    return forward, jnp.matmul(features, forward, precision="highest")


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
        moved = lax.dynamic_slice(padded, (*[jnp.int32(0)] * 3, *(_REACH - move)), old.shape)
        return jnp.square(jnp.inner(moved.reshape(len(old), -1), new)).sum()

    return moves[jnp.argmax(lax.map(agreement, moves))]


def _structure(images: Array, weights: Array) -> Array:
    """The energy of edges that carry on into the next row or column. White noise has none."""
    edges = [x[:, :, 2:] - x[:, :, :-2] for x in (images, images.swapaxes(1, 2))]
    across, down = (jnp.trace(moment(x[:, 1:], x[:, :-1], weights)) for x in edges)
    return across + down


def _noise(residuals: Array, weights: Array) -> Array:
    """The covariance of the sensor's noise, from the finest detail of the residuals.

    Detail that the old camera missed is there too. It gathers at edges and noise does not, so the
    quietest blocks set the scale.
    """
    finest = jnp.diff(jnp.diff(residuals, axis=1), axis=2) / 2
    if not finest.size:  # a line of pixels
        return jnp.zeros((residuals.shape[3],) * 2, residuals.dtype)
    block = (1, *(min(_BLOCK, side) for side in finest.shape[1:3]), 1)
    energies = lax.reduce_window(jnp.square(finest), 0.0, lax.add, block, block, "VALID")
    energies = jnp.where(weights[:, None, None, None] > 0, energies, jnp.nan)
    quiet = jnp.nanquantile(energies, 0.1, axis=(0, 1, 2)).sum() / _QUIET_BLOCK
    share = jnp.nan_to_num(quiet / jnp.nanmean(energies, axis=(0, 1, 2)).sum())
    return jnp.minimum(share, 1) * moment(finest, finest, weights)


def square_root(covariance: Array) -> Array:
    """The symmetric one. A negative variance counts as 0."""
    variances, axes = jnp.linalg.eigh(covariance)
    return jnp.matmul(axes * jnp.sqrt(jnp.maximum(variances, 0)), axes.T, precision="highest")


def fit_camera_map(old: Array, new: Array, used: Array) -> Fit:
    """The maps between the `used` pairs, and how far they hold."""
    chex.assert_equal_shape([old, new])
    chex.assert_shape(used, (len(old),))
    weights = shares(used)
    move = _find_move(old, new, weights)
    old = jax.vmap(displace, (0, None))(old, move)
    forward, fitted = fit_pixels(old, new, weights)
    residuals = new - fitted
    old_patches, new_patches, missed = (patches(x, PATCH, "edge") for x in (old, new, residuals))
    same = jnp.eye(old_patches.shape[3] + 1, old_patches.shape[3], dtype=old.dtype)
    unexplained, shown = (_structure(interior(x), weights) for x in (residuals, new))
    noise, missed = _noise(interior(residuals), weights), interior(missed)
    return Fit(
        CameraMap(move, forward, square_root(noise)),
        regress(affine(new_patches), old_patches, weights, same),
        moment(missed, missed, weights) - jnp.kron(jnp.eye(PATCH**2, dtype=noise.dtype), noise),
        jnp.where(shown > RIDGE, jnp.abs(unexplained) / shown, 1.0),
    )


def _white_noise(key: Array, shape: tuple[int, ...]) -> Array:
    """A random stretch of one fixed draw. A fresh draw would cost thrice the rest of `convert`."""
    size = int(np.prod(shape))
    fixed = np.random.default_rng(0).standard_normal(size + _NOISE_OFFSETS, np.float32)
    start = jax.random.randint(key, (), 0, _NOISE_OFFSETS)
    return lax.dynamic_slice_in_dim(fixed, start, size).reshape(shape)


def convert(camera_map: CameraMap, image: Array, key: Array) -> Array:
    """One old `[H, W, C]` image as the new camera would have shown it, with its noise.

    It is `expected` plus noise, as a sum over whole planes, which XLA makes one loop of. On a
    CPU that takes a seventh of the time. The barriers keep the transpositions out of that loop.
    """
    height, width, _ = image.shape
    edge = (PATCH // 2, PATCH // 2)
    planes = displace(image, camera_map.move).transpose(2, 0, 1)
    padded = lax.optimization_barrier(jnp.pad(planes, ((0, 0), edge, edge), mode="edge"))
    windows = [padded[:, i : i + height, j : j + width] for i, j in product(range(PATCH), repeat=2)]
    centre = windows[len(windows) // 2]
    terms = [plane for window in windows for plane in window]
    terms += [a * b for a, b in product(centre, repeat=2)]
    terms += [jnp.ones_like(centre[0]), *_white_noise(key, planes.shape)]
    gains = jnp.concatenate([camera_map.forward, camera_map.noise])
    total = sum(gain[:, None, None] * term for gain, term in zip(gains, terms, strict=True))
    return lax.optimization_barrier(total).transpose(1, 2, 0)
