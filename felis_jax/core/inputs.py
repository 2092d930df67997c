"""Turn what a caller passes into what a network takes.

Concrete values are checked and refused. Traced values cannot be, so a bad one is flagged, and
the round reports NaN and learns nothing from it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import Tracer

from felis_jax.core.checks import (
    FLOAT_RANGE,
    LUMA,
    UNLABELLED,
    check_image,
    check_labels,
    check_pixels,
)
from felis_jax.core.errors import require

__all__ = [
    "Image",
    "Label",
    "Scalar",
    "View",
    "as_label",
    "as_view",
    "check_setting",
    "from_bytes",
    "resized",
    "to_bytes",
    "to_unit",
]

_MEAN, _DEVIATION = 0.5, 0.25


class View(NamedTuple):
    """An image at the learner's shape, standardised by constants."""

    pixels: Array
    valid: Array  # False if the image was not finite or not on the 0..1 scale
    camera: Array | None = None  # the number of the camera that took it, if the learner tells them
    derived: Any = None  # what the learner worked out ahead, such as mapped pixels or features


Image = Array | np.ndarray | View
Label = Array | np.ndarray | np.integer | int | None
Scalar = float | Array


def check_setting(name: str, value: Scalar, rule: str, holds: Callable[[float], bool]) -> None:
    """Refuse a setting that is not one number, or a plain number that breaks its rule."""
    require(np.ndim(value) == 0, f"{name} must be one number; sweep over several with jax.vmap")
    if not isinstance(value, Tracer):
        require(holds(float(value)), f"{name} must be {rule}, got {value}")


def resized(pixels: Array, size: tuple[int, ...], method: str = "linear") -> Array:
    """One axis at a time: both at once, over ten seeds, do not compile for a GPU on jax 0.10."""
    rows = jax.image.resize(pixels, (size[0], *pixels.shape[1:]), method)
    return jax.image.resize(rows, (*size, *pixels.shape[2:]), method)


def as_view(image: Image, shape: tuple[int, int, int]) -> View:
    """Scale, resize bilinearly and match the channels."""
    if isinstance(image, View):
        return image
    if not isinstance(image, Tracer):
        image = np.asarray(image)
    check_image(image.shape, image.dtype)
    if isinstance(image, np.ndarray):
        check_pixels(image)
    pixels = jnp.asarray(image, jnp.float32)
    if image.dtype == np.uint8:
        pixels, valid = pixels / 255, jnp.array(True)
    else:
        valid = jnp.all((pixels >= FLOAT_RANGE[0]) & (pixels <= FLOAT_RANGE[1]))
        pixels = jnp.where(valid, pixels, _MEAN)
    if pixels.shape[2] > shape[2]:
        pixels = (pixels * jnp.array(LUMA, jnp.float32)).sum(axis=2, keepdims=True)
    pixels = resized(pixels, shape[:2])
    return View(jnp.broadcast_to((pixels - _MEAN) / _DEVIATION, shape), valid)


def to_unit(pixels: Array) -> Array:
    """A view's pixels on the 0..1 scale."""
    return pixels * _DEVIATION + _MEAN


def to_bytes(pixels: Array) -> Array:
    """A view's pixels as uint8, clipped to the 0..1 scale."""
    return jnp.round(255 * jnp.clip(to_unit(pixels), 0, 1)).astype(jnp.uint8)


def from_bytes(image: Array) -> Array:
    """The inverse of `to_bytes`."""
    return (image.astype(jnp.float32) / 255 - _MEAN) / _DEVIATION


def as_label(label: Label, num_classes: int) -> Array:
    """The class index, or `UNLABELLED` if there is none that can be trained."""
    if label is None:
        return jnp.int32(UNLABELLED)
    if not isinstance(label, Tracer):
        check_labels(np.asarray(label), num_classes)
    index = jnp.asarray(label)
    require(index.dtype.kind in "iu", f"labels must be integers, got {index.dtype}")
    require(index.ndim == 0, f"a label must be one class index, got shape {index.shape}")
    index = index.astype(jnp.int32)
    return jnp.where((index >= 0) & (index < num_classes), index, UNLABELLED)
