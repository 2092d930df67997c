"""A kernel head and a linear head that learn `Features` in closed form, and their joint vote.

The kernel head sees every depth, and rests on a bounded set of examples. The linear head sees the
last depth, and remembers every example. All cameras share both.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from felis_jax.parts import kernel_head, linear_head
from felis_jax.parts.examples import (
    Examples,
    drop,
    find,
    free_slot,
    hold,
    no_examples,
    similarities,
)
from felis_jax.parts.features import Features, no_features
from felis_jax.parts.offset import Frames, estimate_offset, no_frames
from felis_jax.parts.stacking import FIRST_SHARPNESS, fit_alpha, fit_sharpness

__all__ = [
    "ClosedFormState",
    "add",
    "correct",
    "first_state",
    "logits",
    "remove",
    "unfamiliar",
]

_KERNEL_RIDGE, _LINEAR_RIDGE = 0.01, 0.05
_FALSE_ALARMS = 0.035  # the share of familiar images that are called unfamiliar
_LABELS_TO_SETTLE = 5  # a class, after which a camera's own examples replace its offset


class ClosedFormState(NamedTuple):
    """All that was learned from labels, and then the two fields that are one camera's own."""

    examples: Examples
    kernel: kernel_head.KernelHead
    linear: linear_head.LinearHead
    counts: Array  # [classes], the examples of each
    totals: Features  # [classes, ...], the sum of their features
    alpha: Array  # [2], the weights of the kernel head and the linear head
    sharpness: Array  # the factor that turns scores into calibrated logits
    camera: Array
    frames: Frames


def first_state(classes: int, slots: int, sizes: tuple[int, int, int]) -> ClosedFormState:
    """The state before any image."""
    return ClosedFormState(
        no_examples(slots, sizes),
        kernel_head.empty(slots, classes),
        linear_head.empty(sizes[-1], classes, slots, _LINEAR_RIDGE),
        jnp.zeros(classes, jnp.int32),
        no_features(classes, sizes),
        jnp.array([1, 0], jnp.float32),
        jnp.float32(FIRST_SHARPNESS),
        jnp.int32(0),
        no_frames(sizes),
    )


def _aligned(state: ClosedFormState, features: Features) -> Features:
    """Less the camera's offset, as far as what is known was learned from other cameras."""
    used, classes = state.examples.used, jnp.count_nonzero(state.counts)
    own = jnp.count_nonzero(used & (state.examples.cameras == state.camera))
    share = jnp.maximum(1 - own / jnp.minimum(_LABELS_TO_SETTLE * classes, used.sum()).clip(1), 0)

    def moved() -> Features:
        offset = estimate_offset(state.frames, state.linear.weights, state.totals, state.counts)
        return jax.tree.map(lambda x, y: x - share * y, features, offset)

    return jax.lax.cond((share > 0) & (state.frames.seen > 0), moved, lambda: features)


def logits(state: ClosedFormState, features: Features) -> Array:
    """`[3, classes]`: those of the vote, of the kernel head and of the linear head."""
    features = _aligned(state, features)
    alike = similarities(state.examples, features, state.camera)
    scores = jnp.stack([alike @ state.kernel.weights, features.last @ state.linear.weights])
    return state.sharpness * jnp.vstack([state.alpha @ scores, scores])


def unfamiliar(state: ClosedFormState, features: Features) -> Array:
    """Whether hardly any example, recent or not, is as far from the others as this image is."""
    examples, held = state.examples, state.linear.leverages
    further = held / (1 - held) >= linear_head.leverage(state.linear, features.last)
    lately = (further & examples.recent).sum() + 1 <= _FALSE_ALARMS * examples.recent.sum()
    return lately & ((further & examples.used).sum() + 1 <= _FALSE_ALARMS * examples.seen)


def _target(state: ClosedFormState, label: Array) -> Array:
    return jax.nn.one_hot(label, len(state.counts), dtype=jnp.float32)


def _counted(
    state: ClosedFormState, features: Features, label: Array, sign: int
) -> ClosedFormState:
    totals = jax.tree.map(lambda total, x: total.at[label].add(sign * x), state.totals, features)
    return state._replace(counts=state.counts.at[label].add(sign), totals=totals)


def _restacked(state: ClosedFormState) -> ClosedFormState:
    """With `alpha` and `sharpness` fitted to the examples held."""
    targets, used = _target(state, state.examples.labels), state.examples.used
    kernel = kernel_head.left_out(state.kernel, targets)
    linear = linear_head.left_out(state.linear, targets)
    alpha = fit_alpha(kernel, linear, targets, used)
    scores = alpha[0] * kernel + alpha[1] * linear
    sharpness = fit_sharpness(scores, targets, used, state.counts > 0, state.sharpness)
    return state._replace(alpha=alpha, sharpness=sharpness)


def add(state: ClosedFormState, features: Features, label: Array) -> ClosedFormState:
    """Learn an example of the state's camera."""
    slot, target = free_slot(state.examples, state.kernel.redundancy), _target(state, label)
    examples = hold(state.examples, slot, features, label, state.camera)
    alike = similarities(examples, features, state.camera)
    state = state._replace(
        examples=examples,
        kernel=kernel_head.replace(state.kernel, slot, alike, target, _KERNEL_RIDGE),
        linear=linear_head.add(state.linear, examples.features.last, slot, features.last, target),
    )
    return _restacked(_counted(state, features, label, 1))


def remove(state: ClosedFormState, features: Features, label: Array) -> ClosedFormState:
    """Unlearn an example that `add` learned."""
    slot, held = find(state.examples, features, label, state.camera)
    examples, kernel = jax.lax.cond(
        held,
        lambda: (drop(state.examples, slot), kernel_head.remove(state.kernel, slot)),
        lambda: (state.examples, state.kernel),
    )
    watched, target = examples.features.last, _target(state, label)
    linear = linear_head.remove(state.linear, watched, features.last, target)
    state = state._replace(examples=examples, kernel=kernel, linear=linear)
    return _restacked(_counted(state, features, label, -1))


def correct(
    state: ClosedFormState, features: Features, wrong: Array, right: Array
) -> ClosedFormState:
    """As if `add` had been given the `right` label at the time."""
    examples, change = state.examples, _target(state, right) - _target(state, wrong)
    slot, held = find(examples, features, wrong, state.camera)
    labels = jnp.where(held, examples.labels.at[slot].set(right), examples.labels)
    state = state._replace(
        examples=examples._replace(labels=labels),
        kernel=kernel_head.retarget(state.kernel, slot, held * change),
        linear=linear_head.retarget(state.linear, examples.features.last, features.last, change),
    )
    return _restacked(_counted(_counted(state, features, wrong, -1), features, right, 1))
