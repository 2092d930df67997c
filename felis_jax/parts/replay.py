"""Learning from a memory: each round trains on a batch, and averaged weights predict."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from felis_jax.core.errors import require
from felis_jax.core.hedge import log_probs
from felis_jax.core.inputs import View
from felis_jax.core.learner import Learner, State
from felis_jax.core.trees import next_keys, own_key
from felis_jax.maps.convolutional import displace
from felis_jax.parts.memory import Memory, empty_memory, recall, remember
from felis_jax.parts.network import Variables
from felis_jax.parts.shell import Heads, shell, starting_fields
from felis_jax.parts.training import Training

__all__ = [
    "Batched",
    "Recall",
    "Replay",
    "ReplayState",
    "Weights",
    "batch_for",
    "rehearse",
    "replay_heads",
    "replaying",
]

_JITTER = 2  # pixels
_LABEL_SMOOTHING = 0.1
_RECENCY = 1.5
_SHORT_HORIZON, _LONGEST_HORIZON, _HORIZON_GROWTH = 20.0, 2000.0, 0.1  # in steps

Recall = Callable[[Array, Array], tuple[Array, Array]]
"""(ages from 0 for the newest image to 1 for the oldest, a key) -> pixels and labels."""


@dataclass(frozen=True)
class Replay:
    """What is done with past images."""

    batch: int
    memory: int = 50_000
    augment: bool = True
    average: bool = True
    mirror: bool = True  # whether augmenting also mirrors

    def __post_init__(self) -> None:
        require(self.memory >= 1, f"memory must hold at least one image, got {self.memory}")
        require(self.batch >= 2, f"batch must be at least 2, got {self.batch}")


def batch_for(width: int) -> int:
    """The default batch: a wider network has more to gain from further passes over its memory."""
    return max(8, width // 4)


class Batched(NamedTuple):
    """A network on `[N, H, W, C]` images, of which it is told whether each is mirrored."""

    init: Callable[[Array], tuple[Variables, int]]  # also gives the number of heads
    predict: Callable[[Variables, Array, Array, Array], Array]  # last a key; [N, heads, classes]
    # The same logits in training, a loss that needs no label, and the variables but `params`.
    train: Callable[[Variables, Array, Array, Array], tuple[Array, Array | float, Variables]]


class Weights(NamedTuple):
    """All that a training step changes."""

    variables: Any  # the network's
    opt_state: optax.OptState
    averages: tuple[Any, Any]  # of `variables`, over a short and a long horizon
    horizon: Array  # the long one, in steps
    key: Array  # raw key data


class ReplayState(NamedTuple):
    """A network, its memory, and the hedge weights of each head of its two averages."""

    weights: Weights
    memory: Memory
    alpha: Array  # [2 * heads]
    learning_rate: Array
    classes: Array  # how many classes take part


def _augmented(pixels: Array, draws: Array, replay: Replay) -> tuple[Array, Array]:
    """Each image moved a little and perhaps mirrored, by its three uniform draws."""
    if not replay.augment:
        return pixels, jnp.zeros(len(pixels), bool)
    moves = (draws[:, :2] * (2 * _JITTER + 1)).astype(jnp.int32) - _JITTER
    pixels = jax.vmap(displace, (0, 0, None))(pixels, moves, _JITTER)
    mirrored = (draws[:, 2] < 0.5) & replay.mirror
    return jnp.where(mirrored[:, None, None, None], pixels[:, :, ::-1], pixels), mirrored


def _batch_loss(logits: Array, labels: Array, state: State) -> Array:
    """Eq. 3 over a batch, with smoothed labels. A head weighs what its two averages do."""
    known = jnp.arange(logits.shape[-1]) < state.classes
    target = (1 - _LABEL_SMOOTHING) * jax.nn.one_hot(labels, len(known), dtype=logits.dtype)
    target += jnp.where(known, _LABEL_SMOOTHING / state.classes, 0).astype(logits.dtype)
    losses = -(target[:, None] * log_probs(logits, state.classes)).sum(axis=2).mean(axis=0)
    shares = state.alpha.reshape(2, -1).sum(axis=0)
    return (shares / shares.sum() * losses).sum()


def _averaged(weights: Weights, replay: Replay) -> Weights:
    horizons = (jnp.minimum(weights.horizon, _SHORT_HORIZON), weights.horizon)
    short, long = (
        optax.incremental_update(weights.variables, average, 1 / horizon)
        for average, horizon in zip(weights.averages, horizons, strict=True)
    )
    horizon = jnp.minimum(weights.horizon + _HORIZON_GROWTH * replay.average, _LONGEST_HORIZON)
    return weights._replace(averages=(short, long), horizon=horizon)


def rehearse(
    network: Batched,
    training: Training,
    replay: Replay,
    state: State,
    recalled: Recall,
    steps: Array,
    with_newest: bool,
    evenly: Array | bool = False,
) -> State:
    """Some training steps on `recalled` batches. The state has the fields of a `ReplayState`.

    Recent images are drawn more often, unless `evenly`.
    """

    def one_step(_: Array, weights: Weights) -> Weights:
        key, draw = next_keys(weights.key)
        draws = jax.random.uniform(draw, (replay.batch, 4), jnp.float32)
        ages = draws[:, 0] ** _RECENCY  # old images have had many turns already
        ages = jnp.where(evenly, draws[:, 0], ages)
        ages = ages.at[0].set(0) if with_newest else ages
        pixels, labels = recalled(ages, jax.random.fold_in(draw, 2))
        batch = _augmented(pixels, draws[:, 1:], replay)

        def objective(params: Any) -> tuple[Array, Any]:
            variables = weights.variables | {"params": params}
            logits, penalty, measured = network.train(
                variables, *batch, jax.random.fold_in(draw, 1)
            )
            return _batch_loss(logits, labels, state) + penalty, measured

        params = weights.variables["params"]
        grads, measured = jax.grad(objective, has_aux=True)(params)
        optimizer = training.optimizer_at(state.learning_rate)
        updates, opt_state = optimizer.update(grads, weights.opt_state, params)
        variables = measured | {"params": optax.apply_updates(params, updates)}
        trained = weights._replace(variables=variables, opt_state=opt_state, key=key)
        return _averaged(trained, replay)

    return state._replace(weights=jax.lax.fori_loop(0, steps, one_step, state.weights))


def replay_heads(network: Batched, num_classes: int, training: Training, replay: Replay) -> Heads:
    """A model that trains on each labelled image together with some from its memory."""

    def init(key: Array) -> ReplayState:
        variables, heads = network.init(key)
        fields = starting_fields(2 * heads, num_classes, training)
        opt_state = training.optimizer_at(fields["learning_rate"]).init(variables["params"])
        averages = jax.tree.map(jnp.copy, (variables, variables))  # apart, so they can be donated
        weights = Weights(variables, opt_state, averages, jnp.float32(1), own_key(key))
        return ReplayState(weights, empty_memory(replay.memory, training.shape), **fields)

    def logits(state: State, view: View) -> Array:
        """Each average's heads, as means over the image and its mirror image."""
        sides = [view.pixels]
        if replay.augment and replay.mirror:
            sides.append(view.pixels[:, ::-1])
        images, mirrored = jnp.stack(sides), jnp.arange(len(sides)) == 1
        key = jax.random.wrap_key_data(state.weights.key)
        each = [network.predict(v, images, mirrored, key) for v in state.weights.averages]
        return jnp.concatenate(each, axis=1).mean(axis=0)

    def train(state: ReplayState, views: list[View], label: Array) -> tuple[ReplayState, Array]:
        before, labelled = logits(state, views[0]), label >= 0
        memory = remember(state.memory, views[0].pixels, label, labelled)

        def recalled(ages: Array, key: Array) -> tuple[Array, Array]:
            return recall(memory, ages)

        state, steps = state._replace(memory=memory), labelled.astype(jnp.int32)
        return rehearse(network, training, replay, state, recalled, steps, True), before

    return Heads(init, logits, train)


def replaying(network: Batched, num_classes: int, training: Training, replay: Replay) -> Learner:
    """The learner of `replay_heads`."""
    return shell(replay_heads(network, num_classes, training, replay), num_classes, training)
