import chex
import jax
import numpy as np
import pytest

import felis_jax as fj
from felis_jax.running.trace import join_traces
from felis_jax.streams import SWITCH, CameraChange, Chunk

LEARNER = fj.fesl_s(6, overlap=10, horizon=40, image_shape=(16, 16, 3))


def by_hand(stream, seed):
    state, rows = LEARNER.init(jax.random.key(seed)), []
    steps = {1: jax.jit(LEARNER.step), 2: jax.jit(LEARNER.overlap_step)}
    for chunk in stream.chunks([seed], size=1):
        state = LEARNER.switch(state) if chunk.switch else state
        images = [x[0, 0] for x in (chunk.images, chunk.new_images) if x is not None]
        alpha, label = state.alpha, chunk.labels[0, 0]
        state, info = steps[len(images)](state, *images, label)
        rows.append((info.probs.argmax() == label, info.loss, alpha))
    return state, [np.array(column) for column in zip(*rows, strict=True)]


def test_run_equals_a_python_loop(shapes):
    stream = CameraChange(shapes, "gn", 40, 10)
    state, trace = fj.run(LEARNER, stream, seeds=[5, 2])
    expected, (correct, loss, alpha) = by_hand(stream, 2)
    chex.assert_trees_all_close(jax.tree.map(lambda x: x[1], state), expected, atol=1e-4)
    np.testing.assert_array_equal(trace.correct[1], correct)
    np.testing.assert_allclose(trace.loss[1], loss, atol=1e-4)
    np.testing.assert_allclose(trace.alpha[1], alpha, atol=1e-4)
    assert trace.accuracy(40)[1] == correct[40:].mean()


def test_chunk_size_and_vectorising_change_nothing(shapes):
    stream = CameraChange(shapes, "coc", 300, 10)

    def losses(vectorize, size):
        driver = fj.Driver(LEARNER, fj.Lanes(vectorize=vectorize))
        steps = driver.advance(driver.init([0, 1]), stream.chunks([0, 1], size))
        return join_traces([trace for _, trace in steps]).loss

    plain = losses(False, 1000)
    np.testing.assert_array_equal(losses(False, 37), plain)
    np.testing.assert_allclose(losses(True, 37), plain, atol=1e-4)


def test_the_step_is_traced_once_whatever_the_lengths_and_cameras(shapes):
    chex.clear_trace_counter()
    base = fj.odl(6, width=4, depth=2)
    learner = base._replace(step=chex.assert_max_traces(base.step, n=1))
    rounds = [(shapes.images[t], 0) for t in range(260)] + [SWITCH, (np.ones((9, 7, 1)), None)]
    trace = fj.run(learner, rounds, seeds=2).trace
    assert trace.labelled.sum(axis=1).tolist() == [260, 260]
    assert not trace.diverged.any()
    assert trace.accuracy(200).tolist() == [1, 1]


def test_a_diverged_seed_is_reported_and_spoils_no_other(shapes):
    driver = fj.Driver(fj.odl(6, width=4, depth=2), fj.Lanes(vectorize=True))
    chunk = next(CameraChange(shapes, "chc", 50, 0).chunks([0, 1]))
    state = driver.init([0, 1])
    state = state._replace(learning_rate=state.learning_rate.at[0].set(1e30))
    (_, spoiled), (_, clean) = (
        next(driver.advance(s, [chunk])) for s in (state, driver.init([0, 1]))
    )
    assert spoiled.diverged.tolist() == [True, False]
    assert np.isnan(spoiled.accuracy()[0])
    np.testing.assert_array_equal(spoiled.loss[1], clean.loss[1])


@pytest.mark.parametrize(
    ("image", "label", "cause"),
    [
        (np.zeros((4, 4, 3), np.uint8), 6, "label 6 is outside"),
        (np.zeros((4, 4, 3), np.uint8), -1, "label -1 is outside"),
        (np.zeros((4, 4, 3), np.uint8), 2**32, "is outside"),
        (np.zeros((4, 4), np.uint8), 0, r"\[H, W, C\]"),
        (np.zeros((4, 4, 4), np.uint8), 0, "channels"),
        (np.full((4, 4, 3), 200.0), 0, "0..1 scale"),
    ],
)
def test_bad_rounds_are_refused(image, label, cause):
    with pytest.raises(fj.InputError, match=cause):
        fj.run(LEARNER, [(image, label)])


def test_a_chunk_needs_a_lane_for_each_seed(shapes):
    driver = fj.Driver(LEARNER)
    chunk = Chunk(shapes.images[None, :5], shapes.labels[None, :5])
    with pytest.raises(fj.InputError, match="lanes"):
        next(driver.advance(driver.init([0, 1]), [chunk]))


def test_every_switch_is_made_also_at_the_end(shapes):
    base = fj.odl(6, width=4, depth=2)
    learner = base._replace(switch=lambda s: s._replace(learning_rate=s.learning_rate / 2))
    one = (shapes.images[0], 0)
    state, trace = fj.run(learner, [one, SWITCH, SWITCH, one, SWITCH])
    assert state.learning_rate[0] == pytest.approx(0.01 / 8)
    assert trace.period.tolist() == [[1, 3]]


def test_a_frame_that_is_not_finite_is_refused_by_its_round():
    rounds = [(np.full((4, 4, 3), np.nan if t == 260 else 0.5), 0) for t in range(270)]
    with pytest.raises(fj.InputError, match=r"round 260: .* not finite"):
        fj.run(LEARNER, rounds)


def test_a_new_class_is_not_divergence(shapes):
    learner = fj.odl(6, width=4, depth=2, open_classes=True)
    trace = fj.run(learner, [(shapes.images[t], t // 2) for t in range(4)]).trace
    assert np.isnan(trace.loss[0]).tolist() == [True, False, True, False]
    assert not trace.diverged[0]


def test_columns_have_an_entry_for_each_seed_and_round(shapes):
    stream = CameraChange(shapes, "gn", 40, 10)
    trace = fj.run(LEARNER, stream, seeds=[5, 2]).trace
    columns = trace.columns()
    assert {column.shape for column in columns.values()} == {(160,)}
    assert columns["seed"].tolist() == [5] * 80 + [2] * 80
    assert columns["round"].tolist() == [*range(80)] * 2
    assert columns["period"].tolist() == ([1] * 40 + [2] * 40) * 2
    assert columns["label"][80:].tolist() == shapes.labels[stream.order(2)].tolist()
    late = (columns["seed"] == 2) & (columns["period"] == 2)
    assert columns["correct"][late].mean() == trace.accuracy(40)[1]
    np.testing.assert_array_equal(columns["alpha_1"][80:], trace.alpha[1, :, 1])
