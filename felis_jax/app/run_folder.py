"""A run on disk: its model, predictions, summary and plots."""

import hashlib
import json
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

from tqdm import tqdm

from felis_jax.app.classifier import MAX_CLASSES, Classifier
from felis_jax.app.log import Entry, PredictionLog, read_log
from felis_jax.app.sources.frames import Frame, decoded
from felis_jax.core.errors import InputError, require

__all__ = ["MODEL", "RunFolder"]

MODEL, _LOG = "model", "predictions.csv"
Source = Callable[[], Iterable[Frame]]
"""Gives the same frames each time it is called."""


def _chained(digest: str, frame: Frame) -> str:
    """A digest of the frames so far, given that of the ones before. It ignores their folder."""
    files = sorted((camera, path.parts[-2:]) for camera, path in frame.paths.items())
    return hashlib.sha256(json.dumps([digest, frame.label, files]).encode()).hexdigest()[:16]


class RunFolder:
    """Feeds frames to a classifier, and keeps the folder such that a kill loses no saved work."""

    def __init__(self, folder: Path, classifier: Classifier) -> None:
        self._folder, self._classifier = folder, classifier
        # "inputs" has, for each input so far, how many of its frames were learned and their digest.
        self._notes: dict[str, Any] = classifier.notes.setdefault(
            "run", {"log": [0, 0], "switches": [], "inputs": []}
        )

    def learn(self, source: Source, name: str, save_seconds: float) -> int:
        """Learn the frames that this run has not seen, and return how many it had seen."""
        total, progress = self._survey(source(), name)
        seen = progress["frames"]
        if not self._classifier.rounds:  # from here on, a kill leaves a run that can be resumed
            self._classifier.save(self._folder / MODEL, overwrite=True)
        frames = decoded(islice(source(), seen, None), self._classifier.learner.image_shape)
        with (
            closing(PredictionLog(self._folder / _LOG, *self._notes["log"])) as log,
            tqdm(total=total, initial=seen, unit=" rows", mininterval=1) as bar,
        ):
            due = time.monotonic() + save_seconds
            for frame, images in self._saving_on_error(frames, log):
                self._round(frame, images, log)
                progress.update(
                    frames=progress["frames"] + 1, digest=_chained(progress["digest"], frame)
                )
                bar.update()
                if time.monotonic() >= due:
                    due = self._save(log, save_seconds)
            self._save(log, save_seconds)
        return seen

    def unfinished(self) -> dict[str, int]:
        """How many rows are left of each input that was stopped part of the way."""
        inputs = self._notes["inputs"]
        return {r["name"]: r["total"] - r["frames"] for r in inputs if 0 < r["frames"] < r["total"]}

    def report(self) -> str:
        """Write the summary and the plots, and return the summary as text."""
        from felis_jax.app.reports import publish, scores, text

        def entries() -> Iterator[scores.Entry]:
            return (scores.Entry(*entry) for entry in read_log(self._folder / _LOG))

        return text.summary_text(publish.publish(self._folder, entries, publish.Facts("Run")))

    def _survey(self, frames: Iterable[Frame], name: str) -> tuple[int, dict[str, Any]]:
        """Check the whole input without decoding it. Its length, and the record of its progress."""
        # Another folder may reuse a finished input's file names; an unfinished one may have moved.
        earlier = {
            (r["frames"], r["digest"]): r
            for r in self._notes["inputs"]
            if Path(r["name"]).parent == Path(name).parent or r["frames"] < r["total"]
        }
        classes, digest, total, progress = set(self._classifier.classes), "", 0, None
        for total, frame in enumerate(frames, 1):
            classes.update([frame.label] if frame.label else [])
            require(
                len(classes) <= MAX_CLASSES, f"{frame.origin}: more than {MAX_CLASSES:,} classes"
            )
            digest = _chained(digest, frame)
            progress = earlier.get((total, digest), progress)
        require(total, f"{name} has no rows")
        if progress is None:
            for record in earlier.values():
                require(
                    record["name"] != name or record["frames"] in (0, record["total"]),
                    f"{name} has changed within the {record['frames']} rows already learned; "
                    "restore them, or put the remaining rows in a file of another name",
                )
            progress = {"frames": 0, "digest": ""}
            self._notes["inputs"].append(progress)
        progress.update(name=name, total=total)
        return total, progress

    def _saving_on_error(self, frames: Iterator[Any], log: PredictionLog) -> Iterator[Any]:
        """An unreadable image stops the run between two rounds, where all can be saved."""
        try:
            yield from frames
        except InputError as error:
            self._save(log, 0)
            raise InputError(
                f"{error}; the rows before it are saved: fix it, then use --resume {self._folder}"
            ) from error

    def _round(self, frame: Frame, images: dict[str, Any], log: PredictionLog) -> None:
        prediction, camera, switches = self._classifier.learn(images, frame.label)
        row = self._classifier.rounds
        self._notes["switches"] += [
            {"row": row - ago, "old": a, "new": b} for a, b, ago in switches
        ]
        log.add(
            Entry(row, camera, frame.label or "", prediction.label or "", prediction.confidence)
        )

    def _save(self, log: PredictionLog, interval: float) -> float:
        """The log first, so that it is never behind the model. Returns when to save next."""
        self._notes["log"] = log.sync()
        self._classifier.save(self._folder / MODEL, overwrite=True)
        return time.monotonic() + interval
