import jax
import numpy as np
import pytest

import felis_jax as fj
from felis_jax.core.hedge import combination_update
from felis_jax.maps.linear import apply_map, fit_map

HORIZON, SHAPE = 40, (2, 2, 3)
RNG = np.random.default_rng(0)


def fesl_c_formula(w, losses):
    w = w * np.exp(-np.sqrt(8 * np.log(2) / HORIZON) * losses)
    return w / w.sum()


def fesl_s_formula(w, losses):
    delta = 1 / (HORIZON - 1)
    entropy = -delta * np.log(delta) - (1 - delta) * np.log(1 - delta)
    v = w * np.exp(-np.sqrt(8 / HORIZON * (2 * np.log(2) + (HORIZON - 1) * entropy)) * losses)
    w = delta * v.sum() / 2 + (1 - delta) * v
    return w / w.sum()


@pytest.mark.parametrize(
    ("factory", "formula"), [(fj.fesl_c, fesl_c_formula), (fj.fesl_s, fesl_s_formula)]
)
def test_weights_follow_their_formula(factory, formula, shapes):
    learner = factory(6, horizon=HORIZON, overlap=4, learning_rate=0.1)
    step, state = jax.jit(learner.step), learner.init(jax.random.key(0))
    for t in range(60):
        state, _ = step(state, shapes.images[t], shapes.labels[t])
    state, weights, departure = learner.switch(state), np.array([0.5, 0.5]), 0
    for t in range(60, 80):
        state, info = step(state, shapes.images[t], shapes.labels[t])
        likelihoods = np.exp(-np.float64(info.head_losses))
        options = [weights @ likelihoods] if factory is fj.fesl_c else likelihoods
        assert np.isclose(options, info.probs[shapes.labels[t]], rtol=1e-4).any()
        weights = formula(weights, np.float64(info.head_losses))
        np.testing.assert_allclose(state.alpha, weights, atol=1e-5)
        departure = max(departure, abs(weights[0] - 0.5))
    assert departure > 0.02


def test_fesl_s_draws_by_weight():
    learner, image = fj.fesl_s(2, overlap=1, image_shape=SHAPE), np.zeros(SHAPE, np.uint8)

    def drew_old(key):
        state = learner.switch(learner.step(learner.init(key), image, 0)[0])
        return learner.predict(state._replace(log_weights=np.log([0.8, 0.2])), image)[0] > 0.5

    draws = jax.jit(jax.vmap(drew_old))(jax.random.split(jax.random.key(0), 2000))
    assert draws.mean() == pytest.approx(0.8, abs=0.03)


def test_an_expert_far_behind_can_still_recover():
    log_weights = combination_update(np.log([0.5, 0.5]), np.array([1e3, 0]), HORIZON)
    log_weights = combination_update(log_weights, np.array([0, 1e3]), HORIZON)
    np.testing.assert_allclose(np.exp(log_weights), 0.5, atol=1e-3)


@pytest.mark.parametrize("anchored", [True, False])
def test_the_dual_map_is_the_primal_ridge_solution(anchored):
    new, old, x = RNG.standard_normal((3, 5, 12)).astype(np.float32)
    gain = (new * old).sum() / (new * new).sum() if anchored else 0
    matrix = np.linalg.solve(new.T @ new + 3 * np.eye(12), new.T @ old + 3 * gain * np.eye(12))
    spare = ((0, 4), (0, 0))
    fitted = fit_map(np.pad(new, spare), np.pad(old, spare), 3.0, anchored)
    np.testing.assert_allclose(apply_map(fitted, x), x @ matrix, atol=1e-4)


def test_maps_lead_back_to_the_first_camera_over_several_cycles():
    learner = fj.fesl_c(2, overlap=30, ridge=1e-3, image_shape=SHAPE)
    cameras = [lambda x: x, lambda x: 1 - x, lambda x: x[..., ::-1]]
    scenes, state = RNG.random((41, *SHAPE), np.float32), learner.init(jax.random.key(0))
    first, overlap_step = learner.prepare(state, scenes[40]).pixels, jax.jit(learner.overlap_step)
    for old, new in [cameras[:2], cameras[1:]]:
        for scene in scenes[:40]:  # more pairs than the ring holds
            state, _ = overlap_step(state, old(scene), new(scene), None)
        state = learner.switch(state)
        np.testing.assert_allclose(
            learner.prepare(state, new(scenes[40])).derived, first, atol=0.02
        )
    unpaired = learner.prepare(learner.switch(state), scenes[40])
    np.testing.assert_allclose(unpaired.derived, first, atol=1e-6)


def test_the_heavier_expert_survives_the_next_switch():
    learner, image = fj.fesl_c(2, overlap=1, image_shape=SHAPE), np.zeros(SHAPE, np.uint8)
    state = learner.switch(learner.step(learner.init(jax.random.key(0)), image, 0)[0])
    for weights, trained in [([0.9, 0.1], True), ([0.1, 0.9], False)]:
        kept = learner.switch(state._replace(log_weights=np.log(weights))).old.model
        assert kept.params["Head_0"]["bias"].any() == trained
