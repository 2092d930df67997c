"""What FELIS+ adds to the contract: what passes from camera to camera, and what must not."""

from types import SimpleNamespace

import chex
import jax
import numpy as np
import pytest

import felis_jax as fj
from felis_jax.core.inputs import to_bytes
from felis_jax.methods.registry import METHODS
from felis_jax.parts.archive import CAMERAS
from felis_jax.parts.lineage import recall_of, visible

SHAPE, NONE = (16, 16, 3), np.int32(fj.UNLABELLED)
SMALL = {"width": 4, "memory": 640, "image_shape": SHAPE, "open_classes": True}


def inverted(images):
    return 255 - np.roll(images, 1, axis=-1)


@jax.jit
def recall_all(state):
    among = visible(state.lineage, state.memory)
    ages = (np.arange(len(among)) + 0.5) / among.sum()
    pixels, labels = recall_of(state.lineage, state.memory, among)(ages, jax.random.key(0))
    return to_bytes(pixels), labels, among.sum()


def recalled(state):
    """The images and labels that a camera learns from, oldest first."""
    *columns, count = recall_all(state)
    return [np.asarray(column, int)[: int(count)][::-1] for column in columns]


@pytest.fixture(scope="module")
def plus(shapes):
    """A narrow learner after 300 rounds, and after a switch to inverted images."""
    learner = fj.felis_plus(7, **SMALL)
    step, overlap_step, switch = map(jax.jit, (learner.step, learner.overlap_step, learner.switch))
    join, pair, relabel = map(jax.jit, learner.cameras[1:])
    predict = jax.jit(jax.vmap(learner.predict, (None, 0)))
    fresh = jax.jit(learner.init)(jax.random.key(0))
    images, labels = shapes.images, shapes.labels.astype(np.int32)

    def train(images, labels, state=fresh):
        for image, label in zip(images, labels, strict=True):
            state, _ = step(state, image, label)
        return state

    def overlapped(state, old, new, labels=None):
        for t, views in enumerate(zip(old, new, strict=True)):
            state, _ = overlap_step(state, *views, NONE if labels is None else labels[t])
        return state

    def paired(state, new, parent, old):
        for image, parents in zip(new, old, strict=True):
            state = pair(state, image, parent._replace(memory=None), parents)
        return state

    def accuracy(state, camera=lambda x: x):
        return (predict(state, camera(images[300:])).argmax(1) == labels[300:]).mean()

    state = train(images[:300], labels[:300])
    overlap = overlapped(state, images[:20], inverted(images[:20]))
    after = switch(overlap)
    return SimpleNamespace(**locals())


@pytest.fixture(scope="module")
def unrehearsed(plus):
    return jax.jit(fj.felis_plus(7, rehearsal=0, **SMALL).switch)(plus.overlap)


def test_a_switch_carries_the_model(plus, unrehearsed):
    images = plus.images[300:]
    before, unmapped = (plus.predict(plus.state, x) for x in (images, inverted(images)))
    assert plus.accuracy(plus.state) > 0.5  # chance is 1/6
    np.testing.assert_allclose(plus.predict(unrehearsed, inverted(images)), before, atol=0.02)
    assert np.abs(unmapped - before).max() > 0.2


def test_rehearsal_goes_on_learning_from_the_converted_memory(plus, unrehearsed):
    def loss(state):
        probs = plus.predict(state, inverted(plus.images[300:]))
        return -np.log(probs[np.arange(100), plus.labels[300:]]).mean()

    assert plus.after.weights.opt_state[0].count == 300 + 2 * 320 // 8
    assert loss(plus.after) < 0.95 * loss(unrehearsed)


def test_images_are_kept_as_given_and_converted_when_recalled(plus):
    np.testing.assert_array_equal(plus.after.memory.images[:300], plus.images[:300])
    images, labels = recalled(plus.after)
    assert np.abs(images - inverted(plus.images[np.r_[:300, :20]])).max() <= 2
    predicted = plus.predict(plus.state, plus.images[:20]).argmax(1)
    assert labels.tolist() == [*plus.labels[:300], *predicted]


def test_the_first_cameras_images_reach_the_third(plus):
    old, new = inverted(plus.images[:8]), plus.images[:8, ..., ::-1]
    images, _ = recalled(plus.switch(plus.overlapped(plus.after, old, new)))
    assert np.abs(images - plus.images[np.r_[:300, :20, :8], ..., ::-1]).mean() < 1


