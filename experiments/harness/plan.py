"""Arrange the missing cells so that shared work is done once.

Until the overlap, a run does not depend on the shift, and several methods are the same network.
That part is a trunk. Each method then branches off it, with a lane for each seed and shift.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import jax

from experiments.harness.settings import Settings, split
from experiments.harness.store import Store
from felis_jax import Lanes, Learner
from felis_jax.methods.registry import method_named

__all__ = ["Branch", "Lane", "Tree", "lanes_that_fit", "plan", "round_cost", "total_cost"]

T = TypeVar("T")

_MOST_DEVICE_BYTES = 40e9


class Lane(NamedTuple):
    """One run of a method."""

    shift: str
    seed: int


class Branch(NamedTuple):
    """Lanes of one method that run together from the overlap on."""

    method: str
    lanes: list[Lane]


class Tree(NamedTuple):
    """Seeds of a trunk method that run together up to the overlap, and what grows from them."""

    source: str
    trunk: str
    seeds: list[int]
    branches: list[Branch]


def _batches(items: Sequence[T], most: int) -> Iterator[list[T]]:
    """The fewest batches of at most `most`, as equal as they can be so that they compile once."""
    size = math.ceil(len(items) / math.ceil(len(items) / most)) if items else 1
    return (list(items[i : i + size]) for i in range(0, len(items), size))


def lanes_that_fit(learner: Learner, lanes: Lanes) -> int:
    """How many lanes to run at once: one a CPU device, or what half an accelerator holds."""
    if not lanes.vectorize:
        return len(lanes.devices)
    state = jax.eval_shape(lambda: learner.switch(learner.init(jax.random.key(0))))
    # The state, its trunk, its gradient and a spare copy; then activations and chunks of images.
    lane = 4 * sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(state)) + 100e6
    limit = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", _MOST_DEVICE_BYTES)
    return max(1, int(min(limit, _MOST_DEVICE_BYTES) / 2 / lane)) * len(lanes.devices)


def plan(
    store: Store,
    datasets: Sequence[str],
    methods: Sequence[str],
    seeds: Sequence[int],
    capacity: Callable[[str, str], int],
) -> list[Tree]:
    """The work that `store` lacks, ERN+LRM first. `capacity(source, method)` bounds the lanes."""
    missing: dict[tuple[str, str], list[tuple[str, Lane]]] = {}
    for method in sorted(methods, key=lambda name: name != "ern-lrm"):
        for dataset in datasets:
            source, shift = split(dataset)
            if runs := [
                (method, Lane(shift, s)) for s in seeds if (dataset, method, s) not in store
            ]:
                missing.setdefault((source, method_named(method).trunk or method), []).extend(runs)
    trees = []
    for (source, trunk), runs in missing.items():
        for group in _batches(sorted({lane.seed for _, lane in runs}), capacity(source, trunk)):
            branches = [
                Branch(method, lanes)
                for method in dict(runs)
                for lanes in _batches(
                    [lane for m, lane in runs if m == method and lane.seed in group],
                    capacity(source, method),
                )
            ]
            trees.append(Tree(source, trunk, group, branches))
    return trees


def round_cost(method: str) -> float:
    """Roughly, a round's time in rounds of ERN. Only estimates of the time left use it."""
    return method_named(method).cost


def total_cost(trees: Sequence[Tree], settings: Settings) -> float:
    """A plan's work, in rounds of ERN."""
    trunks = sum(round_cost(tree.trunk) * len(tree.seeds) for tree in trees)
    branches = sum(round_cost(b.method) * len(b.lanes) for tree in trees for b in tree.branches)
    rounds, overlap = settings.rounds, settings.overlap
    return trunks * (rounds - overlap) + branches * (rounds + overlap)
