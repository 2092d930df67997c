"""FELIS on a frozen pretrained network, which is not in the paper: two heads in closed form.

A kernel head sees every depth, and rests on a bounded set of examples. A linear head sees the
last depth, and remembers every example. All cameras share both.
"""

from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from felis_jax.core.checks import UNLABELLED
from felis_jax.core.errors import require
from felis_jax.core.inputs import Image, Label, View, as_label
from felis_jax.core.learner import Cameras, Info, Learner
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
from felis_jax.parts.features import FeatureFunction, Features, backbone_for
from felis_jax.parts.stacking import FIRST_SHARPNESS, fit_alpha, fit_sharpness, log_softmax_among

__all__ = ["DEFAULT_BACKBONE", "PretrainedState", "felis_pretrained"]

DEFAULT_BACKBONE = "facebook/dinov2-small"
_MOST_SLOTS, _LONGEST_SIDE = 8192, 1036
_KERNEL_RIDGE, _LINEAR_RIDGE = 0.01, 0.05
_FALSE_ALARMS = 0.035  # the share of familiar images that are called unfamiliar


class PretrainedState(NamedTuple):
    """All that was learned, which cameras share, and the number of the camera in use."""

    examples: Examples
    kernel: kernel_head.KernelHead
    linear: linear_head.LinearHead
    counts: Array  # [classes], the examples of each
    alpha: Array  # [2], the weights of the kernel head and the linear head
    sharpness: Array  # the factor that turns scores into calibrated logits
    camera: Array


def _known(state: PretrainedState, open_classes: bool) -> Array:
    """The classes that take part. Before any label, it is the first."""
    first = jnp.arange(len(state.counts)) == state.counts.argmax()
    return (state.counts > 0) | first | (not open_classes)


def _unfamiliar(state: PretrainedState, features: Features) -> Array:
    """Whether hardly any example, recent or not, is as far from the others as this image is."""
    examples, held = state.examples, state.linear.leverages
    further = held / (1 - held) >= linear_head.leverage(state.linear, features.last)
    lately = (further & examples.recent).sum() + 1 <= _FALSE_ALARMS * examples.recent.sum()
    return lately & ((further & examples.used).sum() + 1 <= _FALSE_ALARMS * examples.seen)


def _report(state: PretrainedState, view: View, alike: Array, label: Array, known: Array) -> Info:
    scores = jnp.stack([alike @ state.kernel.weights, view.derived.last @ state.linear.weights])
    logits = state.sharpness * jnp.vstack([state.alpha @ scores, scores])
    logs, index = jnp.where(view.valid, log_softmax_among(logits, known), jnp.nan), label.clip(0)
    # A class that is new in this round had probability 0, so its prediction has no loss.
    losses = jnp.where((label >= 0) & known[index], -logs[:, index], jnp.nan)
    return Info(jnp.exp(logs[0]), losses[1:], losses[0], _unfamiliar(state, view.derived))


def _target(state: PretrainedState, label: Array) -> Array:
    return jax.nn.one_hot(label, len(state.counts), dtype=jnp.float32)


def _restack(state: PretrainedState) -> PretrainedState:
    """Fit `alpha` and `sharpness` to the examples held."""
    targets, used = _target(state, state.examples.labels), state.examples.used
    kernel = kernel_head.left_out(state.kernel, targets)
    linear = linear_head.left_out(state.linear, targets)
    alpha = fit_alpha(kernel, linear, targets, used)
    scores = alpha[0] * kernel + alpha[1] * linear
    sharpness = fit_sharpness(scores, targets, used, state.counts > 0, state.sharpness)
    return state._replace(alpha=alpha, sharpness=sharpness)


def _add(state: PretrainedState, features: Features, alike: Array, label: Array) -> PretrainedState:
    slot, target = free_slot(state.examples, state.kernel.redundancy), _target(state, label)
    examples = hold(state.examples, slot, features, label, state.camera)
    return state._replace(
        examples=examples,
        kernel=kernel_head.replace(state.kernel, slot, alike, target, _KERNEL_RIDGE),
        linear=linear_head.add(state.linear, examples.features.last, slot, features.last, target),
        counts=state.counts.at[label].add(1),
    )


def _remove(state: PretrainedState, features: Features, label: Array) -> PretrainedState:
    slot, held = find(state.examples, features, label, state.camera)
    examples, kernel = jax.lax.cond(
        held,
        lambda: (drop(state.examples, slot), kernel_head.remove(state.kernel, slot)),
        lambda: (state.examples, state.kernel),
    )
    watched, target = examples.features.last, _target(state, label)
    linear = linear_head.remove(state.linear, watched, features.last, target)
    counts = state.counts.at[label].add(-1)
    return state._replace(examples=examples, kernel=kernel, linear=linear, counts=counts)


