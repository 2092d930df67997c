"""The part of a camera's frame that holds its subject."""

from typing import NamedTuple

from felis_jax.core.errors import require

__all__ = ["Box", "Crop", "box_of", "parse_crop"]

Box = tuple[int, int, int, int]
"""Left, top, right and bottom, as Pillow takes them."""


class Crop(NamedTuple):
    """In pixels of the upright frame, from its top left corner."""

    left: int
    top: int
    width: int
    height: int

    def __str__(self) -> str:
        return ",".join(map(str, self))


def parse_crop(text: str) -> Crop:
    """The inverse of `str(crop)`."""
    fields = [field.strip() for field in text.split(",")]
    require(
        len(fields) == 4 and all(map(str.isdecimal, fields)) and all(map(int, fields[2:])),
        f"a crop is LEFT,TOP,WIDTH,HEIGHT in pixels, as in 400,120,640,480; got {text!r}",
    )
    return Crop(*map(int, fields))


def box_of(crop: Crop | None, width: int, height: int) -> Box:
    """The crop's corners in a frame of this size, which must hold it."""
    left, top, across, down = crop or (0, 0, width, height)
    require(
        0 <= left < left + across <= width and 0 <= top < top + down <= height,
        f"the crop {left},{top},{across},{down} does not fit in a frame of {width} x {height}",
    )
    return left, top, left + across, top + down