def test_colour_comes_back_after_a_grey_camera(plus):
    old = plus.images[:64]
    grey = np.broadcast_to(old.mean(axis=3, keepdims=True), old.shape).astype(np.uint8)
    poor = plus.switch(plus.overlapped(plus.state, old[:8], grey[:8]))
    state = plus.switch(plus.overlapped(poor, grey, old))
    gaps = [
        (recalled(s)[0][:300] - plus.images[:300]).reshape(-1, 4, 4, 4, 4, 3) for s in (poor, state)
    ]
    errors = [
        np.abs(gap.mean(axis=(2, 4))).mean() for gap in gaps
    ]  # of means, as the noise differs
    assert errors[1] < errors[0] / 2
    steps = state.weights.opt_state[0].count - poor.weights.opt_state[0].count
    assert steps == 2 * (2 * 372 // 8)


def test_without_pairs_a_switch_changes_nothing(plus):
    chex.assert_trees_all_equal(plus.switch(plus.after), plus.after)


def test_views_that_no_map_explains_are_learned_all_the_same(plus):
    old, new, labels = plus.images[:150], inverted(plus.images[:150, ::-1]), plus.labels
    state = plus.switch(plus.overlapped(plus.state, old, new, labels))
    assert not state.mapped
    np.testing.assert_array_equal(recalled(state)[0][:300], plus.images[:300])
    before, after = (plus.accuracy(s, lambda x: inverted(x[:, ::-1])) for s in (plus.state, state))
    assert after > before + 0.2


def test_camera_numbers_go_round(plus):
    state = plus.fresh
    for t in range(CAMERAS + 3):
        state = plus.switch(
            plus.overlapped(state, plus.images[[t]], plus.images[[t]], [np.int32(0)])
        )
    assert state.lineage.camera == 3
    np.testing.assert_array_equal(recalled(state)[0][::2], plus.images[4 : CAMERAS + 3])


def test_a_label_that_comes_after_the_switch_is_learned_through_the_map(plus):
    late = fj.delayed(plus.learner._replace(init=lambda key: plus.overlap), 2)
    step = jax.jit(late.step)
    state, _ = step(late.init(None), plus.images[300], np.int32(6))
    state = state._replace(model=plus.switch(state.model))
    for image in inverted(plus.images[301:303]):
        state, _ = step(state, image, np.int32(0))
    images, labels = recalled(state.model)
    assert labels[-1] == 6 and len(labels) == 321
    assert np.abs(images[-1] - inverted(plus.images[300])).max() <= 2
    view = plus.learner.prepare(plus.state, plus.images[300])
    np.testing.assert_allclose(
        jax.jit(plus.learner.predict)(plus.after, view),
        plus.predict(plus.after, inverted(plus.images[300:]))[0],
        atol=0.01,
    )


@pytest.fixture(scope="module")
def child(plus):
    """A second camera at 7 times the frame rate, after 8 pairs."""
    state = plus.join(plus.state, 5)
    for t in range(0, 56, 7):
        state = plus.paired(state, inverted(plus.images[[t]]), plus.state, plus.images[[t]])
        state = plus.train(inverted(plus.images[t : t + 7]), plus.labels[t : t + 7], state)
    return state


def test_pairs_hand_over_the_parents_learning_and_keep_the_cameras_own(plus, child):
    assert plus.accuracy(child, inverted) >= plus.accuracy(plus.state) - 0.02
    assert np.abs(recalled(child)[0] - inverted(plus.images[np.r_[:300, :56]])).max() <= 2


def test_further_pairs_cause_a_rehearsal_only_if_the_map_has_changed(plus, child):
    old = plus.images[60:116]
    same = plus.paired(child, inverted(old[:8]), plus.state, old[:8])
    chex.assert_trees_all_equal(same.weights, child.weights)
    other = plus.paired(child, old[..., ::-1], plus.state, old)
    assert plus.accuracy(other, lambda x: x[..., ::-1]) > plus.accuracy(
        child, lambda x: x[..., ::-1]
    )


def test_no_camera_is_changed_by_what_a_later_one_learns(plus, child):
    images, labels = plus.images[300:320], plus.labels[300:320]
    alone = plus.train(images, labels, plus.state)
    beside = plus.train(images, labels, plus.state._replace(memory=child.memory))
    chex.assert_trees_all_equal(beside.weights, alone.weights)
    np.testing.assert_array_equal(
        recalled(child._replace(memory=beside.memory))[0], recalled(child)[0]
    )
    twin = plus.join(beside, 6)
    np.testing.assert_array_equal(recalled(twin)[0], plus.images[:320])
    np.testing.assert_array_equal(
        plus.predict(twin, plus.images[300:]), plus.predict(alone, plus.images[300:])
    )


def test_a_tie_replaces_what_was_inherited_from_another_camera(plus, child):
    third = plus.paired(plus.join(child, 6), plus.images[:8], plus.state, plus.images[:8])
    assert np.abs(recalled(third)[0] - plus.images[:300]).max() <= 2


def test_a_joined_state_has_buffers_of_its_own(plus):
    def buffers(state):
        return {x.unsafe_buffer_pointer() for x in jax.tree.leaves(state._replace(memory=None))}

    assert not buffers(plus.learner.cameras.join(plus.state, np.int32(1))) & buffers(plus.state)


def test_a_correction_replaces_the_label_for_every_camera_that_recalls_it(plus, child):
    parent, image, wrong = plus.state._replace(memory=child.memory), plus.images[7], plus.labels[7]
    fixed = plus.relabel(parent, image, wrong, np.int32(6))
    assert recalled(fixed)[1].tolist() == [*plus.labels[:7], 6, *plus.labels[8:300]]
    assert (fixed.classes, child.classes) == (7, 6)
    assert plus.step(child._replace(memory=fixed.memory), image, wrong)[0].classes == 7
    removed = plus.relabel(parent, image, wrong, NONE)
    assert recalled(removed)[1].tolist() == np.delete(plus.labels[:300], 7).tolist()
    absent = plus.relabel(parent, plus.images[300], wrong, np.int32(6))
    chex.assert_trees_all_close(
        absent, plus.step(parent, plus.images[300], np.int32(6))[0], atol=1e-5
    )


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
