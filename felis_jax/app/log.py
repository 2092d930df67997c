"""`predictions.csv`: one line a round, appended as the run goes."""

import csv
import os
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from felis_jax.core.errors import require

__all__ = ["Entry", "PredictionLog", "as_text", "read_log"]

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")


class Entry(NamedTuple):
    """A line of the log. The label and the prediction are empty where there is none."""

    row: int  # rounds count from 1, over all the files of a run
    camera: str
    label: str
    prediction: str
    confidence: float


def as_text(cell: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{cell}" if cell.startswith(_FORMULA_STARTS) else cell


def _checksum(path: Path, size: int) -> int:
    checksum = 0
    with path.open("rb") as file:
        for start in range(0, size, 2**20):
            checksum = zlib.crc32(file.read(min(2**20, size - start)), checksum)
    return checksum


class PredictionLog:
    """Appends after the first `size` bytes, which are the rounds that the saved model has seen."""

    def __init__(self, path: Path, size: int, checksum: int) -> None:
        require(
            not size or (path.is_file() and _checksum(path, size) == checksum),
            f"{path} was changed or removed after the model was saved; put the original back",
        )
        self._file, self._checksum = path.open("ab"), checksum
        self._file.truncate(size)
        self._writer = csv.writer(self, lineterminator="\n")
        if not size:
            self._writer.writerow(Entry._fields)

    def write(self, line: str) -> None:
        """Take a line from the CSV writer."""
        self._file.write(data := line.encode())
        self._checksum = zlib.crc32(data, self._checksum)

    def add(self, entry: Entry) -> None:
        """Write one round."""
        self._writer.writerow([entry.row, *map(as_text, entry[1:4]), f"{entry.confidence:.4f}"])

    def sync(self) -> tuple[int, int]:
        """Put everything on disk, and return its size and checksum."""
        self._file.flush()
        os.fsync(self._file.fileno())
        return os.fstat(self._file.fileno()).st_size, self._checksum

    def close(self) -> None:
        """Close the file."""
        self._file.close()


def read_log(path: Path) -> Iterator[Entry]:
    """The entries, as they were added."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = csv.reader(file)
        next(rows)
        for row, *texts, confidence in rows:
            camera, label, prediction = (text.removeprefix("'") for text in texts)
            yield Entry(int(row), camera, label, prediction, float(confidence))
