"""The product, through each interface that users call, and the floor under it."""

import tempfile
import time
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from experiments.harness.machine import matmul_rate
from experiments.harness.plan import cell_job, plan
from experiments.harness.settings import Settings
from experiments.harness.store import Store
from experiments.harness.train import Trainer
from experiments.speed.timing import Contender, race
from felis_jax import Classifier, Driver, Lanes, Learner
from felis_jax.core.learner import State
from felis_jax.nets.ern import STAGES
from felis_jax.streams import Chunk, ImageSet

__all__ = ["classifier_loop", "driven", "floor", "harness", "python_loop", "scan"]


def _carrying(state: State, advance: Callable[[State], State], rounds: int) -> Contender:
    def run() -> None:
        nonlocal state
        state = jax.block_until_ready(advance(state))

    return Contender(run, rounds)


def _one_device() -> Lanes:
    return Lanes(jax.devices()[:1])


def scan(learner: Learner, images: np.ndarray, labels: np.ndarray) -> tuple[Contender, int]:
    """A user's own `scan` under `vmap` on data already there, and its program's peak bytes."""
    lanes = _one_device()
    state = Driver(learner, lanes).init(range(len(labels)))

    def rounds(state: State, *stream: jax.Array) -> Any:
        return jax.lax.scan(lambda s, r: learner.step(s, *r), state, stream)

    stream = (lanes.put(images), lanes.put(labels))
    lowered = jax.jit(lanes.compile(rounds), donate_argnums=0).lower(state, *stream)
    start, compiled = time.perf_counter(), lowered.compile()
    seconds = time.perf_counter() - start
    use: Any = compiled.memory_analysis()
    peak = use.argument_size_in_bytes + use.output_size_in_bytes - use.alias_size_in_bytes
    contender = _carrying(state, lambda s: compiled(s, *stream)[0], labels.size)
    return contender._replace(setup_seconds=seconds), peak + use.temp_size_in_bytes


def driven(learner: Learner, chunk: Chunk) -> Contender:
    """The driver on one chunk, after a switch so that maps and second experts are at work."""
    driver = Driver(learner, _one_device())
    state = driver.init(range(len(chunk.labels)))
    state = state if chunk.new_images is not None else driver.switch(state)
    return _carrying(state, lambda s: list(driver.advance(s, [chunk]))[-1][0], chunk.labels.size)


def python_loop(
    learner: Learner, images: np.ndarray, labels: np.ndarray, donate: bool
) -> Contender:
    """The jitted step, called once a round for one seed, with each prediction fetched."""
    step = jax.jit(learner.step, donate_argnums=0 if donate else ())

    def advance(state: State) -> State:
        for image, label in zip(images[0], labels[0], strict=True):
            state, info = step(state, image, label)
            np.asarray(info.probs)
        return state

    return _carrying(jax.jit(learner.init)(jax.random.key(0)), advance, labels.shape[1])


def classifier_loop(width: int, images: np.ndarray, labels: np.ndarray) -> Contender:
    """`Classifier.learn`, which is what `felis learn` calls."""
    model, rounds = Classifier("ern-lrm", width=width), list(zip(images[0], labels[0], strict=True))
    return Contender(lambda: [model.learn(x, str(y)) for x, y in rounds], len(rounds))


def harness(width: int, images: np.ndarray, labels: np.ndarray, periods: int) -> Contender:
    """A cell of `table3` with `periods` rounds on each side, making its noisy stream as it goes."""
    settings, seeds = Settings(periods, max(periods // 50, 1), width), range(len(labels))
    picked = np.arange(periods) % labels.shape[1]
    data, folder = ImageSet(images[0, picked], labels[0, picked], 10), tempfile.TemporaryDirectory()
    store = Store(Path(folder.name), settings)
    trees = plan(
        store, [("shapes-gn", cell_job("ern-lrm", settings))], seeds, lambda *_: len(seeds)
    )
    trainer = Trainer(store, {"shapes": data}, _one_device())
    weakref.finalize(trainer, folder.cleanup)
    return Contender(lambda: trainer.train(trees), 2 * periods * len(seeds))


def floor(learner: Learner) -> float:
    """The microseconds that a round of ERN+LRM needs on this device.

    The longer of two: direct convolutions and their two gradients at the rate of a large matrix
    product, and three passes over the weights at the rate of a large in-place update.
    """
    params = jax.eval_shape(learner.init, jax.random.key(0)).params
    pixels, flop = learner.image_shape[0] * learner.image_shape[1], 0
    for level, (_, stride) in enumerate(STAGES):
        pixels //= stride**2
        kernels = (x for x in jax.tree.leaves(params[f"blocks_{level}"]) if x.ndim == 4)
        flop += 6 * pixels * sum(x.size for x in kernels)
    array = jnp.zeros(2**26, jnp.float32)
    update = _carrying(array, jax.jit(lambda x: x + 1, donate_argnums=0), 2 * array.size)
    weights = sum(x.size for x in jax.tree.leaves(params))
    rate = matmul_rate(2048 if jax.default_backend() == "cpu" else 8192)
    return max(1e6 * flop / rate, 3 * weights * race({"": update}, 5)[""].microseconds)
