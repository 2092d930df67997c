"""A run's accuracy by period, by class, around each switch and over time."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

from felis_jax.app.log import Entry

__all__ = ["AROUND", "summarise"]

FORMAT_VERSION = 1
AROUND = 200
"""How many rounds on each side of a switch are scored."""


def _score(correct: int, labelled: int) -> dict[str, Any]:
    return {"labelled": labelled, "accuracy": correct / labelled if labelled else None}


def summarise(
    entries: Iterable[Entry], rounds: int, switches: Sequence[dict[str, Any]]
) -> dict[str, Any]:
    """One pass over the log, keeping running totals only at the rows where they are needed.

    A switch has the `row` that is the first without the old camera, and `old` and `new`.
    """
    window = max(math.ceil(rounds / 100), min(rounds, 20))
    edges = [*range(0, rounds, window), rounds]
    cuts = [switch["row"] - 1 for switch in switches]
    near = [[max(cut - AROUND, 0), cut, min(cut + AROUND, rounds)] for cut in cuts]
    totals = dict.fromkeys([*edges, *(row for rows in near for row in rows)], (0, 0))
    seen: Counter[str] = Counter()
    right: Counter[str] = Counter()
    correct = labelled = 0
    cameras = [switch["new"] for switch in switches]
    for entry in entries:
        if entry.row == 1:
            cameras.insert(0, entry.camera)
        if entry.label:
            hit = entry.label == entry.prediction
            seen[entry.label] += 1
            right[entry.label] += hit
            correct, labelled = correct + hit, labelled + 1
        if entry.row in totals:
            totals[entry.row] = (correct, labelled)

    def between(start: int, stop: int) -> dict[str, Any]:
        hits, count = (b - a for a, b in zip(totals[start], totals[stop], strict=True))
        return {"first_row": start + 1, "last_row": stop, **_score(hits, count)}

    periods = zip(cameras, pairwise([0, *cuts, rounds]), strict=True)
    return {
        "format_version": FORMAT_VERSION,
        "rounds": rounds,
        **_score(correct, labelled),
        "periods": [{"camera": camera, **between(*rows)} for camera, rows in periods],
        "classes": {name: _score(right[name], seen[name]) for name in sorted(seen)},
        "switches": [
            {**switch, "before": between(start, cut), "after": between(cut, stop)}
            for switch, (start, cut, stop) in zip(switches, near, strict=True)
        ],
        "windows": [between(*rows) for rows in pairwise(edges)],
    }
