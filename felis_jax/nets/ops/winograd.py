"""3 x 3 convolution by Winograd's F(4 x 4, 3 x 3) (Lavin and Gray, 2016).

Each 4 x 4 tile of the output costs 36 products a channel pair in place of 144. All three
transforms are matrix products with constants, and the gradient reuses two of them.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

__all__ = ["TILE", "winograd_conv"]

TILE = 4


def _toom_cook() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The input, kernel and output transforms, from interpolation at five points and infinity."""
    points = np.array([0.0, 1.0, -1.0, 0.5, -2.0])

    def evaluate(terms: int) -> np.ndarray:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    data, kernel, output = np.linalg.inv(evaluate(6)).T, evaluate(3), evaluate(TILE).T
    return np.kron(data, data), np.kron(kernel, kernel), np.kron(output, output)


_DATA, _KERNEL, _OUTPUT = _toom_cook()


def _transform(matrix: np.ndarray, x: Array) -> Array:
    """Mix the leading axis of `x`."""
    mixed = jnp.asarray(matrix, x.dtype) @ x.reshape(x.shape[0], -1)
    return mixed.reshape(-1, *x.shape[1:])


def _split(x: Array) -> Array:
    """`[H, W, C]` as tiles `[4, 4, H/4, W/4, C]`."""
    height, width, channels = x.shape
    return x.reshape(height // TILE, TILE, width // TILE, TILE, channels).transpose(1, 3, 0, 2, 4)


def _join(tiles: Array) -> Array:
    """The inverse of `_split`."""
    _, _, rows, columns, channels = tiles.shape
    return tiles.transpose(2, 0, 3, 1, 4).reshape(rows * TILE, columns * TILE, channels)


def _overlapping_tiles(x: Array) -> Array:
    """Each tile with a border of one pixel: `[6, 6, H/4, W/4, C]`."""
    tiles = _split(jnp.pad(x, ((1, 3), (1, 3), (0, 0))))
    tiles = jnp.concatenate([tiles[:, :, :-1], tiles[:2, :, 1:]], axis=0)
    return jnp.concatenate([tiles[:, :, :, :-1], tiles[:, :2, :, 1:]], axis=1)


def _fold_borders(tiles: Array) -> Array:
    """Add each tile's top and bottom border to the neighbour it overlaps."""
    keep = (0, 0)
    from_below = jnp.pad(tiles[:1, :, 1:], ((3, 0), keep, (0, 1), keep, keep))
    from_above = jnp.pad(tiles[5:, :, :-1], ((0, 3), keep, (1, 0), keep, keep))
    return tiles[1:5] + from_below + from_above


def _forward(x: Array, kernel: Array) -> tuple[Array, tuple[Array, Array]]:
    (height, width, _), channels = x.shape, kernel.shape[2]
    data = _transform(_DATA, _overlapping_tiles(x).reshape(36, -1, channels))
    weights = _transform(_KERNEL, kernel.reshape(9, channels, -1))
    tiles = _transform(_OUTPUT, data @ weights)
    return _join(tiles.reshape(TILE, TILE, height // TILE, width // TILE, -1)), (data, weights)


def _backward(saved: tuple[Array, Array], grad: Array) -> tuple[Array, Array]:
    data, weights = saved
    (height, width, _), features = grad.shape, weights.shape[2]
    products = _transform(_OUTPUT.T, _split(grad).reshape(TILE * TILE, -1, features))
    kernel = _transform(_KERNEL.T, jnp.einsum("ktc,kto->kco", data, products))
    tiles = _transform(_DATA.T, jnp.einsum("kto,kco->ktc", products, weights))
    tiles = tiles.reshape(6, 6, height // TILE, width // TILE, -1)
    for _ in ("rows", "columns"):
        tiles = _fold_borders(tiles).transpose(1, 0, 3, 2, 4)
    return _join(tiles), kernel.reshape(3, 3, -1, features)


@jax.custom_vjp
def winograd_conv(x: Array, kernel: Array) -> Array:
    """Zero-padded convolution at stride 1 of a map whose sides are multiples of 4.

    `x` may hold several images, one after another along the channels.
    """
    return _forward(x, kernel)[0]


winograd_conv.defvjp(_forward, _backward)
