"""Run trials, and keep whether each round's prediction was right."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from experiments.harness.scores import divergence
from experiments.harness.store import Store
from experiments.plus.trials import Trial
from felis_jax import Driver, Lanes, State, Trace
from felis_jax.running.trace import join_traces
from felis_jax.streams import CameraChange, Chunk, ImageSet

__all__ = ["hits", "run_trials"]


def _key(source: str, trial: Trial) -> tuple[str, str]:
    return f"{source}-{trial.shifts[-1]}", trial.name


def hits(store: Store, source: str, trial: Trial) -> dict[int, np.ndarray]:
    """For each stored seed, 1 in the rounds predicted correctly; all NaN if it diverged."""
    cell = store.cells().get(_key(source, trial))
    return {
        seed: np.array(list(run["correct"]), float)
        if "correct" in run
        else np.full(trial.stop, np.nan)
        for seed, run in (cell.runs.items() if cell else ())
    }


def _scores(trace: Trace, lane: int) -> dict[str, Any]:
    return divergence(trace, lane) or {
        "correct": "".join(map(str, trace.correct[lane].astype(int)))
    }


def _advance(driver: Driver, state: State, chunks: Iterable[Chunk]) -> tuple[State, list[Trace]]:
    traces = []
    for state, trace in driver.advance(state, chunks):  # noqa: B007, B020
        traces.append(trace)
    return state, traces


def run_trials(
    store: Store, source: str, data: ImageSet, trials: Sequence[Trial], seeds: Sequence[int]
) -> None:
    """Store the trials that `store` lacks. Rounds before a trial's fork are run once for all."""
    store.bind_data(source, data.digest)
    lanes, settings = Lanes(), store.settings
    missing = {t: [s for s in seeds if (*_key(source, t), s) not in store] for t in trials}
    todo = sorted((trial for trial in trials if missing[trial]), key=lambda trial: trial.fork)
    seeds = sorted({seed for lacking in missing.values() for seed in lacking})

    @cache
    def driver(options: tuple[tuple[str, Any], ...]) -> Driver:
        return Driver(settings.learner("felis-plus", data.num_classes, **dict(options)), lanes)

    trunk, position, before = None, 0, list[Trace]()
    for trial in tqdm(todo, unit=" trials", disable=not todo or jax.process_index() > 0):
        stream = CameraChange(data, trial.shifts, trial.period, trial.overlap, "disjoint")
        if trial.fork:
            trunk = driver(()).init(seeds) if trunk is None else trunk
            shared = stream.chunks(seeds, start=position, stop=trial.fork)
            trunk, more = _advance(driver(()), trunk, shared)
            state, position, before = (
                lanes.take(trunk, range(len(seeds))),
                trial.fork,
                before + more,
            )
        else:
            state = driver(trial.options).init(seeds)
        chunks = trial.edit(stream.chunks(seeds, start=trial.fork, stop=trial.stop))
        trace = join_traces(before + _advance(driver(trial.options), state, chunks)[1])
        for seed in missing[trial]:
            store.add(*_key(source, trial), seed, _scores(trace, seeds.index(seed)))
