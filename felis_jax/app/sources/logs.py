"""A camera log: a column for each camera (the wide form), or a row for each image (the long)."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from felis_jax.app.sources.labels import IMAGE_COLUMNS, LABEL_COLUMNS, MISSING, label_in
from felis_jax.app.sources.rows import Row, Tally, camera_name, names_media, parse_shot
from felis_jax.app.sources.sheets import Sheet
from felis_jax.core.errors import InputError, require

__all__ = ["Columns", "Log", "read_log"]

_CAMERA_COLUMNS = (
    "camera",
    "cam",
    "camera_id",
    "camera id",
    "camera_name",
    "camera name",
    "sensor",
)
_NO_IMAGE = MISSING | {"", "-", "None"}
_TRIED_ON_DISK = 5  # cells of a column with no known extension


class Columns(NamedTuple):
    """The columns that the user has named. The others are found by their names and cells."""

    label: str | None = None
    images: Sequence[str] = ()
    camera: str | None = None


class Log(NamedTuple):
    """A sheet, and which of its columns hold what."""

    sheet: Sheet
    label: int
    images: list[int]
    camera: int | None  # in the long form
    extra: dict[str, int]

    def rows(self, tally: Tally) -> Iterator[Row]:
        """A row for each of the sheet's that names an image."""
        path, names = self.sheet.path, self.sheet.names
        folder = path.parent
        for number, cells in self.sheet.rows(tally):
            origin = f"{path} row {number}"
            filled = {names[i]: cells[i] for i in self.images if cells[i] not in _NO_IMAGE}
            if not any(names_media(c) or os.path.isfile(folder / c) for c in filled.values()):
                tally.add("Rows that name no image, passed over", f"row {number}")
                continue
            if self.camera is not None:
                require(cells[self.camera], f"{origin} has an image and no camera")
                filled = {camera_name(cells[self.camera]): cells[self.images[0]]}
            shots = {camera: parse_shot(cell, folder) for camera, cell in filled.items()}
            extra = {title: cells[i] for title, i in self.extra.items()}
            yield Row(shots, label_in(cells[self.label], tally), origin, number, extra)

    def describe(self) -> str:
        """How the log is read."""
        titles = self.sheet.titles
        images = ", ".join(repr(titles[i]) for i in self.images)
        parts = [f"labels in {titles[self.label]!r}", f"images in {images}"]
        if self.camera is not None:
            parts.append(f"cameras in {titles[self.camera]!r}")
        if self.extra:
            parts.append(f"carried through: {', '.join(map(repr, self.extra))}")
        return f"Read {self.sheet.path} ({self.sheet.describe()}): {'; '.join(parts)}."


def _survey(sheet: Sheet) -> tuple[list[int], list[int]]:
    """The columns that hold anything, and those whose cells mostly name media."""
    filled: Counter[int] = Counter()
    media: Counter[int] = Counter()
    on_disk, used = set(), set[int]()
    for _, cells in sheet.rows(Tally()):
        used.update(i for i, cell in enumerate(cells) if cell)
        for i, cell in enumerate(cells):
            if cell in _NO_IMAGE:
                continue
            filled[i] += 1
            if names_media(cell):
                media[i] += 1
            elif filled[i] <= _TRIED_ON_DISK and _is_picture(sheet, cell):
                on_disk.add(i)
    return sorted(used), [i for i in sorted(filled) if 2 * media[i] >= filled[i] or i in on_disk]


def _is_picture(sheet: Sheet, cell: str) -> bool:
    from felis_jax.app.sources.images import is_picture

    path = sheet.path.parent / cell
    return os.path.isfile(path) and is_picture(path)


def read_log(sheet: Sheet, given: Columns) -> Log:
    """Find what each column holds."""
    path, names = sheet.path, sheet.names
    label = sheet.column(LABEL_COLUMNS, "--label-column", given.label)
    assert label is not None  # the header was found by it
    filled, media = _survey(sheet)
    require(filled, f"{path} has no rows")
    images = [i for i in media if i != label]
    if given.images:
        named = (sheet.column((), "--image-column", name) for name in given.images)
        images = sorted({i for i in named if i is not None})
    require(images, f"{path} needs a column for a camera, with the paths of its images")
    for i in images:
        require(names[i], f"column {i + 1} of {path} holds images and needs its camera's name")

    camera = sheet.column(_CAMERA_COLUMNS, "--camera-column", given.camera)
    if camera in images or camera not in filled:
        camera = None
    if camera is not None and len(images) > 1:
        choice = " or ".join(f"--image-column {names[i]}" for i in images)
        if given.camera or any(names[i] in IMAGE_COLUMNS for i in images):
            raise InputError(f"{path} has a column of cameras and several of images; give {choice}")
        camera = None
    extra = {
        title or f"column {i + 1}": i
        for i, title in enumerate(sheet.titles)
        if i not in (label, camera, *images) and i in filled
    }
    return Log(sheet, label, images, camera, extra)
