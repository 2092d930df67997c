"""What counts as an image and as a label. Shared by the learners, the streams and the driver."""

from typing import Any

import numpy as np

from felis_jax.core.errors import require

__all__ = ["FLOAT_RANGE", "LUMA", "UNLABELLED", "check_image", "check_labels", "check_pixels"]

UNLABELLED = -(2**31)
"""The label of a round without one. Not -1, which is more often a mistake than a choice."""

FLOAT_RANGE = (-1.0, 2.0)
"""Float pixels are on the 0..1 scale; this leaves room for unclipped noise."""

LUMA = (0.299, 0.587, 0.114)
"""How red, green and blue make grey (ITU-R 601-2)."""


def check_image(shape: tuple[int, ...], dtype: Any) -> None:
    """Refuse a wrong rank, channel count or element type."""
    require(len(shape) == 3 and all(shape), f"an image must be [H, W, C], got shape {shape}")
    require(shape[2] in (1, 3), f"an image must have 1 or 3 channels, last; got shape {shape}")
    known = dtype == np.uint8 or "float" in np.dtype(dtype).name
    require(known, f"an image must be uint8, or float on the 0..1 scale, got {dtype}")


def check_pixels(pixels: np.ndarray) -> None:
    """Refuse float pixels that are not finite, or plainly not on the 0..1 scale."""
    if pixels.dtype != np.uint8:
        low, high = float(pixels.min()), float(pixels.max())
        require(np.isfinite([low, high]).all(), "an image has pixels that are not finite")
        require(
            FLOAT_RANGE[0] <= low and high <= FLOAT_RANGE[1],
            f"float images must be on the 0..1 scale, got values from {low:g} to {high:g}; "
            "divide 0..255 values by 255",
        )


def check_labels(labels: np.ndarray, num_classes: int) -> None:
    """Refuse labels that are neither a class nor `UNLABELLED`."""
    require(labels.dtype.kind in "iu", f"labels must be integers, got {labels.dtype}")
    wide = labels.astype(np.int64)
    bad = wide[((wide < 0) | (wide >= num_classes)) & (wide != UNLABELLED)]
    require(not bad.size, f"label {bad[:1].sum()} is outside the classes 0..{num_classes - 1}")
