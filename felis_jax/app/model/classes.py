"""The names of a model's classes."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from felis_jax.core.checks import UNLABELLED
from felis_jax.core.errors import require

__all__ = ["MAX_CLASSES", "Classes"]

MAX_CLASSES = 1000
_CAPACITIES = (16, 128, MAX_CLASSES)  # few steps, since each compiles the learner again


class Classes:
    """Each name keeps its index for good, and is a class while some row has it for a label."""

    def __init__(self, names: Iterable[str] = (), counts: Mapping[str, int] | None = None) -> None:
        self.names = list(names)
        self.counts = Counter(counts)
        self._indices = {name: index for index, name in enumerate(self.names)}

    @property
    def present(self) -> dict[str, int]:
        """The classes that can be predicted, with their indices."""
        return {name: index for name, index in self._indices.items() if self.counts[name] > 0}

    @property
    def capacity(self) -> int:
        """How many classes the learner must have room for."""
        return min(capacity for capacity in _CAPACITIES if capacity >= len(self.names))

    def check(self, labels: Iterable[Any]) -> None:
        """Refuse what is not a label, or is one too many."""
        new = set()
        for label in labels:
            text = isinstance(label, str) and label
            require(text or label is None, f"a label is text, or None; got {label!r}")
            if text and label not in self._indices:
                new.add(label)
        room = len(self.names) + len(new) <= MAX_CLASSES
        require(room, f"there are more than {MAX_CLASSES:,} classes")

    def count(self, label: str, replaced: str | None) -> None:
        """One more row has this label, perhaps in place of another."""
        if label not in self._indices:
            self._indices[label] = len(self.names)
            self.names.append(label)
        self.counts[label] += 1
        if replaced:
            self.counts[replaced] -= 1

    def index(self, label: str | None) -> np.int32:
        """The label as a learner takes it."""
        return np.int32(UNLABELLED if label is None else self._indices[label])

    def best(self, probs: np.ndarray, among: list[int]) -> tuple[str | None, float]:
        """The likeliest of some classes, and its share of their probability."""
        if not among:
            return None, 0.0
        theirs = probs[among]
        return self.names[among[theirs.argmax()]], float(theirs.max() / max(theirs.sum(), 1e-30))
