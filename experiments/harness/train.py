"""Carry out a plan."""

import hashlib
import sys
import time
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import groupby
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from experiments.harness.plan import Branch, Lane, Tree, round_cost, total_cost
from experiments.harness.resume import Progress
from experiments.harness.scores import summarise
from experiments.harness.store import Store
from felis_jax import Driver, Lanes, Learner, Trace
from felis_jax.core.learner import State
from felis_jax.parts.hedged import HedgeState
from felis_jax.parts.replay import ReplayState
from felis_jax.running.prefetch import prefetch
from felis_jax.running.trace import join_traces
from felis_jax.streams import Chunk, ImageSet
from felis_jax.streams.chunks import stack_lanes

__all__ = ["Trainer"]


def _is_model(node: Any) -> bool:
    return isinstance(node, HedgeState | ReplayState)


def _graft(learner: Learner, trunk: State, seed: jax.Array) -> State:
    """The learner's initial state, with the trunk's trained network in place of its own."""
    model = next(filter(_is_model, jax.tree.leaves(trunk, is_leaf=_is_model)))
    state = learner.init(jax.random.key(seed))
    return jax.tree.map(lambda x: model if _is_model(x) else x, state, is_leaf=_is_model)


def _continued(trunk: Trace, rows: list[int], branch: Trace) -> Trace:
    """The trace of the lanes' whole runs."""
    first = Trace(*(x[rows] for x in trunk))
    if first.alpha.shape[2] != branch.alpha.shape[2]:  # two experts, constant until the switch
        first = first._replace(alpha=branch.alpha[:, :1].repeat(first.alpha.shape[1], axis=1))
    return join_traces([first, branch])


class Trainer:
    """Runs trees of shared work and stores each lane as it finishes."""

    def __init__(
        self, store: Store, data: dict[str, ImageSet], lanes: Lanes, checkpoint_seconds: float = 60
    ) -> None:
        self._store, self._settings, self._data = store, store.settings, data
        self._lanes, self._checkpoint_seconds = lanes, checkpoint_seconds
        self._programs = cache(self._compile)
        self._fork = self._settings.rounds - self._settings.overlap
        for source, images in data.items():
            store.bind_data(source, images.digest)

    def train(self, trees: Sequence[Tree]) -> None:
        """Do all the work, with progress on standard error."""
        with tqdm(
            total=total_cost(trees, self._settings) * (1 + 1e-9),
            bar_format="{percentage:3.0f}%|{bar:20}| {elapsed}, {remaining} left; {desc}",
            mininterval=0.5 if sys.stderr.isatty() else 20,
            miniters=0,
            smoothing=0,
            disable=not trees or jax.process_index() > 0,
        ) as self._bar:
            for tree in trees:
                self._grow(tree)

    def _compile(self, source: str, method: str) -> tuple[Driver, Any]:
        learner = self._settings.learner(method, self._data[source].num_classes)
        graft = self._lanes.compile(lambda trunk, seed: _graft(learner, trunk, seed))
        return Driver(learner, self._lanes), graft

    def _grow(self, tree: Tree) -> None:
        # No shifted image is made before the overlap, so any shift will do.
        shared = Branch(tree.trunk, [Lane("chc", seed) for seed in tree.seeds])
        start = self._programs(tree.source, tree.trunk)[0].init(tree.seeds)
        trunk, before, trunk_progress = self._run(tree.source, shared, start, 0, self._fork)
        for branch in tree.branches:
            seeds = [lane.seed for lane in branch.lanes]
            rows = [tree.seeds.index(seed) for seed in seeds]
            graft = self._programs(tree.source, branch.method)[1]
            start = graft(self._lanes.take(trunk, rows), self._lanes.put(np.array(seeds, "u4")))
            end = 2 * self._settings.rounds
            after, progress = self._run(tree.source, branch, start, self._fork, end)[1:]
            trace = join_traces(after)
            trace = _continued(join_traces(before), rows, trace) if before else trace
            for row, (shift, seed) in enumerate(branch.lanes):
                scores = summarise(trace, row, self._settings)
                self._store.add(f"{tree.source}-{shift}", branch.method, seed, scores)
            self._store.write_results()
            progress.discard()
        trunk_progress.discard()

    def _chunks(self, source: str, lanes: list[Lane], start: int, stop: int) -> Iterator[Chunk]:
        streams = [
            self._settings.stream(self._data[source], shift).chunks(
                [lane.seed for lane in group], start=start, stop=stop
            )
            for shift, group in groupby(lanes, lambda lane: lane.shift)
        ]
        return (stack_lanes(chunks) for chunks in zip(*map(prefetch, streams), strict=True))

    def _run(
        self, source: str, branch: Branch, state: State, start: int, stop: int
    ) -> tuple[State, list[Trace], Progress]:
        """Rounds `start` to `stop` of some lanes, carrying on from a checkpoint if there is one."""
        driver, (method, lanes) = self._programs(source, branch.method)[0], branch
        job = (self._settings, self._data[source].digest, branch, start, len(self._lanes.devices))
        name = f"{source}_{method}_{hashlib.sha256(repr(job).encode()).hexdigest()[:12]}"
        progress = Progress(self._store.out / "checkpoints" / name, self._checkpoint_seconds)
        state, traces = progress.resume(driver, state, self._settings.rounds - start)
        position = start + sum(trace.correct.shape[1] for trace in traces)
        cost = round_cost(method) * len(lanes)
        if not self._bar.disable:  # resumed rounds must not count towards the estimated rate
            self._bar.initial += cost * (position - start)
        self._bar.update(cost * (position - start))
        rounds, clock = (
            driver.advance(state, self._chunks(source, lanes, position, stop)),
            time.time(),
        )
        for state, trace in rounds:
            traces.append(trace)
            position += trace.correct.shape[1]
            rate, clock = trace.correct.size / (time.time() - clock), time.time()
            self._bar.set_description_str(f"{source} {method}, {rate:,.0f} rounds/s", refresh=False)
            self._bar.update(cost * trace.correct.shape[1])
            if position < 2 * self._settings.rounds:
                progress.offer(state, traces, final=position == stop)
        return state, traces, progress
