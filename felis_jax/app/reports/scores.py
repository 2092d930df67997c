"""Predictions as columns of numbers, and the score of any part of them."""

from array import array
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from felis_jax.app.model.handover import wilson_interval

__all__ = ["NONE", "Entry", "Table", "tabulated"]

NONE = 0
"""The number of no label, and of no prediction."""


class Entry(NamedTuple):
    """One image's prediction. The label, the prediction and the image are empty if unknown."""

    row: int
    camera: str
    label: str
    prediction: str
    confidence: float
    image: str = ""  # the text of its shot
    unfamiliar: bool = False
    lead: bool = True  # whether it is the row's prediction; a pair's second image is not
    origin: str = ""  # the row's place in its CSV


class Table(NamedTuple):
    """Entries, with a number for each camera and class. A part of it is an array of indices."""

    cameras: list[str]
    classes: list[str]  # with "" at `NONE`
    row: np.ndarray
    camera: np.ndarray
    label: np.ndarray
    prediction: np.ndarray
    previous: np.ndarray  # the camera's last label before this one; at first, any camera's
    lead: np.ndarray
    unfamiliar: np.ndarray
    confidence: np.ndarray

    def score(self, part: np.ndarray) -> dict[str, Any]:
        """The accuracy, its interval, and the accuracy of repeating the last label."""
        part = part[self.label[part] != NONE]
        count, labels = len(part), self.label[part]
        if not count:
            return {"labelled": 0, "accuracy": None, "interval": None, "repeat_last": None}
        hits, repeats = (int((x[part] == labels).sum()) for x in (self.prediction, self.previous))
        return {
            "labelled": count,
            "accuracy": hits / count,
            "interval": list(wilson_interval(hits, count)),
            "repeat_last": repeats / count,
        }

    def span(self, part: np.ndarray) -> dict[str, Any]:
        """The first and the last row of a part that is not empty, and its score."""
        first, last = self.row[part[[0, -1]]].tolist()
        return {"first_row": first, "last_row": last, **self.score(part)}


def tabulated(entries: Iterable[Entry]) -> Table:
    """One pass over entries that are in the order of their rows. Each takes 32 bytes."""
    cameras: dict[str, int] = {}
    classes = {"": NONE}
    numbers, confidences = array("i"), array("f")
    last_of: dict[int, int] = {}
    row, latest, before_row = None, NONE, NONE
    for entry in entries:
        if entry.row != row:  # a pair's second image must not repeat the label of its first
            row, before_row = entry.row, latest
        camera = cameras.setdefault(entry.camera, len(cameras))
        label = classes.setdefault(entry.label, len(classes))
        prediction = classes.setdefault(entry.prediction, len(classes))
        previous = last_of.get(camera, before_row)
        numbers.extend((row, camera, label, prediction, previous, entry.lead, entry.unfamiliar))
        confidences.append(entry.confidence)
        if label != NONE:
            latest = last_of[camera] = label
    columns = np.asarray(numbers).reshape(-1, 7).T
    return Table._make([list(cameras), list(classes), *columns, np.asarray(confidences)])
