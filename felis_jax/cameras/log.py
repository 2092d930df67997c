"""`predictions.csv`: one line a round, appended as the run goes."""

import csv
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from felis_jax.errors import require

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


class PredictionLog:
    """Appends after the first `size` bytes, which are the rounds that the saved model has seen."""

    def __init__(self, path: Path, size: int) -> None:
        require(
            not size or (path.is_file() and path.stat().st_size >= size),
            f"{path} is missing or shorter than when the model was saved",
        )
        self._file = path.open("a" if size else "w", encoding="utf-8", newline="")
        self._file.truncate(size)
        self._writer = csv.writer(self._file, lineterminator="\n")
        if not size:
            self._writer.writerow(Entry._fields)

    def add(self, entry: Entry) -> None:
        """Write one round."""
        self._writer.writerow([entry.row, *map(as_text, entry[1:4]), f"{entry.confidence:.4f}"])

    def sync(self) -> int:
        """Put everything on disk, and return the size."""
        self._file.flush()
        os.fsync(self._file.fileno())
        return os.fstat(self._file.fileno()).st_size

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
