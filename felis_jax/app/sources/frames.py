"""Rounds of image files, from a CSV or from class folders, and their decoding."""

import csv
import os
import unicodedata
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from felis_jax.app.sources.folders import media_files
from felis_jax.app.sources.images import read_image
from felis_jax.app.sources.rows import Tally
from felis_jax.core.errors import InputError, require

__all__ = ["Frame", "decoded", "frames_from_csv", "frames_from_folders"]

_DELIMITERS = ",;\t"
_AHEAD = 32


class Frame(NamedTuple):
    """One round: an image file from each camera that saw it, and its label if it has one."""

    paths: dict[str, Path]
    label: str | None
    origin: str  # where it is written, for error messages


def _name(text: str) -> str:
    """An accent compares equal however the system that wrote it composed it."""
    return unicodedata.normalize("NFC", text.strip())


def _path(folder: Path, cell: str) -> Path:
    """The file that a cell names, in whichever composition of its accents the disk has."""
    text = cell.replace("\\", "/")
    if not text.isascii():
        for spelling in (text, *(unicodedata.normalize(form, text) for form in ("NFC", "NFD"))):
            if (folder / spelling).exists():
                return folder / spelling
    return folder / text


def _rows(path: Path, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not blank, numbered as a spreadsheet does."""
    number = 0
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=True)
            for number, row in enumerate(reader, 1):
                if any(cells := [cell.strip() for cell in row]):
                    yield number, cells
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as 'CSV UTF-8'") from error
    except csv.Error as error:
        raise InputError(f"{path} row {number + 1}: {error}") from error


def _header(path: Path) -> tuple[str, list[str]]:
    """The delimiter under which the first row has a `label` column, and that row."""
    for delimiter in _DELIMITERS:
        names = [_name(cell).casefold() for cell in next(_rows(path, delimiter), (0, []))[1]]
        if "label" in names:
            named = [name for name in names if name]
            require(len(named) > 1, f"{path} needs a column for a camera beside 'label'")
            require(len(set(named)) == len(named), f"{path} names a column twice: {named}")
            return delimiter, names
    raise InputError(f"the first row of {path} must name a 'label' column and one for each camera")


def frames_from_csv(path: str | Path) -> Iterator[Frame]:
    """One frame a row. Cells hold paths relative to the file; column names ignore case."""
    path = Path(path)
    delimiter, names = _header(path)
    for number, cells in islice(_rows(path, delimiter), 1, None):
        origin = f"{path} row {number}"
        filled = {name: cell for name, cell in zip(names, cells, strict=False) if cell}
        stray = "" in filled or any(cells[len(names) :])
        require(not stray, f"{origin} has a cell under no column name")
        label = filled.pop("label", None)
        require(filled, f"{origin} has a label and no image")
        require(
            len(filled) <= 2, f"{origin} fills {', '.join(filled)}; two cameras at most overlap"
        )
        paths = {camera: _path(path.parent, cell) for camera, cell in filled.items()}
        yield Frame(paths, label and _name(label), origin)


def image_files(folder: Path) -> list[Path]:
    """The images under a folder, sorted."""
    return [folder / name for name in media_files(folder, Tally())]


def _by_relative_name(folder: Path) -> dict[str, Path]:
    files = {_name(path.relative_to(folder).as_posix()): path for path in image_files(folder)}
    require(files, f"{folder} has no images")
    for name, path in files.items():
        require("/" in name, f"{path} is not in a class folder")
    return files


def frames_from_folders(old: str | Path, new: str | Path, seed: int = 0) -> Iterator[Frame]:
    """Class folders of two cameras: the old one's files, those that both have, the new one's.

    Each of the three parts is shuffled.
    """
    require(seed >= 0, f"the seed cannot be negative, got {seed}")
    cameras = {"old": _by_relative_name(Path(old)), "new": _by_relative_name(Path(new))}
    first, second, rng = cameras["old"].keys(), cameras["new"].keys(), np.random.default_rng(seed)
    for part in map(sorted, (first - second, first & second, second - first)):
        for name in (part[i] for i in rng.permutation(len(part))):
            paths = {camera: files[name] for camera, files in cameras.items() if name in files}
            yield Frame(paths, name.split("/")[0], name)


def decoded(
    frames: Iterable[Frame], shape: tuple[int, int, int]
) -> Iterator[tuple[Frame, dict[str, np.ndarray]]]:
    """Each frame with its images, decoded ahead on other threads. An error arrives in its turn."""

    def read(frame: Frame) -> tuple[Frame, dict[str, np.ndarray]]:
        try:
            return frame, {camera: read_image(path, shape) for camera, path in frame.paths.items()}
        except InputError as error:
            raise InputError(f"{frame.origin}: {error}") from error

    source = iter(frames)
    waiting: deque[Future[tuple[Frame, dict[str, np.ndarray]]]] = deque()
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        while True:
            if len(waiting) <= _AHEAD:  # in bursts, which disturb the learner's threads less
                waiting.extend(pool.submit(read, f) for f in islice(source, _AHEAD))
            if not waiting:
                return
            yield waiting.popleft().result()
