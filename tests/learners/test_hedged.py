import chex
import jax
import numpy as np
import optax
import pytest
from PIL import Image

import felis_jax as fj
from felis_jax.methods.fesl import softmax_regression

KEY = jax.random.key(0)
IMAGE = np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)
LINEAR = softmax_regression(3)


@pytest.mark.parametrize(
    ("image", "label", "cause"),
    [
        (IMAGE[0], 0, r"must be \[H, W, C\]"),
        (IMAGE[..., :2], 0, "1 or 3 channels"),
        (IMAGE.astype(np.int32), 0, "uint8, or float"),
        (IMAGE.astype(np.float32), 0, "0..1 scale"),
        (IMAGE, 3, "label 3 is outside"),
        (IMAGE, -1, "label -1 is outside"),
        (IMAGE, 1.0, "integers"),
        (IMAGE, np.array([0, 1, 0]), "one class index"),
    ],
)
def test_bad_input_is_refused(image, label, cause):
    with pytest.raises(fj.InputError, match=cause):
        LINEAR.step(LINEAR.init(KEY), image, label)


@pytest.mark.parametrize(
    "options", [{"width": 0}, {"block": "vgg"}, {"beta": 2}, {"image_shape": (32, 32, 4)}]
)
def test_bad_options_are_refused(options):
    with pytest.raises(fj.InputError, match=next(iter(options))):
        fj.ern_lrm(3, **options)


@pytest.mark.parametrize("image", [IMAGE.astype(np.float32), np.full((32, 32, 3), np.nan, "f")])
def test_a_traced_bad_image_predicts_nan_and_teaches_nothing(image):
    state = LINEAR.init(KEY)
    after, info = jax.jit(LINEAR.step)(state, image, 1)
    chex.assert_trees_all_equal(after, state)
    assert np.isnan(info.probs).all()


def test_every_form_of_an_image_gives_the_same_view():
    def view(image):
        return LINEAR.prepare(None, image).pixels

    np.testing.assert_allclose(view(IMAGE / 255), view(IMAGE), atol=1e-6)
    np.testing.assert_array_equal(view(IMAGE[..., :1]), view(IMAGE[..., :1].repeat(3, 2)))
    large = np.random.default_rng(1).random((48, 80), np.float32)
    small = np.asarray(Image.fromarray(large).resize((32, 32), Image.Resampling.BILINEAR))
    np.testing.assert_allclose(view(large[..., None]), view(small[..., None]), atol=1e-4)


@pytest.mark.parametrize(
    ("optimizer", "rates"), [(optax.adam, (0.01, 0.003)), (optax.adam(0.5), (0.5, 0.5))]
)
def test_any_optimizer_runs_at_the_periods_rate(optimizer, rates):
    learner = softmax_regression(3, optimizer=optimizer)
    state = learner.init(KEY)
    for start, rate in zip((state, learner.switch(state)), rates, strict=True):
        bias = learner.step(start, IMAGE, 1)[0].params["Head_0"]["bias"]
        np.testing.assert_allclose(bias, [-rate, rate, -rate], rtol=1e-3)  # Adam's first step


def test_an_unlabelled_overlap_round_trains_the_autoencoder_alone():
    learner = fj.ern_lrm(3, width=2, image_shape=(18, 11, 1))
    state = jax.jit(learner.init)(KEY)
    after, _ = jax.jit(learner.overlap_step)(state, IMAGE, 255 - IMAGE, None)
    same = jax.tree.map(np.array_equal, state.params, after.params)
    assert {name for name in same if not jax.tree.all(same[name])} == {"blocks_0", "decoder"}
    np.testing.assert_array_equal(after.alpha, state.alpha)


def test_open_classes_take_no_part_until_they_are_seen():
    learner = softmax_regression(5, open_classes=True)
    state = learner.init(KEY)
    for label, known in [(0, 1), (1, 1), (0, 2), (2, 2), (0, 3)]:
        state, info = learner.step(state, IMAGE, label)
        assert np.count_nonzero(info.probs) == known
    assert not state.params["Head_0"]["kernel"][3:].any()


def test_a_delayed_learner_has_learned_all_but_the_last_rounds(shapes):
    base, delay = softmax_regression(6), 3
    late, rounds = (
        fj.delayed(base, delay),
        list(zip(shapes.images, shapes.labels[:8], strict=False)),
    )
    state, prompt = late.init(KEY), base.init(KEY)
    for t, (image, label) in enumerate(rounds):
        state, info = late.step(state, image, label)
        np.testing.assert_allclose(info.probs, base.predict(prompt, image), atol=1e-6)
        if t >= delay:
            prompt, _ = base.step(prompt, *rounds[t - delay])
    chex.assert_trees_all_close(state.model, prompt, atol=1e-6)


def test_a_round_that_teaches_nothing_leaves_adam_as_it_was():
    learner = softmax_regression(3, optimizer=optax.adamw)
    step = jax.jit(learner.step)
    state, _ = step(learner.init(KEY), IMAGE / 255, 1)
    for image, label in [(IMAGE / 255, fj.UNLABELLED), (IMAGE * np.nan, 1)]:
        chex.assert_trees_all_equal(step(state, image, label)[0], state)


def test_nogd_restart_forgets_at_a_switch_and_nogd_does_not(three_blocks):
    learner = fj.nogd(3, width=1, restart=True, image_shape=(9, 9, 3))
    first = jax.jit(learner.init)(KEY)
    trained = jax.jit(learner.step)(first, IMAGE, 1)[0]
    restarted = jax.jit(learner.switch)(trained).model
    assert trained.model.params["heads_0"]["bias"].any()
    assert not restarted.params["heads_0"]["bias"].any()
    kernels = [s.params["blocks_0"]["Conv_0"]["kernel"] for s in (first.model, restarted)]
    assert not np.allclose(*kernels) and restarted.learning_rate == np.float32(0.003)
    kept = fj.nogd(3, width=1, image_shape=(9, 9, 3)).switch(trained.model)
    chex.assert_trees_all_equal(kept.params, trained.model.params)
