import json
from pathlib import Path

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest

import felis_jax as fj
from felis_jax.app.migrations.plus import plus_state, waiting_pixels
from felis_jax.parts.archive import by_age
from felis_jax.parts.lineage import visible

STORED = Path(__file__).with_name("plus_model_v1") / "1"


@pytest.fixture(scope="module")
def stored():
    return jax.device_get(ocp.StandardCheckpointer().restore(STORED / "arrays"))


def test_it_predicts_as_before_and_recalls_its_whole_memory(stored, shapes):
    notes = json.loads((STORED / "notes/metadata").read_text("utf-8"))
    learner = fj.felis_plus(16, width=1, memory=16, image_shape=(8, 8, 1), open_classes=True)
    fresh = jax.jit(learner.init)(jax.random.key(1))
    state = plus_state(stored, fresh)
    probs = jax.jit(learner.predict)(state, shapes.images[100])
    assert notes["classes"][probs.argmax()] == notes["notes"]["label"]
    assert probs.max() == pytest.approx(notes["notes"]["confidence"], 1e-3)
    places = by_age(state.memory, visible(state.lineage, state.memory), np.arange(16))
    assert places.tolist() == [(stored["model-memory-cursor"] - 1 - i) % 16 for i in range(16)]
    np.testing.assert_array_equal(state.memory.images, stored["model-memory-images"])

    few = plus_state(
        stored | dict.fromkeys(["model-memory-size", "model-memory-cursor"], np.int32(3)), fresh
    )
    assert np.flatnonzero(visible(few.lineage, few.memory)).tolist() == [0, 1, 2]
    with pytest.raises(fj.InputError, match="alpha"):
        plus_state(stored | {"model-alpha": np.ones(3)}, fresh)


def test_a_view_from_before_the_last_switch_is_converted(stored):
    negative = np.zeros_like(stored["last_map-forward"])
    negative[12] = -1
    still = {name: 0 * stored[name] for name in ("last_map-move", "last_map-noise")}
    stored = stored | still | {"last_map-forward": negative, "camera": np.int32(1)}
    pixels = np.random.default_rng(0).random((8, 8, 1), np.float32)
    np.testing.assert_array_equal(waiting_pixels(stored, pixels, 1), pixels)
    np.testing.assert_allclose(waiting_pixels(stored, pixels, 0), -pixels)
