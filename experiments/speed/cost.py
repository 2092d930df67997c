"""The time and memory of FELIS+, beside those of the methods it is compared with."""

from collections.abc import Sequence

import jax
from tabulate import tabulate

from experiments.harness.machine import describe_machine
from experiments.harness.settings import method_for
from experiments.harness.store import Store
from experiments.reports.tables import escaped, publish
from experiments.reports.words import method_title
from experiments.speed import product
from experiments.speed.timing import Contender, race, random_rounds, turn_rounds
from felis_jax import Driver, Learner, State
from felis_jax.streams import Chunk, coloured_shapes

__all__ = ["report_cost"]


def _megabytes(state: State) -> float:
    return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(state)) / 1e6


def _switch_seconds(learner: Learner, seeds: int) -> float:
    """A seed's switch to inverted images, with 50 pairs and as many images in its memory."""
    data, driver = coloured_shapes(50), Driver(learner)
    images, labels = data.images[None].repeat(seeds, 0), data.labels[None].repeat(seeds, 0)
    ((state, _),) = driver.advance(driver.init(range(seeds)), [Chunk(images, labels, 255 - images)])
    switch = Contender(lambda: jax.block_until_ready(driver.switch(state)), seeds)
    return race({"": switch}, 1)[""].microseconds / 1e6


def report_cost(store: Store, methods: Sequence[str], seeds: int) -> None:
    """Time a round of each method in turns, with default settings and ten classes."""
    width, seeds = store.settings.width, 1 if jax.default_backend() == "cpu" else seeds
    data = random_rounds(seeds, turn_rounds(width))
    learners = {m: method_for(m).factory(10, width=width) for m in ("ern-lrm", *methods)}
    scans = {m: product.scan(x, *data) for m, x in learners.items()}
    timings = race({method: scan[0] for method, scan in scans.items()}, 5)
    rows = [
        {
            "Method": escaped(method_title(method)),
            "µs a round": round(timings[method].microseconds),
            "time / ERN+LRM": timings[method].microseconds / timings["ern-lrm"].microseconds,
            "state MB": _megabytes(jax.eval_shape(learner.init, jax.random.key(0))),
            "peak MB": scans[method][1] / 1e6 / seeds,
            "switch s, 50 images": _switch_seconds(learner, seeds)
            if method == "felis-plus"
            else None,
        }
        for method, learner in learners.items()
    ]
    machine = describe_machine()
    text = (
        f"A seed's cost at width {width}, with {seeds} at once under scan. "
        f"Device: {machine['hardware']['device']}; cores: {machine['hardware']['cores']}; "
        f"jax {machine['versions']['jax']}.\n\n{tabulate(rows, 'keys', 'github', floatfmt='.2f')}"
    )
    publish(store, "cost", text)