def _correct(
    state: PretrainedState, features: Features, wrong: Array, right: Array
) -> PretrainedState:
    examples, change = state.examples, _target(state, right) - _target(state, wrong)
    slot, held = find(examples, features, wrong, state.camera)
    labels = jnp.where(held, examples.labels.at[slot].set(right), examples.labels)
    return state._replace(
        examples=examples._replace(labels=labels),
        kernel=kernel_head.retarget(state.kernel, slot, held * change),
        linear=linear_head.retarget(state.linear, examples.features.last, features.last, change),
        counts=state.counts.at[wrong].add(-1).at[right].add(1),
    )


def felis_pretrained(
    num_classes: int,
    backbone: str | Path | FeatureFunction = DEFAULT_BACKBONE,
    *,
    image_shape: tuple[int, int, int] = (112, 112, 3),
    slots: int = 1024,
    open_classes: bool = False,
) -> Learner:
    """`backbone` is a DINOv2's name on the Hugging Face hub, its folder, or a feature function.

    The kernel head holds the features of at most `slots` examples.
    """
    require(num_classes >= 2, f"num_classes must be at least 2, got {num_classes}")
    require(8 <= slots <= _MOST_SLOTS, f"slots must be in 8..{_MOST_SLOTS:,}, got {slots}")
    require(
        len(image_shape) == 3 and image_shape[2] in (1, 3) and min(image_shape) > 0,
        f"image_shape must be (H, W, 1) or (H, W, 3), got {image_shape}",
    )
    require(
        max(image_shape) <= _LONGEST_SIDE,
        f"image_shape's sides must be at most {_LONGEST_SIDE:,}, got {image_shape}",
    )
    shape = (image_shape[0], image_shape[1], image_shape[2])
    frozen, sizes = backbone_for(backbone, shape)

    def init(key: Array) -> PretrainedState:
        return PretrainedState(
            no_examples(slots, sizes),
            kernel_head.empty(slots, num_classes),
            linear_head.empty(sizes[-1], num_classes, slots, _LINEAR_RIDGE),
            jnp.zeros(num_classes, jnp.int32),
            jnp.array([1, 0], jnp.float32),
            jnp.float32(FIRST_SHARPNESS),
            jnp.int32(0),
        )

    def prepare(state: PretrainedState, image: Image) -> View:
        return frozen.prepare(frozen.weights, image)

    def step(state: PretrainedState, image: Image, label: Label) -> tuple[PretrainedState, Info]:
        view, index = prepare(state, image), as_label(label, num_classes)
        with jax.default_matmul_precision("highest"):  # a GPU's default would ruin the inverses
            alike = similarities(state.examples, view.derived, state.camera)
            info = _report(state, view, alike, index, _known(state, open_classes))
            return jax.lax.cond(
                view.valid & (index >= 0),
                lambda state: _restack(_add(state, view.derived, alike, index)),
                lambda state: state,
                state,
            ), info

    def assess(state: PretrainedState, image: Image) -> tuple[Array, Array]:
        view = prepare(state, image)
        with jax.default_matmul_precision("highest"):
            alike = similarities(state.examples, view.derived, state.camera)
            info = _report(state, view, alike, jnp.int32(-1), _known(state, open_classes))
        return info.probs, _unfamiliar(state, view.derived)

    def switch(state: PretrainedState) -> PretrainedState:
        return state._replace(camera=state.camera + 1)

    def overlap_step(
        state: PretrainedState, old_image: Image, new_image: Image, label: Label
    ) -> tuple[PretrainedState, Info]:
        old, index = prepare(state, old_image), as_label(label, num_classes)
        taught = old.valid & state.counts.any()
        state, info = step(state, old, index)
        guess = jnp.where(taught, info.probs.argmax(), UNLABELLED)
        both, _ = step(switch(state), new_image, jnp.where(index >= 0, index, guess))
        return both._replace(camera=state.camera), info

    def relabel(
        state: PretrainedState, image: Image, wrong: Label, right: Label
    ) -> PretrainedState:
        view = prepare(state, image)
        old, new = as_label(wrong, num_classes), as_label(right, num_classes)
        features = view.derived
        with jax.default_matmul_precision("highest"):
            alike = similarities(state.examples, features, state.camera)
            cases = [
                lambda: state,
                lambda: _add(state, features, alike, new),
                lambda: _remove(state, features, old),
                lambda: _correct(state, features, old, new),
            ]
            return _restack(jax.lax.switch(view.valid * (2 * (old >= 0) + (new >= 0)), cases))

    cameras = Cameras(
        shared=tuple(name for name in PretrainedState._fields if name != "camera"),
        join=lambda state, number: state._replace(camera=jnp.asarray(number, jnp.int32)),
        pair=lambda state, image, other, other_image: state,
        relabel=relabel,
    )
    return Learner(
        init,
        lambda state, image: assess(state, image)[0],
        step,
        overlap_step,
        switch,
        prepare,
        num_classes,
        shape,
        cameras,
        frozen,
        assess,
    )
