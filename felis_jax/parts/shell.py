"""What every network under the hedge has around it: the class mask, the vote and the schedule."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from felis_jax.core.errors import require
from felis_jax.core.hedge import head_losses, hedge_update, vote
from felis_jax.core.inputs import Image, Label, View, as_label, as_view
from felis_jax.core.learner import Info, Learner, State
from felis_jax.parts.training import Training

__all__ = ["Heads", "shell", "starting_fields"]


class Heads(NamedTuple):
    """A model with several heads. Its state has the fields of `starting_fields`."""

    init: Callable[[Array], State]
    logits: Callable[[State, View], Array]  # [heads, classes]
    # (state, this round's views, a label or a negative number) -> the state after training, and
    # the first view's logits from before it. In the overlap the second view is the new camera's.
    train: Callable[[State, list[View], Array], tuple[State, Array]]


def starting_fields(heads: int, num_classes: int, training: Training) -> dict[str, Any]:
    """The part of a state that the shell looks after."""
    return {
        "alpha": jnp.full(heads, 1 / heads, jnp.float32),
        "learning_rate": jnp.asarray(training.learning_rate, jnp.float32),
        "classes": jnp.int32(0 if training.open_classes else num_classes),
    }


def shell(model: Heads, num_classes: int, training: Training) -> Learner:
    """The learner that predicts by the heads' vote (Eq. 2), and weighs them by Eq. 4."""
    require(num_classes >= 2, f"num_classes must be at least 2, got {num_classes}")

    def prepare(state: State, image: Image) -> View:
        return as_view(image, training.shape)

    def predict(state: State, image: Image) -> Array:
        view = prepare(state, image)
        return vote(state.alpha, state.classes, model.logits(state, view), view.valid)

    def learn(state: State, views: list[View], label: Label) -> tuple[State, Info]:
        index = jnp.where(views[0].valid, as_label(label, num_classes), -1)
        classes = jnp.maximum(state.classes, index + 1)
        trained, logits = model.train(state._replace(classes=classes), views, index)
        losses = head_losses(logits, classes, index)
        alpha = hedge_update(state.alpha, losses, training.beta, training.smoothing)
        # A class that is new in this round had probability 0, so its prediction has no loss.
        losses = jnp.where((index >= 0) & (index < state.classes), losses, jnp.nan)
        probs = vote(state.alpha, state.classes, logits, views[0].valid)
        info = Info(probs, losses, -jax.nn.logsumexp(-losses, b=state.alpha))
        return trained._replace(alpha=jnp.where(index >= 0, alpha, state.alpha)), info

    def step(state: State, image: Image, label: Label) -> tuple[State, Info]:
        return learn(state, [prepare(state, image)], label)

    def overlap_step(state: State, old: Image, new: Image, label: Label) -> tuple[State, Info]:
        return learn(state, [prepare(state, old), prepare(state, new)], label)

    def switch(state: State) -> State:
        rate = jnp.full_like(state.learning_rate, training.learning_rate_after)
        return state._replace(learning_rate=rate)

    return Learner(
        model.init, predict, step, overlap_step, switch, prepare, num_classes, training.shape
    )
