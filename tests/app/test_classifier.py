from pathlib import Path

import chex
import numpy as np
import pytest

import felis_jax as fj
from felis_jax.app import classifier
from felis_jax.running import checkpoints

STORED = Path(__file__).parent / "model_v1"


def test_a_loaded_model_carries_on_exactly(tmp_path, shapes):
    def rounds(model, start, stop):
        cameras = [["a"], ["a", "b"], ["b"], ["b", "c"], ["c"]]
        return [
            model.learn(dict.fromkeys(cameras[t // 8], shapes.images[t]), f"{t % (t // 2 + 1):03}")
            for t in range(start, stop)
        ]

    model = fj.Classifier("fesl-s", delay=2, overlap=4, image_shape=(8, 8, 3))
    rounds(model, 0, 26)
    model.save(tmp_path)
    loaded = fj.Classifier.load(tmp_path)
    assert rounds(loaded, 26, 40) == rounds(model, 26, 40)
    chex.assert_trees_all_equal(loaded.state, model.state)
    assert "007" in loaded.classes and len(loaded.classes) > 16
    with pytest.raises(fj.InputError, match="holds a model"):
        model.save(tmp_path)
    model.save(tmp_path, overwrite=True)
    assert fj.Classifier.load(tmp_path).rounds == 40


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("odl", {"width": 8, "depth": 2}),
        ("felis-plus", {"width": 1, "memory": 16, "image_shape": (8, 8, 1)}),
    ],
)
def test_making_room_for_classes_loses_nothing(shapes, monkeypatch, method, options):
    def confidences(capacities):
        monkeypatch.setattr(classifier, "_CAPACITIES", capacities)
        model = fj.Classifier(method, **options)
        rounds = zip(shapes.images[:30], map(str, shapes.labels), strict=False)
        return [model.learn(*one).prediction.confidence for one in rounds]

    np.testing.assert_allclose(confidences((4, 8)), confidences((8,)), atol=1e-4)


def test_a_late_label_teaches_the_image_as_it_was_predicted(shapes):
    model, (first, second) = fj.Classifier("fesl-c", overlap=4), shapes.images[:2]
    assert model.predict(first).label is None
    tickets = [model.predict(first), model.predict(second)]
    model.learn({"old": first, "new": 255 - first})
    model.learn({"old": second, "new": 255 - second})
    while not model.learn({"new": 255 - first}).switches:
        pass
    for _ in range(10):
        for ticket, label in zip(tickets, ("one", "two"), strict=True):
            model.teach(ticket, label)
    old_expert = model.state._replace(log_weights=np.float32([0, -50]))
    assert [model.learner.predict(old_expert, 255 - x).argmax() for x in (first, second)] == [0, 1]


def test_bad_input_changes_nothing(shapes, monkeypatch):
    monkeypatch.setattr(classifier, "MAX_CLASSES", 1)
    model, image = fj.Classifier("odl", width=8, depth=2), shapes.images[0]
    model.learn(image, "cat")
    for images, label, cause in [
        (np.float32(image), "cat", "0..1 scale"),
        (image * np.nan, "cat", "not finite"),
        (image, 7, "a label is text"),
        ({"other": image}, "dog", "more than 1 classes"),
        (dict.fromkeys("abc", image), "cat", "one or two cameras"),
    ]:
        with pytest.raises(fj.InputError, match=cause):
            model.learn(images, label)
    assert (model.rounds, list(model.classes)) == (1, ["cat"])
    assert not model.learn({"camera": image}).switches


@pytest.mark.parametrize("folder", ["model_v1"])
def test_a_model_stored_in_format_1_opens(shapes, folder):
    model = fj.Classifier.load(STORED.with_name(folder))
    assert (model.rounds, list(model.classes)) == (60, ["5", "3", "1", "0", "4", "2"])
    label, confidence, _ = model.predict(shapes.images[100])
    assert (label, confidence) == (
        model.notes["label"],
        pytest.approx(model.notes["confidence"], 1e-3),
    )


def test_another_format_version_is_refused(monkeypatch):
    monkeypatch.setattr(checkpoints, "FORMAT_VERSION", 0)
    with pytest.raises(fj.InputError, match="format version 1"):
        fj.Classifier.load(STORED)
