"""The trials: FELIS+ with an ingredient left out, or on a variation of the stream."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import optax

from experiments.harness.scores import EARLY_ROUNDS
from experiments.harness.settings import Settings
from felis_jax.streams import Chunk
from felis_jax.streams.shifts import HARD_SHIFTS

__all__ = [
    "CAMERAS",
    "CYCLE",
    "NATIVE",
    "Trial",
    "ablations",
    "cycle_windows",
    "cycles",
    "early_window",
    "natives",
    "switches",
]

CAMERAS = ("chc", *HARD_SHIFTS)
CYCLE = ("moved", "cast", "thermal", "blur", "chc")
NATIVE = "native"
_SHORT_OVERLAP = 50


class Trial(NamedTuple):
    """One run of FELIS+ under the disjoint protocol."""

    name: str
    shifts: tuple[str, ...]
    period: int
    overlap: int
    stop: int
    options: tuple[tuple[str, Any], ...] = ()
    edit: Callable[[Iterable[Chunk]], Iterable[Chunk]] = iter
    fork: int = 0  # until this round it is the default learner on the first camera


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


def natives(settings: Settings) -> list[Trial]:
    """The references: each camera from the first round on, long enough for every comparison."""
    rounds, least = settings.rounds, early_window(settings).stop
    return [
        Trial(NATIVE, (shift,), rounds, rounds, max(least, window.stop), edit=_new_camera_only)
        for shift, window in zip(CYCLE, cycle_windows(settings), strict=True)
    ]


def switches(settings: Settings, shift: str) -> list[Trial]:
    """One switch with a long overlap, a short one, and what a short one is compared with."""
    rounds, long, stop = settings.rounds, settings.overlap, early_window(settings).stop
    short = min(_SHORT_OVERLAP, long)
    brief = Trial("short-overlap", (shift,), rounds, short, stop, fork=rounds - short)
    return [
        brief._replace(name="overlap", overlap=long, fork=rounds - long),
        brief,
        brief._replace(name="no-rehearsal", options=(("rehearsal", 0),)),
        brief._replace(name="unrelated-pairs", edit=_unrelated),
        brief._replace(name="no-overlap", overlap=0),
    ]


def cycles(settings: Settings) -> list[Trial]:
    """Five switches in a row, with a short overlap and with none."""
    windows = cycle_windows(settings)
    period = windows[0].start
    short = min(_SHORT_OVERLAP, settings.overlap, period)
    trial = Trial("cycles-short-overlap", CYCLE, period, short, windows[-1].stop)
    return [trial, trial._replace(name="cycles-no-overlap", overlap=0)]


def ablations(settings: Settings) -> list[Trial]:
    """A whole cell on grey, and the same without each ingredient."""
    rounds, overlap = settings.rounds, settings.overlap
    whole = Trial("whole", ("chc",), rounds, overlap, 2 * rounds)
    changes: dict[str, dict[str, Any]] = {
        "memory-of-8": {"memory": 8},
        "no-augmentation": {"augment": False},
        "no-averaging": {"average": False},
        "no-whitening": {"whiten": False},
        "sgd": {"optimizer": optax.sgd, "learning_rate": 0.2, "learning_rate_after": 0.2},
    }
    others = [whole._replace(name=name, options=tuple(c.items())) for name, c in changes.items()]
    return [whole._replace(fork=rounds - overlap), *others]
