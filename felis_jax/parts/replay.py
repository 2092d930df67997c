"""Learning from a memory: each round trains on a batch, and averaged weights predict."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

from felis_jax.core.errors import require
from felis_jax.core.hedge import hedge_update
from felis_jax.core.inputs import Image, Label, View, as_label, as_view
from felis_jax.core.learner import Info, Learner
from felis_jax.maps.convolutional import displace
from felis_jax.nets.ops.norm import STATISTICS
from felis_jax.parts.hedged import Training, log_probs, vote
from felis_jax.parts.memory import Memory, empty_memory, recall, remember

__all__ = ["Replay", "ReplayState", "Weights", "batch_for", "rehearse", "replaying"]

_JITTER = 2  # pixels
_LABEL_SMOOTHING = 0.1
_RECENCY = 1.5
_SHORT_HORIZON, _LONGEST_HORIZON, _HORIZON_GROWTH = 20.0, 2000.0, 0.1  # in steps


@dataclass(frozen=True)
class Replay:
    """What is done with past images."""

    batch: int
    memory: int = 50_000
    augment: bool = True
    average: bool = True

    def __post_init__(self) -> None:
        require(self.memory >= 1, f"memory must hold at least one image, got {self.memory}")
        require(self.batch >= 2, f"batch must be at least 2, got {self.batch}")


def batch_for(width: int) -> int:
    """The default batch: a wider network has more to gain from further passes over its memory."""
    return max(8, width // 4)


class Weights(NamedTuple):
    """All that a training step changes."""

    variables: Any  # the network's
    opt_state: optax.OptState
    averages: tuple[Any, Any]  # of `variables`, over a short and a long horizon
    horizon: Array  # the long one, in steps
    key: Array  # raw key data


class ReplayState(NamedTuple):
    """A network, its memory, and the hedge weights of its two averages."""

    weights: Weights
    memory: Memory
    alpha: Array  # [2]
    learning_rate: Array
    classes: Array  # how many classes take part


def _augmented(pixels: Array, draws: Array) -> tuple[Array, Array]:
    """Each image moved a little and perhaps mirrored, by its three uniform draws."""
    moves = (draws[:, :2] * (2 * _JITTER + 1)).astype(jnp.int32) - _JITTER
    pixels, mirrored = jax.vmap(displace, (0, 0, None))(pixels, moves, _JITTER), draws[:, 2] < 0.5
    return jnp.where(mirrored[:, None, None, None], pixels[:, :, ::-1], pixels), mirrored


def _averaged(weights: Weights, replay: Replay) -> Weights:
    horizons = (jnp.minimum(weights.horizon, _SHORT_HORIZON), weights.horizon)
    short, long = (
        optax.incremental_update(weights.variables, average, 1 / horizon)
        for average, horizon in zip(weights.averages, horizons, strict=True)
    )
    horizon = jnp.minimum(weights.horizon + _HORIZON_GROWTH * replay.average, _LONGEST_HORIZON)
    return weights._replace(averages=(short, long), horizon=horizon)


def rehearse(
    network: nn.Module,
    training: Training,
    replay: Replay,
    state: ReplayState,
    steps: Array,
    with_newest: bool,
) -> ReplayState:
    """Some training steps on batches from the memory, which must not be empty unless none."""

    def one_step(_: Array, weights: Weights) -> Weights:
        key, draw = jax.random.split(jax.random.wrap_key_data(weights.key))
        draws = jax.random.uniform(draw, (replay.batch, 4), jnp.float32)
        ages = draws[:, 0] ** _RECENCY  # old images have had many turns already
        pixels, labels = recall(state.memory, ages.at[0].set(0) if with_newest else ages)
        batch = _augmented(pixels, draws[:, 1:]) if replay.augment else (pixels, labels < 0)

        def objective(params: Any) -> tuple[Array, Any]:
            variables = weights.variables | {"params": params}
            logits, measured = network.apply(variables, *batch, mutable=[STATISTICS])
            known = jnp.arange(logits.shape[1]) < state.classes
            target = (1 - _LABEL_SMOOTHING) * jax.nn.one_hot(labels, len(known), dtype=logits.dtype)
            target += jnp.where(known, _LABEL_SMOOTHING / state.classes, 0).astype(logits.dtype)
            return -(target * log_probs(logits, state.classes)).sum(axis=1).mean(), measured

        params = weights.variables["params"]
        grads, measured = jax.grad(objective, has_aux=True)(params)
        optimizer = training.optimizer_at(state.learning_rate)
        updates, opt_state = optimizer.update(grads, weights.opt_state, params)
        variables = measured | {"params": optax.apply_updates(params, updates)}
        trained = weights._replace(
            variables=variables, opt_state=opt_state, key=jax.random.key_data(key)
        )
        return _averaged(trained, replay)

    return state._replace(weights=jax.lax.fori_loop(0, steps, one_step, state.weights))


def replaying(network: nn.Module, num_classes: int, training: Training, replay: Replay) -> Learner:
    """A learner for a network that maps images, and whether each is mirrored, to their logits."""
    require(num_classes >= 2, f"num_classes must be at least 2, got {num_classes}")
    height, width, channels = training.image_shape
    shape = (height, width, channels)

    def init(key: Array) -> ReplayState:
        variables = network.init(key, jnp.zeros((1, *shape), jnp.float32), jnp.zeros(1, bool))
        rate = jnp.float32(training.learning_rate)
        opt_state = training.optimizer_at(rate).init(variables["params"])
        averages = jax.tree.map(jnp.copy, (variables, variables))  # apart, so they can be donated
        key = jax.random.key_data(jax.random.fold_in(key, 1))
        weights = Weights(variables, opt_state, averages, jnp.float32(1), key)
        classes = jnp.int32(0 if training.open_classes else num_classes)
        alpha = jnp.full(2, 0.5, jnp.float32)
        return ReplayState(weights, empty_memory(replay.memory, shape), alpha, rate, classes)

    def prepare(state: ReplayState, image: Image) -> View:
        return as_view(image, shape)

    def logits_of(state: ReplayState, view: View) -> Array:
        """`[2, classes]`: each average's mean over the image and its mirror image."""
        sides = jnp.stack([view.pixels, view.pixels[:, ::-1]][: 1 + replay.augment])
        mirrored = jnp.arange(len(sides)) == 1
        each: Any = [network.apply(v, sides, mirrored) for v in state.weights.averages]
        return jnp.stack(each).mean(axis=1)

    def predict(state: ReplayState, image: Image) -> Array:
        view = prepare(state, image)
        return vote(state.alpha, state.classes, logits_of(state, view), view.valid)

    def step(state: ReplayState, image: Image, label: Label) -> tuple[ReplayState, Info]:
        view, index = prepare(state, image), as_label(label, num_classes)
        logits, labelled = logits_of(state, view), (index >= 0) & view.valid
        classes = jnp.where(labelled, jnp.maximum(state.classes, index + 1), state.classes)
        losses = jnp.where(labelled, -log_probs(logits, classes)[:, jnp.maximum(index, 0)], jnp.nan)
        probs = vote(state.alpha, state.classes, logits, view.valid)
        info = Info(probs, losses, -jax.nn.logsumexp(-losses, b=state.alpha))
        alpha = hedge_update(state.alpha, losses, training.beta, training.smoothing)
        state = state._replace(
            memory=remember(state.memory, view.pixels, index, labelled),
            alpha=jnp.where(labelled, alpha, state.alpha),
            classes=classes,
        )
        return rehearse(network, training, replay, state, labelled.astype(jnp.int32), True), info

    def overlap_step(
        state: ReplayState, old_image: Image, new_image: Image, label: Label
    ) -> tuple[ReplayState, Info]:
        prepare(state, new_image)  # only to refuse a bad one
        return step(state, old_image, label)

    def switch(state: ReplayState) -> ReplayState:
        rate = jnp.full_like(state.learning_rate, training.learning_rate_after)
        return state._replace(learning_rate=rate)

    return Learner(init, predict, step, overlap_step, switch, prepare, num_classes, shape)
