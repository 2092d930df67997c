"""Labelled images in memory."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from felis_jax.core.checks import check_image, check_labels, check_pixels
from felis_jax.core.errors import require

__all__ = ["ImageSet"]


@dataclass(frozen=True, eq=False)
class ImageSet:
    """Images `[N, H, W, C]` with labels `[N]`."""

    images: np.ndarray
    labels: np.ndarray
    num_classes: int

    def __post_init__(self) -> None:
        check_image(self.images.shape[1:], self.images.dtype)
        require(
            self.labels.shape == self.images.shape[:1] and len(self.images),
            f"got {len(self.images)} images and labels of shape {self.labels.shape}",
        )
        check_pixels(self.images)
        check_labels(self.labels, self.num_classes)

    @cached_property
    def digest(self) -> str:
        """Tells data sets apart, the order of their images included."""
        digest = hashlib.sha256(np.ascontiguousarray(self.images).data)
        digest.update(self.labels.astype("<i4").tobytes())
        return digest.hexdigest()[:12]
