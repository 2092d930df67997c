"""What FELIS+ adds to the contract: its memory, and what a switch carries across."""

from types import SimpleNamespace

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import felis_jax as fj
from felis_jax.core.inputs import from_bytes, to_bytes
from felis_jax.methods.registry import METHODS
from felis_jax.parts.memory import empty_memory, recall, remember, rewrite

SHAPE = (16, 16, 3)


def inverted(images):
    return 255 - np.roll(images, 1, axis=-1)


@pytest.fixture(scope="module")
def plus(shapes):
    """A narrow learner after 300 rounds, with no rehearsal to hide what the map does."""
    learner = fj.felis_plus(6, width=4, memory=320, rehearsal=0, image_shape=SHAPE)
    step, overlap_step = jax.jit(learner.step), jax.jit(learner.overlap_step)
    predict, switch = jax.jit(jax.vmap(learner.predict, (None, 0))), jax.jit(learner.switch)

    def train(images, labels):
        state = jax.jit(learner.init)(jax.random.key(0))
        for image, label in zip(images, labels, strict=True):
            state, _ = step(state, image, label)
        return state

    def switched(state, old, new):
        for pair in zip(old, new, strict=True):
            state, _ = overlap_step(state, *pair, np.int32(fj.UNLABELLED))
        return switch(state)

    state, old = train(shapes.images[:300], shapes.labels[:300]), shapes.images[:20]
    after = switched(state, old, inverted(old))
    return SimpleNamespace(**locals())


def test_the_memory_keeps_the_latest_images_exactly():
    images = np.random.default_rng(0).integers(0, 256, (30, 2, 2, 1), np.uint8)
    memory, kept, add = empty_memory(18, (2, 2, 1)), [], jax.jit(remember)
    for t, image in enumerate(images):
        memory = add(memory, from_bytes(image), t, t % 4 > 0)
        kept = ([t] * (t % 4 > 0) + kept)[:18]
        assert memory.size == len(kept)
    pixels, labels = recall(memory, jnp.append((jnp.arange(18) + 0.5) / 18, 1.0))
    assert labels.tolist() == [*kept, kept[-1]]
    np.testing.assert_array_equal(to_bytes(pixels), images[labels])
    for wanted, expected in [(True, 255 - memory.images), (False, memory.images)]:
        changed = rewrite(memory, lambda x, _: -x, jax.random.key(0), wanted)
        np.testing.assert_array_equal(changed.images, expected)


def test_a_switch_carries_the_model_and_the_memory(plus, shapes):
    images, labels = shapes.images[300:], shapes.labels[300:]
    before, unmapped = (plus.predict(plus.state, x) for x in (images, inverted(images)))
    assert (before.argmax(1) == labels).mean() > 0.5  # chance is 1/6
    np.testing.assert_allclose(plus.predict(plus.after, inverted(images)), before, atol=0.02)
    assert np.abs(unmapped - before).max() > 0.2
    stored = np.asarray(plus.after.model.memory.images[:300], int)
    assert np.abs(stored - inverted(shapes.images[:300])).max() <= 2


def test_training_carries_on_from_the_converted_network(plus, shapes):
    image, label = shapes.images[300], shapes.labels[300]
    old, new = plus.step(plus.state, image, label), plus.step(plus.after, inverted(image), label)
    spreads = [
        s.model.weights.variables["statistics"]["stem_norm"]["variance"] for s, _ in (old, new)
    ]
    np.testing.assert_allclose(*spreads, rtol=0.05)


@pytest.mark.parametrize("pairs", [0, 20], ids=["no pairs", "unrelated pairs"])
def test_without_sound_pairs_a_switch_changes_nothing(plus, shapes, pairs):
    state = plus.switched(plus.state, shapes.images[:pairs], shapes.images[pairs : 2 * pairs])
    chex.assert_trees_all_equal(state, plus.state)


def test_a_view_prepared_before_the_switch_is_converted(plus, shapes):
    image = shapes.images[300]
    view = plus.learner.prepare(plus.state, image)
    late = jax.jit(plus.learner.prepare)(plus.after, view)
    assert np.abs(np.asarray(to_bytes(late.pixels), int) - inverted(image)).max() <= 2


def test_classes_that_mirror_each_other_are_learned(plus):
    labels = np.random.default_rng(0).integers(0, 2, 160, np.int32)
    images = np.random.default_rng(1).integers(0, 60, (160, *SHAPE), np.uint8)
    images[:, 4:12, 2:6] = 255
    images[labels == 1] = images[labels == 1, :, ::-1]
    state = plus.train(images[:60], labels[:60])
    assert (plus.predict(state, images[60:]).argmax(1) == labels[60:]).mean() > 0.95


def test_nogd_with_replay_learns(shapes, three_blocks):
    learner = METHODS["nogd-replay"].factory(6, width=2, memory=12, image_shape=SHAPE)
    trace = fj.run(learner, [(shapes.images[t % 6], t % 6) for t in range(100)]).trace
    assert trace.accuracy(70)[0] > 0.8


@pytest.mark.parametrize("name", ["memory", "batch", "width", "rehearsal"])
def test_bad_settings(name):
    with pytest.raises(fj.InputError, match=name):
        fj.felis_plus(10, **{name: -1})
