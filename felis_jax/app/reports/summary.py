"""Accuracy by camera, by period, by class, around each switch and over time."""

import math
from collections import Counter
from typing import Any

import numpy as np

from felis_jax.app.reports.scores import NONE, Table

__all__ = ["AROUND", "DIP", "summarise"]

FORMAT_VERSION = 1
AROUND, DIP = 200, 20
"""How many of a camera's rows are scored on each side of a switch, and just after it."""

_AWAY = 50  # rows that a camera may miss within one period
_GONE = 5  # rows that it may miss at the end, and still be in use


def _patience(rows: np.ndarray) -> float:
    """How many more rows may pass without a camera that takes turns with others."""
    gaps = np.diff(rows)
    usual = gaps[gaps <= max(_AWAY, np.median(gaps))] if len(gaps) else np.ones(1)
    return 30 * (float(usual.mean()) - 1)


def _periods(table: Table, leads: np.ndarray) -> list[np.ndarray]:
    """Each unbroken stretch of a camera's rows. Those of cameras that take turns overlap."""
    periods = []
    for camera in range(len(table.cameras)):
        own = leads[table.camera[leads] == camera]
        rows = table.row[own]
        breaks = np.flatnonzero(np.diff(rows) > _AWAY + _patience(rows)) + 1
        periods += np.split(own, breaks) if len(own) else []
    return sorted(periods, key=lambda period: period[0])


def _switches(table: Table, leads: np.ndarray, periods: list[np.ndarray]) -> list[dict[str, Any]]:
    """Where a period ends and another camera carries on. Each side is one camera's alone."""
    period_of = np.zeros(len(table.row), np.int32)
    for number, period in enumerate(periods):
        period_of[period] = number
    switches = []
    for old in sorted(periods, key=lambda period: period[-1])[:-1]:
        first = leads[np.searchsorted(leads, old[-1]) + 1]
        new = periods[period_of[first]]
        missed = table.row[-1] - table.row[old[-1]]
        if first == new[0] or missed > _GONE + _patience(table.row[old]):
            after = new[np.searchsorted(new, first) :]
            switches.append(
                {
                    "row": int(table.row[first]),
                    "old": table.cameras[table.camera[old[0]]],
                    "new": table.cameras[table.camera[first]],
                    "before": table.span(old[-AROUND:]),
                    "just_after": table.span(after[:DIP]),
                    "after": table.span(after[:AROUND]),
                }
            )
    return switches


def _windows(table: Table, part: np.ndarray, width: int) -> list[dict[str, Any]]:
    """Equal stretches of at least `width` rows, so that the last is no noisier than the rest."""
    pieces = np.array_split(part, max(len(part) // width, 1))
    return [table.span(piece) for piece in pieces if len(piece)]


def _confusion(table: Table, part: np.ndarray) -> dict[str, dict[str, int]]:
    """For each label, how often each class was predicted. Counts of 0 are left out."""
    names = table.classes
    counts = Counter(zip(table.label[part], table.prediction[part], strict=True))
    matrix: dict[str, dict[str, int]] = {}
    for label, prediction, count in sorted((names[a], names[b], n) for (a, b), n in counts.items()):
        matrix.setdefault(label, {})[prediction] = count
    return matrix


def _camera(table: Table, part: np.ndarray, width: int) -> dict[str, Any]:
    return {
        "images": len(part),
        "unfamiliar": int(table.unfamiliar[part].sum()),
        **table.span(part),
        "latest": table.score(part[-AROUND:]),
        "windows_in_pairs": _windows(table, part[table.lead[part] == 0], width),
    }


def summarise(table: Table) -> dict[str, Any]:
    """What summary.json holds. A camera's figures count all its images; the others, one a row."""
    leads = np.flatnonzero(table.lead)
    labelled = leads[table.label[leads] != NONE]
    periods, confusion = _periods(table, leads), _confusion(table, labelled)
    width = max(math.ceil(len(leads) / 100), DIP)
    number = {name: index for index, name in enumerate(table.classes)}
    labels = table.label[labelled]
    return {
        "format_version": FORMAT_VERSION,
        "rounds": len(leads),
        **table.score(leads),
        "cameras": {
            name: _camera(table, np.flatnonzero(table.camera == index), width)
            for index, name in enumerate(table.cameras)
        },
        "periods": [
            {
                "camera": table.cameras[table.camera[period[0]]],
                **table.span(period),
                "windows": _windows(table, period, width),
            }
            for period in periods
        ],
        "classes": {name: table.score(labelled[labels == number[name]]) for name in confusion},
        "confusion": confusion,
        "switches": _switches(table, leads, periods),
        "windows": _windows(table, leads, width),
    }
