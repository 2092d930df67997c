"""Evaluate any learner with labels that arrive late."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from felis_jax.core.checks import UNLABELLED
from felis_jax.core.errors import require
from felis_jax.core.inputs import Image, Label, View, as_label
from felis_jax.core.learner import Info, Learner, State
from felis_jax.parts.wrapping import with_model_alpha, wrap

__all__ = ["DelayedState", "delayed"]


@with_model_alpha
class DelayedState(NamedTuple):
    """A model, and a ring of the rounds whose labels it has not been shown."""

    model: State
    views: View  # [delay, ...]
    labels: Array  # [delay]
    oldest: Array


def delayed(base: Learner, delay: int) -> Learner:
    """`base`, learning round t's label only after it has predicted round t + `delay`.

    `info.probs` and `info.loss` are about the present round, `info.head_losses` about the round
    that was learned. Overlap pairs need no label, and are used at once.
    """
    require(delay >= 0, f"delay cannot be negative, got {delay}")
    if delay == 0:
        return base

    def init(key: Array) -> DelayedState:
        model = base.init(key)
        view = base.prepare(model, jnp.zeros(base.image_shape, jnp.uint8))
        empty = jax.tree.map(lambda x: jnp.zeros((delay, *x.shape), x.dtype), view)  # not valid
        return DelayedState(model, empty, jnp.full(delay, UNLABELLED, jnp.int32), jnp.int32(0))

    def exchange(
        state: DelayedState, view: View, label: Label, probs: Array
    ) -> tuple[DelayedState, Info]:
        """Learn the oldest waiting round, and put this one in its place."""
        model, views, labels, oldest = state
        index = as_label(label, base.num_classes)
        model, info = base.step(model, jax.tree.map(lambda x: x[oldest], views), labels[oldest])
        views = jax.tree.map(lambda ring, x: ring.at[oldest].set(x), views, view)
        state = DelayedState(model, views, labels.at[oldest].set(index), (oldest + 1) % delay)
        likelihood = jnp.maximum(probs[jnp.maximum(index, 0)], jnp.finfo(probs.dtype).tiny)
        return state, Info(
            probs, info.head_losses, jnp.where(index >= 0, -jnp.log(likelihood), jnp.nan)
        )

    def step(state: DelayedState, image: Image, label: Label) -> tuple[DelayedState, Info]:
        view = base.prepare(state.model, image)
        return exchange(state, view, label, base.predict(state.model, view))

    def overlap_step(
        state: DelayedState, old_image: Image, new_image: Image, label: Label
    ) -> tuple[DelayedState, Info]:
        view = base.prepare(state.model, old_image)
        model, info = base.overlap_step(state.model, view, new_image, None)
        return exchange(state._replace(model=model), view, label, info.probs)

    return wrap(base, init)._replace(step=step, overlap_step=overlap_step)
