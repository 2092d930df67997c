"""Image files as a learner takes them."""

import os
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from felis_jax.core.checks import check_pixels
from felis_jax.core.errors import InputError, require

__all__ = ["MAX_PIXELS", "image_files", "read_image"]

MAX_PIXELS = 64_000_000
_SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}


def _grey_plane(image: Image.Image, size: tuple[int, int]) -> np.ndarray:
    """A float or 16-bit frame. Thermal cameras use a narrow band, so integers are stretched.

    The stretch comes after shrinking, where a few noisy pixels weigh less in the range.
    """
    plane = np.asarray(image, np.float32)
    if image.mode == "F":
        require(np.isfinite(plane).all(), "it has pixels that are not finite")
        check_pixels(plane)
    else:
        plane = _without_stuck_pixels(plane)
    plane = np.asarray(Image.fromarray(plane).resize(size, Image.Resampling.BILINEAR))
    if image.mode == "F":
        return plane
    return (plane - plane.min()) / max(float(np.ptp(plane)), 1.0)


def _without_stuck_pixels(plane: np.ndarray) -> np.ndarray:
    """A few pixels at the very ends of the 16-bit range are sensor faults, not the scene."""
    stuck = (plane == 0) | (plane == 65535)
    if not 0 < stuck.sum() <= max(1, plane.size // 1000) or stuck.all():
        return plane
    scene = plane[~stuck]
    return np.where(stuck, np.clip(plane, scene.min(), scene.max()), plane)


def _decode(path: Path, size: tuple[int, int]) -> np.ndarray:
    with Image.open(path) as image:
        require(
            image.width * image.height <= MAX_PIXELS,
            f"it is {image.width} x {image.height}, past the limit of {MAX_PIXELS:,} pixels",
        )
        cut_to_8_bits = (
            ";16" in str(image.tile[:1]) and image.format != "BMP"
        )  # as Pillow reads all but 16-bit grey
        image.draft(None, (4 * max(size),) * 2)  # a JPEG decodes far faster at a reduced size
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode == "F" or image.mode.startswith("I"):
            return _grey_plane(image, size)[..., None]
        shown: Image.Image = image
        if image.has_transparency_data:  # whatever is stored under a clear pixel is not seen
            shown = Image.alpha_composite(
                Image.new("RGBA", image.size, "black"), image.convert("RGBA")
            )
        pixels = np.asarray(shown.convert("RGB").resize(size, Image.Resampling.BILINEAR))
        require(
            not cut_to_8_bits or np.ptp(pixels) >= 32,
            "it has several 16-bit channels of narrow range, which would lose their contrast; "
            "save it as 16-bit grey",
        )
        return pixels / 255


def read_image(path: str | Path, shape: tuple[int, int, int] = (32, 32, 3)) -> np.ndarray:
    """The upright image as float32 `[H, W, 3]` on the 0..1 scale, at `shape`'s height and width."""
    try:
        pixels = _decode(Path(path), (shape[1], shape[0]))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"cannot read the image {path}: {cause}") from error
    return np.broadcast_to(pixels, (*shape[:2], 3)).astype(np.float32)


def image_files(folder: Path) -> list[Path]:
    """The images under a folder, sorted. Hidden files and other kinds of file are passed over."""
    require(folder.is_dir(), f"{folder} is not a folder")

    def shown(name: str) -> bool:
        return not name.startswith(".") and name != "__MACOSX"

    found = []
    for parent, folders, files in os.walk(folder, followlinks=True):
        folders[:] = filter(shown, folders)
        found += [
            Path(parent, f) for f in files if shown(f) and Path(f).suffix.lower() in _SUFFIXES
        ]
    return sorted(found)
