"""Image files as frames."""

from collections.abc import Iterator
from contextlib import contextmanager
from math import ceil
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, TiffImagePlugin, UnidentifiedImageError

from felis_jax.app.sources.arrays import Size, is_measurement, measurement, resized
from felis_jax.app.sources.crop import Crop, box_of
from felis_jax.app.sources.rows import Shot
from felis_jax.app.sources.scale import stretched
from felis_jax.core.checks import FLOAT_RANGE
from felis_jax.core.errors import InputError, require

__all__ = ["MAX_PIXELS", "is_picture", "pages", "read_image", "read_still"]

MAX_PIXELS = 128_000_000
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


@contextmanager
def _opened(shot: Shot) -> Iterator[Image.Image]:
    """The shot's page, not yet decoded. Whatever goes wrong with it is an `InputError`."""
    if shot.path.suffix.lower() in (".heic", ".heif"):
        from pillow_heif import register_heif_opener

        register_heif_opener()
    try:
        with Image.open(shot.path) as image:
            if shot.page is not None:
                image.seek(shot.page - 1)
            require(
                image.width * image.height <= MAX_PIXELS,
                f"it is {image.width} x {image.height}, past the limit of {MAX_PIXELS:,} pixels",
            )
            yield image
    except UnidentifiedImageError as error:
        raise InputError(f"cannot read the image {shot}: cannot identify its format") from error
    except Exception as error:  # Pillow's readers meet a damaged file with errors of every kind
        cause = getattr(error, "strerror", None) or str(error).strip()
        raise InputError(f"cannot read the image {shot}: {cause}") from error


def is_picture(path: Path) -> bool:
    """Whether a file begins as an image does."""
    try:
        with _opened(Shot(path)):
            return True
    except InputError:
        return False


def pages(path: Path) -> list[int]:
    """The numbers of a file's pages or animated frames, without a TIFF's previews."""
    found = []
    with _opened(Shot(path)) as image:
        if not isinstance(image, TiffImagePlugin.TiffImageFile):
            return list(range(1, getattr(image, "n_frames", 1) + 1))
        for page in range(image.n_frames):
            image.seek(page)
            if not image.tag_v2.get(ExifTags.Base.NewSubfileType, 0) & 1:
                found.append(page + 1)
    return found or [1]


def _cut_to_8_bits(image: Image.Image) -> bool:
    """Whether the file has 16-bit channels, of which Pillow keeps only the upper halves."""
    for codec, _, _, arguments in getattr(image, "tile", [])[:1]:
        if codec.startswith("ppm") and isinstance(arguments, tuple):
            return arguments[-1] > 255
        return ";16" in str(arguments) and image.format != "BMP"
    return False


def _upright(image: Image.Image, size: Size, crop: Crop | None) -> Image.Image:
    """Decode, turn and crop. A JPEG is decoded at no more than the size that is needed."""
    turn = None
    if image.format != "TIFF":  # which Pillow turns as it loads
        turn = _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    sideways = turn in (_TURNS[5], _TURNS[6], _TURNS[7], _TURNS[8])
    width, height = image.size[::-1] if sideways else image.size
    left, top, right, bottom = box = box_of(crop, width, height)
    needed, whole = 2 * max(size[1] / (right - left), size[0] / (bottom - top)), image.width
    draft = image.draft(None, (ceil(image.width * needed), ceil(image.height * needed)))
    shrunk = draft[1][2] / whole if draft else 1
    image.load()
    if turn is not None:
        image = image.transpose(turn)
    left, top, right, bottom = (round(edge * shrunk) for edge in box)
    return image.crop((left, top, right, bottom)) if crop else image


def _readings(image: Image.Image, size: Size, crop: Crop | None) -> np.ndarray:
    tags = getattr(image, "tag_v2", {})
    plane = np.asarray(_upright(image, size, crop))
    white_is_zero = tags.get(ExifTags.Base.PhotometricInterpretation) == 0
    return 65535 - plane if white_is_zero and image.mode.startswith("I;16") else plane


def _frame(image: Image.Image, size: Size, crop: Crop | None) -> np.ndarray:
    if image.mode == "F" or image.mode.startswith("I"):
        return measurement(_readings(image, size, crop), size)
    coarse = _cut_to_8_bits(image)
    image = _upright(image, size, crop)
    if image.has_transparency_data:  # whatever is stored under a clear pixel is not seen
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    pixels = resized(image if image.mode == "RGB" else image.convert("RGB"), size)
    require(
        not coarse or np.ptp(pixels, axis=(0, 1)).max() >= 32,
        "it has several 16-bit channels of narrow range, which would lose their contrast; "
        "save it as 16-bit grey",
    )
    return pixels


def read_still(shot: Shot, size: Size, crop: Crop | None = None) -> np.ndarray:
    """An upright frame: a measurement if the file is 16-bit or float grey, or else a picture."""
    with _opened(shot) as image:
        return _frame(image, size, crop)


def read_image(path: str | Path, shape: tuple[int, int, int] = (112, 112, 3)) -> np.ndarray:
    """The upright image as float32 `[H, W, 3]` on the 0..1 scale, at `shape`'s height and width.

    A 16-bit frame, or a float one that is not on that scale, is stretched to its own range.
    The default size is that of the default method.
    """
    with _opened(Shot(Path(path))) as image:
        floats, frame = image.mode == "F", _frame(image, shape[:2], None)
    if not is_measurement(frame):
        pixels = frame / 255
    else:
        pixels = np.nan_to_num(frame)
        if not (floats and FLOAT_RANGE[0] <= pixels.min() <= pixels.max() <= FLOAT_RANGE[1]):
            pixels = stretched(frame)
    return np.broadcast_to(pixels, (*shape[:2], 3)).astype(np.float32)
