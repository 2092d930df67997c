"""Hedge backpropagation (Eqs. 2 to 6) for any network with one or more heads."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias, TypedDict

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

from felis_jax.core.errors import require
from felis_jax.core.hedge import hedge_update
from felis_jax.core.inputs import Image, Label, View, as_label, as_view
from felis_jax.core.learner import Info, Learner

__all__ = ["HedgeState", "Options", "Training", "hedged", "log_probs", "vote"]

Optimizer: TypeAlias = (
    optax.GradientTransformation | Callable[[Array], optax.GradientTransformation]
)
Forward = Callable[[Any, Array, Array | None], tuple[Array, Array | float]]
"""(params, pixels, the other camera's pixels or None) -> (logits, a loss that needs no label)."""

_UNSEEN_LOGIT = -1e4


class Options(TypedDict, total=False):
    """The keywords that every factory takes; `Training` has their defaults."""

    image_shape: tuple[int, int, int]
    learning_rate: float
    learning_rate_after: float
    optimizer: Optimizer
    beta: float
    smoothing: float
    open_classes: bool


@dataclass(frozen=True)
class Training:
    """How a network learns, with the paper's values as defaults."""

    image_shape: tuple[int, int, int] = (32, 32, 3)
    learning_rate: float = 0.01
    learning_rate_after: float = 0.003  # from the first switch on
    optimizer: Optimizer = optax.sgd  # a function of the learning rate, or a finished optimizer
    beta: float = 0.99
    smoothing: float = 0.08
    open_classes: bool = False  # a class takes no part until its label, or a higher one, is seen

    def __post_init__(self) -> None:
        shape = self.image_shape
        require(
            len(shape) == 3 and shape[2] in (1, 3) and min(shape) > 0,
            f"image_shape must be (H, W, 1) or (H, W, 3), got {shape}",
        )
        require(0 < self.beta <= 1, f"beta must be in (0, 1], got {self.beta}")
        require(0 < self.smoothing <= 1, f"smoothing must be in (0, 1], got {self.smoothing}")
        rate = min(self.learning_rate, self.learning_rate_after)
        require(rate >= 0, f"a learning rate cannot be negative, got {rate}")

    def head_gain(self, num_classes: int) -> float:
        """How much larger a head's input is than for ten classes; more classes dilute a step.

        With open classes it is 1, so that making room for more changes nothing learned.
        """
        return 1.0 if self.open_classes else (max(num_classes, 10) / 10) ** 0.25

    def optimizer_at(self, rate: Array) -> optax.GradientTransformation:
        """The optimizer for a period with this learning rate."""
        return self.optimizer(rate) if callable(self.optimizer) else self.optimizer


class HedgeState(NamedTuple):
    """A network, its optimizer and the weights of its heads."""

    params: Any
    opt_state: optax.OptState
    alpha: Array  # [heads]
    learning_rate: Array
    classes: Array  # how many classes take part


def log_probs(logits: Array, classes: Array) -> Array:
    """The log-softmax over the first `classes` classes."""
    known = jnp.arange(logits.shape[-1]) < jnp.maximum(classes, 1)
    return jax.nn.log_softmax(jnp.where(known, logits, _UNSEEN_LOGIT))


def vote(alpha: Array, classes: Array, logits: Array, valid: Array) -> Array:
    """Eq. 2: the α-weighted mean of the heads' softmax outputs."""
    votes = alpha[:, None] * jnp.exp(log_probs(logits, classes))
    return jnp.where(valid, votes.sum(axis=0), jnp.nan)


def _learn(
    forward: Forward, training: Training, state: HedgeState, views: list[View], label: Array
) -> tuple[HedgeState, Info]:
    """One round on `views[0]`; in the overlap, `views[1]` is the new camera's."""
    view, paired = views[0], views[1].pixels if len(views) > 1 else None
    labelled = (label >= 0) & view.valid
    classes = jnp.where(labelled, jnp.maximum(state.classes, label + 1), state.classes)

    def objective(params: Any) -> tuple[Array, tuple[Array, Array]]:
        logits, penalty = forward(params, view.pixels, paired)
        target = labelled & (jnp.arange(logits.shape[-1]) == label)
        losses = -jnp.where(target, log_probs(logits, classes), 0.0).sum(axis=-1)
        penalty = jnp.where(view.valid & views[-1].valid, penalty, 0.0)
        return (state.alpha * losses).sum() + penalty, (logits, losses)  # Eqs. 3 and 9

    grads, (logits, losses) = jax.grad(objective, has_aux=True)(state.params)
    optimizer = training.optimizer_at(state.learning_rate)
    updates, opt_state = optimizer.update(grads, state.opt_state, state.params)
    alpha = hedge_update(state.alpha, losses, training.beta, training.smoothing)
    losses = jnp.where(labelled, losses, jnp.nan)
    info = Info(
        vote(state.alpha, state.classes, logits, view.valid),
        losses,
        -jax.nn.logsumexp(-losses, b=state.alpha),
    )
    return state._replace(
        params=optax.apply_updates(state.params, updates),
        opt_state=opt_state,
        alpha=jnp.where(labelled, alpha, state.alpha),
        classes=classes,
    ), info


def hedged(
    network: nn.Module, num_classes: int, training: Training, forward: Forward | None = None
) -> Learner:
    """A learner for a network that maps pixels to `[heads, classes]` logits.

    `forward` replaces the network's plain call where there is a second loss.
    """
    require(num_classes >= 2, f"num_classes must be at least 2, got {num_classes}")
    height, width, channels = training.image_shape
    shape = (height, width, channels)

    def classify(params: Any, pixels: Array, paired: Array | None) -> tuple[Any, float]:
        return network.apply({"params": params}, pixels), 0.0

    def init(key: Array) -> HedgeState:
        logits, variables = network.init_with_output(key, jnp.zeros(shape, jnp.float32))
        params, rate = variables["params"], jnp.float32(training.learning_rate)
        alpha = jnp.full(len(logits), 1 / len(logits), jnp.float32)
        classes = jnp.int32(0 if training.open_classes else num_classes)
        return HedgeState(params, training.optimizer_at(rate).init(params), alpha, rate, classes)

    def prepare(state: HedgeState, image: Image) -> View:
        return as_view(image, shape)

    def predict(state: HedgeState, image: Image) -> Array:
        view = prepare(state, image)
        return vote(
            state.alpha, state.classes, classify(state.params, view.pixels, None)[0], view.valid
        )

    def learn(state: HedgeState, images: list[Image], label: Label) -> tuple[HedgeState, Info]:
        views = [prepare(state, image) for image in images]
        return _learn(forward or classify, training, state, views, as_label(label, num_classes))

    def step(state: HedgeState, image: Image, label: Label) -> tuple[HedgeState, Info]:
        return learn(state, [image], label)

    def overlap_step(
        state: HedgeState, old_image: Image, new_image: Image, label: Label
    ) -> tuple[HedgeState, Info]:
        return learn(state, [old_image, new_image], label)

    def switch(state: HedgeState) -> HedgeState:
        rate = jnp.full_like(state.learning_rate, training.learning_rate_after)
        return state._replace(learning_rate=rate)

    return Learner(init, predict, step, overlap_step, switch, prepare, num_classes, shape)
