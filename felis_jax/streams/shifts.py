"""What the new camera does to an image (section 5.1 of the paper).

A shift takes float32 `[N, H, W, C]` on the 0..1 scale and a generator, and returns the same.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from felis_jax.checks import LUMA

__all__ = ["SHIFTS", "Shift", "contrast", "gaussian_noise", "grey"]

Shift = Callable[[np.ndarray, np.random.Generator], np.ndarray]


def _luma(images: np.ndarray) -> np.ndarray:
    if images.shape[-1] == 1:
        return images
    red, green, blue = (share * images[..., c, None] for c, share in enumerate(LUMA))
    return red + green + blue


def grey(images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """CHC: one channel of ITU-R 601-2 luma."""
    return _luma(images)


def contrast(images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """COC: blend each image with its mean luma by a factor from U(0.5, 1.5)."""
    mean = _luma(images).mean(axis=(1, 2, 3), keepdims=True)
    factor = rng.uniform(0.5, 1.5, mean.shape).astype(np.float32)
    return np.clip(mean + factor * (images - mean), 0, 1)


def gaussian_noise(
    images: np.ndarray, rng: np.random.Generator, deviation: float = 1.0
) -> np.ndarray:
    """GN: add normal noise, whose deviation is on the 0..255 scale."""
    return np.clip(images + deviation / 255 * rng.standard_normal(images.shape, np.float32), 0, 1)


SHIFTS: dict[str, Shift] = {
    "chc": grey,
    "coc": contrast,
    "gn": gaussian_noise,
    "gn63": partial(gaussian_noise, deviation=63.0),  # N(0, 1) on standardised pixels
}
