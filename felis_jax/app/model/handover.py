"""Whether a new camera can take over from an old one, judged on the rows that both saw."""

import sqlite3
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import numpy as np
from PIL import Image

__all__ = ["Handover", "Verdict", "fingerprint", "judge", "wilson_interval"]

_LATEST, _FEWEST = 100, 20  # pairs that are scored
_KEPT = 64  # pairs whose fingerprints are compared
_UNRELATED = 0.15  # a distance correlation; unrelated pairs have 0, give or take 0.03
_MARGIN, _INTERVAL_MARGIN = 0.05, 0.15  # how far the new camera may be behind the old
_GOOD_AGREEMENT = 0.9  # stands for the old camera's accuracy where there are no labels
_GRID, _FINGERPRINT = 8, 24


def wilson_interval(hits: int, count: int) -> tuple[float, float]:
    """The 95% interval of a share."""
    if not count:
        return 0.0, 1.0
    z = 1.96
    centre = (hits + z**2 / 2) / (count + z**2)
    half = z * (hits * (count - hits) / count + z**2 / 4) ** 0.5 / (count + z**2)
    return max(centre - half, 0.0), min(centre + half, 1.0)


@cache
def _projection() -> np.ndarray:
    return np.random.default_rng(0).standard_normal((_FINGERPRINT, _GRID * _GRID))


def fingerprint(pixels: np.ndarray) -> list[float]:
    """A few numbers that are close for similar images, and too few to show one."""
    grey = Image.fromarray(pixels.sum(axis=2, dtype=np.float32))
    coarse = np.asarray(grey.resize((_GRID, _GRID), Image.Resampling.BOX)).ravel()
    return (_projection() @ ((coarse - coarse.mean()) / (coarse.std() + 0.01))).round(3).tolist()


def _centred_distances(points: np.ndarray) -> np.ndarray:
    """U-centred (Székely and Rizzo, 2014), so that unrelated sets have no correlation."""
    distances, n = np.linalg.norm(points[:, None] - points, axis=2), len(points)
    sums = distances.sum(axis=0)
    centred = distances - (sums[:, None] + sums) / (n - 2) + sums.sum() / ((n - 1) * (n - 2))
    return centred[~np.eye(n, dtype=bool)]


@dataclass
class Handover:
    """Two cameras that have seen the same rows."""

    old: str
    new: str
    pairs: int = 0
    prints: list[list[list[float]]] = field(default_factory=list)  # of the latest pairs

    def add(self, old: list[float], new: list[float]) -> None:
        """Count a pair, by its fingerprints."""
        self.pairs += 1
        self.prints = [*self.prints, [old, new]][-_KEPT:]

    @property
    def unrelated(self) -> bool:
        """Whether scenes that look alike to one camera do not to the other."""
        if len(self.prints) < _FEWEST:
            return False
        old, new = map(_centred_distances, np.array(self.prints).swapaxes(0, 1))
        least = _UNRELATED * min(len(self.prints) / 30, 1)  # few pairs give a rough figure
        return bool(old @ new < least * np.linalg.norm(old) * np.linalg.norm(new))


class Verdict(NamedTuple):
    """How the new camera did on the latest pairs, each predicted before it was learned."""

    old: str
    new: str
    pairs: int  # so far
    measure: str  # "accuracy", or without labels "agreement" with the old camera
    scored: int
    score: float | None
    interval: tuple[float, float]  # 95%
    old_accuracy: float | None  # on the same pairs
    verdict: str  # "ready", "not ready" or "pairs unrelated"


_PAIRS = """
SELECT label, old.prediction, new.prediction
FROM images AS new CROSS JOIN images AS old USING (row) CROSS JOIN rows USING (row)
WHERE old.camera = ? AND new.camera = ? AND old.prediction NOT NULL AND new.confidence NOT NULL
ORDER BY new.row DESC LIMIT ?
"""


def judge(handover: Handover, db: sqlite3.Connection) -> Verdict:
    """The verdict so far, from a record's tables. Late and corrected labels count."""
    latest = db.execute(_PAIRS, (handover.old, handover.new, _LATEST)).fetchall()
    labelled = [pair for pair in latest if pair[0] is not None]
    if labelled and len(labelled) >= min(_FEWEST, len(latest) / 2):
        measure, hits = "accuracy", [new == label for label, _, new in labelled]
        old_accuracy = sum(old == label for label, old, _ in labelled) / len(labelled)
    else:
        measure, hits, old_accuracy = "agreement", [new == old for _, old, new in latest], None
    score, interval = sum(hits) / len(hits) if hits else None, wilson_interval(sum(hits), len(hits))
    goal = _GOOD_AGREEMENT if old_accuracy is None else old_accuracy
    close = score is not None and score >= goal - _MARGIN and interval[0] >= goal - _INTERVAL_MARGIN
    if handover.unrelated:
        verdict = "pairs unrelated"
    else:
        verdict = "ready" if close and len(hits) >= _FEWEST else "not ready"
    names = (handover.old, handover.new, handover.pairs, measure)
    return Verdict(*names, len(hits), score, interval, old_accuracy, verdict)
