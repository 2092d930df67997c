"""The two forms of a frame, and how pixels of any size are brought to them.

A picture is uint8 `[H, W, 3]`. A measurement, from a thermal or a depth camera, is float32
`[H, W, 1]` in the camera's own units, with NaN for each hole: a pixel that has no reading.
"""

from typing import Any

import numpy as np
from PIL import Image

from felis_jax.app.sources.crop import Crop, box_of
from felis_jax.core.checks import check_pixels
from felis_jax.core.errors import require

__all__ = ["Size", "as_frame", "is_measurement", "measurement", "picture", "resized"]

Size = tuple[int, int]
"""Height and width."""


def is_measurement(frame: np.ndarray) -> bool:
    """Which of the two forms a frame is in."""
    return frame.dtype != np.uint8


def resized(image: Image.Image, size: Size) -> np.ndarray:
    """Bilinear, with every pixel counted when shrinking. Bicubic to enlarge a picture."""
    small = image.mode != "F" and image.height <= size[0] and image.width <= size[1]
    method = Image.Resampling.BICUBIC if small else Image.Resampling.BILINEAR
    return np.asarray(image.resize(size[::-1], method, reducing_gap=3))


def _cropped(pixels: np.ndarray, crop: Crop | None) -> np.ndarray:
    left, top, right, bottom = box_of(crop, pixels.shape[1], pixels.shape[0])
    return pixels[top:bottom, left:right]


def picture(pixels: np.ndarray, size: Size, crop: Crop | None = None) -> np.ndarray:
    """A picture, from `[H, W, 1 or 3]` pixels that are uint8, or float on the 0..1 scale."""
    pixels = _cropped(pixels, crop)
    if pixels.dtype != np.uint8:
        pixels = np.rint(255 * np.clip(pixels.astype(np.float32), 0, 1)).astype(np.uint8)
    if pixels.shape == (*size, 3):
        return pixels.copy()  # a camera's driver may fill the same buffer again
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    return np.array(np.broadcast_to(np.atleast_3d(resized(image, size)), (*size, 3)))


def _holes(readings: np.ndarray) -> np.ndarray:
    """Cameras mark no reading by NaN, 65,535 or 0. Among readings below zero, 0 is a reading."""
    holes = ~(np.abs(readings) < 1e30) | (readings == 65535) | (readings == -9999)
    if not (readings[~holes] < 0).any():
        holes |= readings == 0
    return holes


def _stuck(readings: np.ndarray, holes: np.ndarray) -> np.ndarray:
    """Lone pixels that lie far outside the range of nearly all the others."""
    valid = readings[~holes]
    if not valid.size:
        return holes
    sample = np.sort(valid[:: valid.size // 4096 + 1])
    low, high = sample[len(sample) // 100], sample[-1 - len(sample) // 100]
    far = ~holes & ((readings < 2 * low - high) | (readings > 2 * high - low))
    if not far.any():
        return far
    around = np.pad(far, 1)
    return far & ~(around[:-2, 1:-1] | around[2:, 1:-1] | around[1:-1, :-2] | around[1:-1, 2:])


def measurement(plane: np.ndarray, size: Size, crop: Crop | None = None) -> np.ndarray:
    """A measurement, from `[H, W]` readings. Holes and stuck pixels enter no average."""
    readings = _cropped(plane, crop).astype(np.float32)
    holes = _holes(readings)
    stuck = _stuck(readings, holes)
    if stuck.any():  # they are lone, so the scene around them can stand in
        rows, columns = np.nonzero(stuck)
        beside = np.abs(columns - 1) % readings.shape[1]
        readings[rows, columns], holes[rows, columns] = readings[rows, beside], holes[rows, beside]
    if not holes.any():
        return resized(Image.fromarray(readings), size)[..., None]
    total = resized(Image.fromarray(np.where(holes, np.float32(0), readings)), size)
    share = resized(Image.fromarray((~holes).astype(np.float32)), size)
    return (total / np.where(share >= 0.5, share, np.float32("nan")))[..., None]


def as_frame(
    image: Any, size: Size, crop: Crop | None = None, measuring: bool | None = None
) -> np.ndarray:
    """Check a caller's array, and bring it to one of the two forms.

    `measuring` says which form the camera's earlier frames had, and is None for its first. It
    decides for float `[H, W, 1]`, which at first is a grey picture only if it lies within 0..1.
    """
    pixels = np.asarray(image)
    shape, floats = pixels.shape, "float" in pixels.dtype.name
    require(pixels.ndim in (2, 3) and all(shape), f"an image must be [H, W, C], got shape {shape}")
    pixels = np.atleast_3d(pixels)
    channels = pixels.shape[2]
    require(channels in (1, 3), f"an image must have 1 or 3 channels, last; got shape {shape}")
    if pixels.dtype == np.uint8:
        return picture(pixels, size, crop)
    sensor = channels == 1 and pixels.dtype.kind in "iu" and pixels.dtype.itemsize in (2, 4)
    require(
        floats or sensor,
        "an image must be uint8, float on the 0..1 scale, or one channel of 16-bit or float "
        f"readings; got {pixels.dtype} of shape {shape}",
    )
    if channels == 1 and measuring is None:
        measuring = not 0 <= pixels.min() <= pixels.max() <= 1
    if sensor or len(shape) == 2 or (channels == 1 and measuring):
        return measurement(pixels[..., 0], size, crop)
    require(np.isfinite(pixels).all(), "an image has pixels that are not finite")
    require(
        channels == 3 or -0.1 <= np.median(pixels) <= 1.1,
        "this camera's float images were on the 0..1 scale, and this one is not; "
        "if they are readings, such as metres, give them all as [H, W]",
    )
    check_pixels(pixels)
    return picture(pixels, size, crop)
