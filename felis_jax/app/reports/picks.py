"""The images that deserve a look: the worst mistakes, and those most worth labelling."""

import csv
import io
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from felis_jax.app.reports.scores import NONE, Entry, Table
from felis_jax.app.sources.labels import read_labels
from felis_jax.app.sources.sheets import as_text
from felis_jax.core.errors import InputError

__all__ = ["Picks", "holds_new_labels", "label_sheet", "picked"]

_MISTAKES, _TO_LABEL = 24, 100
_STRETCHES = 50  # of the unlabelled rows; none gives more than twice its share
_TAUGHT = 5  # labels of a class, before which a mistake on it is no surprise


class Picks(NamedTuple):
    """Each list starts with the entry that matters most."""

    mistakes: list[Entry]
    to_label: list[Entry]


def _mistakes(table: Table) -> list[int]:
    """The wrong predictions that were surest."""
    seen: Counter[int] = Counter()
    taught = np.zeros(len(table.label), bool)
    for index, label in enumerate(table.label):
        taught[index], seen[label] = seen[label] >= _TAUGHT, seen[label] + 1
    known = (table.label != NONE) & (table.prediction != NONE)
    wrong = np.flatnonzero(known & (table.label != table.prediction))
    return wrong[np.lexsort((-table.confidence[wrong], ~taught[wrong]))][:_MISTAKES].tolist()


def _to_label(table: Table) -> list[int]:
    """The unfamiliar first, then the least sure, spread out so that one scene cannot fill it."""
    part = np.flatnonzero((table.label == NONE) & (table.lead == 1))
    taken: Counter[int] = Counter()
    chosen: list[int] = []
    for place in np.lexsort((table.confidence[part], -table.unfamiliar[part])):
        taken[stretch := place * _STRETCHES // len(part)] += 1
        if taken[stretch] <= 2 * _TO_LABEL // _STRETCHES:
            chosen.append(int(part[place]))
        if len(chosen) == _TO_LABEL:
            break
    return chosen


def picked(table: Table, entries: Iterable[Entry]) -> Picks:
    """Choose among the entries from which `table` was made."""
    lists = _mistakes(table), _to_label(table)
    wanted = {index for indices in lists for index in indices}
    found = {index: entry for index, entry in enumerate(entries) if index in wanted and entry.image}
    return Picks(*([found[index] for index in indices if index in found] for indices in lists))


def label_sheet(entries: Iterable[Entry]) -> str:
    """A CSV for `felis label`, with the labels left to fill in."""
    text = io.StringIO()
    text.write("\ufeff")  # by which a spreadsheet knows UTF-8, and saves it again
    sheet = csv.writer(text, lineterminator="\n")
    sheet.writerow(["image", "label", "camera", "prediction", "confidence", "unfamiliar", "origin"])
    for entry in entries:
        texts = map(as_text, [entry.image, "", entry.camera, entry.prediction])
        figures = [f"{entry.confidence:.4f}", int(entry.unfamiliar)]
        sheet.writerow([*texts, *figures, as_text(entry.origin)])
    return text.getvalue()


def holds_new_labels(path: Path, entries: Iterable[Entry]) -> bool:
    """Whether someone has typed labels into the sheet that the entries do not have yet."""
    if not path.exists():
        return False
    try:
        typed = {(str(line.shot), line.label) for line in read_labels(path) if line.label}
    except InputError:  # it is no longer as it was written, so it is someone's work
        return True
    for entry in entries if typed else ():
        typed.discard((entry.image, entry.label))
    return bool(typed)
