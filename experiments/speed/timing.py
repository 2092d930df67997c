"""Time contenders in turns, so that a machine's changing load falls on all alike."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

__all__ = ["Contender", "Timing", "race", "random_rounds", "turn_rounds"]


class Contender(NamedTuple):
    """Something that runs some rounds when called, and returns when they are finished."""

    run: Callable[[], Any]
    rounds: int  # over all its seeds
    setup_seconds: float = 0.0  # compiling that was done before the first call


class Timing(NamedTuple):
    """One contender's figures."""

    microseconds: float  # a seed's round: the median of the turns
    compile_seconds: float


def _seconds(run: Callable[[], Any], clock: Callable[[], float]) -> float:
    start = clock()
    run()
    return clock() - start


def _warm_seconds(run: Callable[[], Any], clock: Callable[[], float]) -> float:
    run()
    return _seconds(run, clock)


def race(
    contenders: dict[str, Contender], turns: int, clock: Callable[[], float] = time.perf_counter
) -> dict[str, Timing]:
    """Call each once to compile it, then `turns` times in rotation.

    An untimed call precedes each timed one, since threads and caches are cold after a rival's turn.
    """
    first = {name: _seconds(c.run, clock) for name, c in contenders.items()}
    times = [[_warm_seconds(c.run, clock) for c in contenders.values()] for _ in range(turns)]
    return {
        name: Timing(1e6 * median / c.rounds, c.setup_seconds + max(first[name] - median, 0))
        for (name, c), median in zip(contenders.items(), np.median(times, 0).tolist(), strict=True)
    }


def turn_rounds(width: int) -> int:
    """Enough rounds of a residual network for a turn of some tenths of a second."""
    return max(640 // width, 4) if jax.default_backend() == "cpu" else 250


def random_rounds(
    seeds: int, rounds: int, side: int = 32, classes: int = 10
) -> tuple[np.ndarray, np.ndarray]:
    """Images and labels of `[seeds, rounds]`; a round's time does not depend on what they show."""
    rng = np.random.default_rng(0)
    images = rng.integers(0, 256, (seeds, rounds, side, side, 3), np.uint8)
    return images, rng.integers(0, classes, (seeds, rounds), np.int32)
