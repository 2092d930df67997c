"""The trials: FELIS+ with an ingredient left out, or on a variation of the stream."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import optax

from experiments.harness.plan import Job
from experiments.harness.scores import EARLY_ROUNDS, each_round
from experiments.harness.settings import Settings
from felis_jax.streams import Chunk
from felis_jax.streams.shifts import HARD_SHIFTS

__all__ = [
    "CAMERAS",
    "CYCLE",
    "METHOD",
    "ablations",
    "cycle_windows",
    "cycles",
    "early_window",
    "natives",
    "revision_of",
    "studies",
    "switches",
]

METHOD = "felis-plus"
CAMERAS = ("chc", *HARD_SHIFTS)
CYCLE = ("moved", "cast", "thermal", "blur", "chc")
_SHORT_OVERLAP = 50
# Revisions that differ from an earlier one only in what they make of overlap pairs.
_SAME_WITHOUT_PAIRS = {2: 1}


def _trial(name: str, period: int, overlap: int, stop: int) -> Job:
    return Job(name, METHOD, period, overlap, stop, scores=each_round)


def early_window(settings: Settings) -> slice:
    """The first rounds after the switch."""
    return slice(settings.rounds, settings.rounds + min(EARLY_ROUNDS, settings.rounds))


def cycle_windows(settings: Settings) -> list[slice]:
    """The first rounds after each of five switches, which share the rounds of one cell."""
    period = max(settings.rounds // 3, 1)
    starts = range(period, period * (len(CYCLE) + 1), period)
    return [slice(start, start + min(EARLY_ROUNDS, period)) for start in starts]


def _unrelated(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    for chunk in chunks:
        new = chunk.new_images
        yield chunk._replace(new_images=None if new is None else np.roll(new, 1, axis=1))


def _new_camera_only(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    return (Chunk(c.images if c.new_images is None else c.new_images, c.labels) for c in chunks)


def revision_of(trial: Job, revision: int) -> int:
    """The revision under which a trial's runs are stored, if the method is at `revision`."""
    paired = trial.overlap > 0 and trial.edit is not _new_camera_only
    return revision if paired else _SAME_WITHOUT_PAIRS.get(revision, revision)


def natives(settings: Settings) -> dict[str, Job]:
    """The reference for each camera: it from the first round on, for as long as any trial."""
    rounds, least = settings.rounds, early_window(settings).stop
    native = _trial("native", rounds, rounds, least)._replace(edit=_new_camera_only)
    return {
        shift: native._replace(stop=max(least, window.stop))
        for shift, window in zip(CYCLE, cycle_windows(settings), strict=True)
    }


def switches(settings: Settings) -> list[Job]:
    """One switch with a long overlap, a short one, and what a short one is compared with."""
    rounds, long, stop = settings.rounds, settings.overlap, early_window(settings).stop
    short = min(_SHORT_OVERLAP, long)
    brief = _trial("short-overlap", rounds, short, stop)._replace(fork=rounds - short)
    return [
        brief._replace(name="overlap", overlap=long, fork=rounds - long),
        brief,
        brief._replace(name="no-rehearsal", options=(("rehearsal", 0),)),
        brief._replace(name="unrelated-pairs", edit=_unrelated),
        brief._replace(name="no-overlap", overlap=0),
    ]


def cycles(settings: Settings) -> list[Job]:
    """Five switches in a row, with a short overlap and with none. The last is to `CYCLE[-1]`."""
    windows = cycle_windows(settings)
    period = windows[0].start
    short = min(_SHORT_OVERLAP, settings.overlap, period)
    trial = _trial("cycles-short-overlap", period, short, windows[-1].stop)
    trial = trial._replace(earlier_shifts=CYCLE[:-1])
    return [trial, trial._replace(name="cycles-no-overlap", overlap=0)]


def ablations(settings: Settings) -> list[Job]:
    """A whole cell on grey, and the same without each ingredient."""
    rounds, overlap = settings.rounds, settings.overlap
    whole = _trial("whole", rounds, overlap, 2 * rounds)
    changes: dict[str, dict[str, Any]] = {
        "memory-of-8": {"memory": 8},
        "no-augmentation": {"augment": False},
        "no-averaging": {"average": False},
        "no-whitening": {"whiten": False},
        "sgd": {"optimizer": optax.sgd, "learning_rate": 0.2, "learning_rate_after": 0.2},
    }
    others = [whole._replace(name=name, options=tuple(c.items())) for name, c in changes.items()]
    return [whole._replace(fork=rounds - overlap), *others]


def studies(settings: Settings) -> dict[str, list[tuple[str, Job]]]:
    """The trials of each study, with the shift that each runs under."""
    references = list(natives(settings).items())
    return {
        "ablation": [("chc", trial) for trial in ablations(settings)],
        "shifts": references + [(shift, t) for t in switches(settings) for shift in CAMERAS],
        "cycles": references + [(CYCLE[-1], trial) for trial in cycles(settings)],
    }
