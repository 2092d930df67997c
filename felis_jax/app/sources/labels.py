"""Labels as spreadsheets spell them, and a list of late or corrected ones."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from felis_jax.app.sources.rows import Shot, Tally, camera_name, parse_shot, tidy
from felis_jax.app.sources.sheets import from_text, open_sheet
from felis_jax.core.errors import InputError, require

__all__ = [
    "IMAGE_COLUMNS",
    "LABEL_COLUMNS",
    "MISSING",
    "Labelled",
    "check_case",
    "label_in",
    "read_labels",
]

LABEL_COLUMNS = ("label", "labels", "class", "category")
IMAGE_COLUMNS = ("image", "path", "file", "filename", "file_name", "filepath", "image_path", "clip")
MISSING = frozenset(
    r"#N/A #NV #REF! #VALUE! #NAME? #DIV/0! N/A n/a NA <NA> NaN nan NULL null \N".split()
)
"""What spreadsheets, databases, R and pandas write for no value. "None" may well be a class."""

_WHOLE_NUMBER = re.compile(r"(0|-?[1-9]\d*)[.,]00?")  # pandas writes 1.0 once a label is missing


class Labelled(NamedTuple):
    """A line of a list of labels."""

    shot: Shot
    label: str | None  # None where the cell is not filled in
    camera: str | None
    origin: str
    number: int


def label_in(cell: str, tally: Tally) -> str | None:
    """The label that a cell means."""
    label = tidy(cell)
    if label in MISSING:
        tally.add("Labels read as no label", label)
        return None
    if whole := _WHOLE_NUMBER.fullmatch(label):
        tally.add("Labels read as whole numbers", f"{label} as {whole[1]}")
        return whole[1]
    return label or None


def check_case(labels: Iterable[str], where: str, known: Iterable[str] = ()) -> None:
    """Refuse a label that differs only in case from another, or from a `known` class."""
    classes = set(known)
    spellings = {name.casefold(): name for name in classes}
    for label in labels:
        other = spellings.setdefault(label.casefold(), label)
        if other != label and label not in classes:
            raise InputError(
                f"{where}: the labels {other!r} and {label!r} differ only in case; "
                "spell them alike, or give --keep-case if they are two classes"
            )


def read_labels(
    path: Path, encoding: str | None = None, tally: Tally | None = None
) -> Iterator[Labelled]:
    """The lines of a CSV with the columns image, label and, if it has one, camera.

    An image is looked for beside the file, then from the working folder, which is how
    `felis predict` names it. `tally` counts what is respelt or passed over.
    """
    sheet, tally = open_sheet(path, LABEL_COLUMNS, encoding), tally or Tally()
    image = sheet.column(IMAGE_COLUMNS, "the name 'image'")
    label = sheet.column(LABEL_COLUMNS, "the name 'label'")
    camera = sheet.column(["camera"], "the name 'camera'")
    if image is None or label is None:
        raise InputError(f"{path} needs the columns image and label")
    for number, written in sheet.rows(tally):
        cells, origin = [from_text(cell) for cell in written], f"{path} row {number}"
        require(cells[image] or not cells[label], f"{origin} has a label and no image")
        if cells[image]:
            beside, here = parse_shot(cells[image], path.parent), parse_shot(cells[image])
            shot = here if here.path.exists() and not beside.path.exists() else beside
            name = None if camera is None else camera_name(cells[camera])
            yield Labelled(shot, label_in(cells[label], tally), name or None, origin, number)
