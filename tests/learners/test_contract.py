"""What every learner promises."""

from types import SimpleNamespace

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import felis_jax as fj
from felis_jax.methods.registry import METHODS

CLASSES, SHAPE = 4, (16, 16, 3)
IMAGES = np.random.default_rng(0).integers(0, 256, (6, *SHAPE), np.uint8)
SMOOTH = np.random.default_rng(1).integers(0, 256, (8, 4, 4, 3), np.uint8).repeat(4, 1).repeat(4, 2)
SMALL = {"width": 2, "overlap": 3, "memory": 6}
# These differ from another by a number, or by the network inside.
SAME_CODE = ("ern-lm-bare", "ern-lrm-no-mmd", "odl-20", "nogd-replay")


def build(name):
    if name == "felis-pretrained":
        return fj.felis_pretrained(CLASSES, image_shape=SHAPE, slots=8)
    if name == "delayed":
        return fj.delayed(build("fesl-c"), 2)
    options = {k: v for k, v in SMALL.items() if k in METHODS[name].sized_by}
    return METHODS[name].factory(CLASSES, image_shape=SHAPE, **options)


@pytest.fixture(scope="module", params=[m for m in METHODS if m not in SAME_CODE] + ["delayed"])
def case(request, tiny_default):
    """A learner's jitted functions, and its state some rounds into the second period."""
    learner = build(request.param)
    chex.clear_trace_counter()
    step = jax.jit(chex.assert_max_traces(lambda *args: learner.step(*args), n=1))
    init, overlap_step, switch = map(jax.jit, (learner.init, learner.overlap_step, learner.switch))

    def train(seed):
        state = first = init(jax.random.key(seed))
        for t in range(8):  # enough pairs for FELIS+ to map
            state, _ = overlap_step(state, SMOOTH[t], SMOOTH[t, ..., :1], t % 4)
        chex.assert_trees_all_equal_shapes_and_dtypes(state, first)
        state = switch(state)
        assert getattr(state, "mapped", True)
        for t in range(4):
            state, _ = step(state, IMAGES[t], np.int32(t))
        return state

    return SimpleNamespace(learner=learner, step=step, switch=switch, train=train, state=train(0))


def test_prediction_is_pure_and_blind_to_the_label(case):
    before = jax.tree.map(np.array, case.state)
    probs = jax.jit(case.learner.predict)(case.state, IMAGES[5])
    (one, first), (two, second) = (case.step(case.state, IMAGES[5], np.int32(y)) for y in (0, 3))
    chex.assert_trees_all_equal(case.state, before)
    np.testing.assert_array_equal(first.probs, second.probs)
    np.testing.assert_allclose(first.probs, probs, atol=1e-4)
    np.testing.assert_allclose(first.loss, -np.log(first.probs[0]), rtol=1e-4)
    np.testing.assert_allclose([probs.sum(), one.alpha.sum()], 1, rtol=1e-5)
    assert first.head_losses.shape == one.alpha.shape
    assert not jax.tree.all(jax.tree.map(np.array_equal, one, two))


def test_seeds_repeat_and_differ_without_retracing(case):
    chex.assert_trees_all_equal(case.train(0), case.state)
    same = jax.tree.all(jax.tree.map(np.array_equal, case.train(1), case.state))
    assert same == (case.learner.frozen is not None)  # heads in closed form draw nothing


def test_further_cycles_keep_the_structure(case):
    state, info = case.step(case.switch(case.state), IMAGES[4], np.int32(1))
    chex.assert_trees_all_equal_shapes_and_dtypes(state, case.state)
    chex.assert_tree_all_finite((state, info.probs))


def test_vmap_of_scan_equals_one_by_one(case):
    states, labels = [case.state, case.train(1)], np.int32([2])

    def scan(state):
        return jax.lax.scan(lambda s, r: case.learner.step(s, *r), state, (IMAGES[4:5], labels))

    stacked, infos = jax.jit(jax.vmap(scan))(jax.tree.map(lambda *x: np.stack(x), *states))
    for lane, state in enumerate(states):
        state, info = case.step(state, IMAGES[4], labels[0])
        np.testing.assert_allclose(infos.probs[lane, 0], info.probs, atol=1e-4)
        together = jax.tree.map(lambda x, lane=lane: np.asarray(x)[lane], stacked)
        chex.assert_trees_all_close(together, state, atol=1e-3)


@pytest.mark.parametrize("label", [-1, CLASSES, 2**31 - 1])
def test_a_traced_label_outside_the_classes_trains_no_class(case, label):
    state, info = case.step(case.state, IMAGES[5], np.int32(label))
    unlabelled, _ = case.step(case.state, IMAGES[5], np.int32(fj.UNLABELLED))
    chex.assert_trees_all_equal(state, unlabelled)
    assert jnp.isnan(info.loss)
    chex.assert_tree_all_finite(state)
