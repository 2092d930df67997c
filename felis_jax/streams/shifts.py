"""What the new camera does to an image: the paper's shifts (section 5.1), and four hard ones.

A shift takes float32 `[N, H, W, C]` on the 0..1 scale and a generator, and returns the same.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from felis_jax.core.checks import LUMA

__all__ = ["HARD_SHIFTS", "SHIFTS", "Shift", "contrast", "gaussian_noise", "grey"]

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


def thermal(images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Inverted grey at gamma 1.5, with sensor noise of deviation 8 on the 0..255 scale."""
    return gaussian_noise(np.clip(1 - _luma(images), 0, 1) ** 1.5, rng, 8.0)


def _resampling(side: int) -> np.ndarray:
    """`[side, side]`: a blur of deviation 1 at half the resolution, then linear interpolation."""
    fine, coarse = np.arange(side), np.arange(0.5, side, 2)
    down = np.exp(-((coarse[:, None] - fine) ** 2) / 2)
    up = np.stack([np.interp(fine, coarse, unit) for unit in np.eye(len(coarse))], axis=1)
    return (up @ (down / down.sum(axis=1, keepdims=True))).astype(np.float32)


def blur(images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Half the resolution with blur, enlarged again to the images' size."""
    rows, columns = (_resampling(side) for side in images.shape[1:3])
    return (rows @ images.transpose(0, 3, 1, 2) @ columns.T).transpose(0, 2, 3, 1)


def cast(images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """(R, G, B) becomes (G, B, R), under an orange cast."""
    gain, offset = np.array([[0.8, 0.8, 0.6], [0.2, 0.1, 0.0]], np.float32)
    return np.roll(images, -1, axis=-1) * gain + offset


def moved(images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The scene 2 pixels lower and 3 to the right. The edge fills what comes into view."""
    return np.pad(images, ((0, 0), (2, 0), (3, 0), (0, 0)), mode="edge")[:, :-2, :-3]


HARD_SHIFTS: dict[str, Shift] = {"thermal": thermal, "blur": blur, "cast": cast, "moved": moved}
SHIFTS: dict[str, Shift] = {
    "chc": grey,
    "coc": contrast,
    "gn": gaussian_noise,
    "gn63": partial(gaussian_noise, deviation=63.0),  # N(0, 1) on standardised pixels
    **HARD_SHIFTS,
}
