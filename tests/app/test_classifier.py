"""`Classifier`: its classes, late labels, and what it saves."""

import sqlite3
import threading
from contextlib import closing

import chex
import jax
import numpy as np
import pytest

import felis_jax as fj
from felis_jax.app.model import classes, recipe, storage
from felis_jax.methods.registry import METHODS

TINY = {"width": 4, "depth": 2, "image_shape": (8, 8, 3)}


@pytest.fixture
def pretrained(tiny_backbone):
    return lambda **more: fj.Classifier(
        backbone=tiny_backbone, slots=32, image_shape=(28, 28, 3), **more
    )


@pytest.mark.parametrize("method", ["fesl-s", "felis-pretrained"])
def test_a_loaded_model_carries_on_exactly(tmp_path, shapes, pretrained, method):
    def rounds(model, start, stop):
        cameras = [["a"], ["a", "b"], ["b"], ["b", "c"], ["c"]]
        return [
            model.learn(dict.fromkeys(cameras[t // 8], shapes.images[t]), f"{t % (t // 2 + 1):03}")
            for t in range(start, stop)
        ]

    if method == "fesl-s":
        model = fj.Classifier(method, delay=2, overlap=4, image_shape=(8, 8, 3))
    else:
        model = pretrained(delay=2)
    rounds(model, 0, 26)
    model.save(folder := tmp_path / "Site [2] #1?")
    loaded = fj.Classifier.load(folder)
    assert rounds(loaded, 26, 40) == rounds(model, 26, 40)
    chex.assert_trees_all_equal(loaded.state, model.state)
    assert "007" in loaded.classes and len(loaded.classes) > 16
    assert loaded.verdicts() == model.verdicts()
    with pytest.raises(fj.InputError, match="holds a model"):
        model.save(folder)
    model.save(folder, overwrite=True)
    assert fj.Classifier.load(folder).rounds == 40


@pytest.mark.parametrize(
    ("method", "options"),
    [("odl", TINY), ("felis-plus", {"width": 1, "memory": 16, "image_shape": (8, 8, 1)})],
)
def test_making_room_for_classes_loses_nothing(shapes, monkeypatch, method, options):
    def confidences(capacities):
        monkeypatch.setattr(classes, "_CAPACITIES", capacities)
        model = fj.Classifier(method, **options)
        rounds = zip(shapes.images[:30], map(str, shapes.labels), strict=False)
        return [model.learn(*one).prediction.confidence for one in rounds]

    np.testing.assert_allclose(confidences((4, 16)), confidences((16,)), atol=1e-4)


def test_a_delay_holds_each_label_back(shapes):
    late, prompt = fj.Classifier("odl", delay=3, **TINY), fj.Classifier("odl", **TINY)
    for t in range(12):
        late.learn(shapes.images[t], str(shapes.labels[t]))
        if t < 9:
            prompt.learn(shapes.images[t], str(shapes.labels[t]))
    chex.assert_trees_all_equal(late.state, prompt.state)


def test_a_late_label_teaches_its_own_camera_once(shapes):
    model, image = fj.Classifier("odl", **TINY), shapes.images[0]
    assert model.predict(image).label is None
    model.learn({"old": shapes.images[1]}, "one")
    ticket = model.predict(image)
    model.learn({"new": shapes.images[2]}, "one")
    new = jax.device_get(model.state)
    for _ in range(3):
        model.teach(ticket, "two")
    assert (model.latest, model.rounds) == ("new", 3)
    chex.assert_trees_all_equal(model.state, new)
    prompt = fj.Classifier("odl", **TINY)
    prompt.learn(shapes.images[1], "one")
    prompt.learn(image, "two")
    assert model.predict(image, "old")[:2] == prompt.predict(image)[:2]
    assert model.model.record.images(3)[0].prediction == "one"  # as it was at the time


def test_a_correction_after_a_load_gives_the_model_that_had_the_right_label(
    shapes, pretrained, tmp_path
):
    depth = 1000 + 3 * shapes.images[..., 0].astype(np.uint16)  # its scale moves with each frame

    def trained(wrong):
        model = pretrained()
        for t in range(20):
            views = {"colour": shapes.images[t], "depth": depth[t] + 20 * t}
            model.learn(views, wrong.get(t, str(shapes.labels[t])))
        return model

    trained({15: "typo", 17: None}).save(tmp_path)
    model, right = fj.Classifier.load(tmp_path), trained({})
    assert "typo" in model.classes
    for t in (15, 17):
        views = {"colour": shapes.images[t], "depth": depth[t] + 20 * t}
        model.relabel(views, str(shapes.labels[t]))
    assert set(model.classes) == set(right.classes) and model.rounds == 20
    got, want = (m.predict_many(depth[20:30], "depth") for m in (model, right))
    assert [p.label for p in got] == [p.label for p in want]
    np.testing.assert_allclose([p.confidence for p in got], [p.confidence for p in want], atol=0.03)
    with pytest.raises(fj.InputError, match="has not seen"):
        model.relabel(shapes.images[50], "0")


def test_bad_input_changes_nothing(shapes, monkeypatch):
    monkeypatch.setattr(classes, "MAX_CLASSES", 1)
    model, image = fj.Classifier("odl", **TINY), shapes.images[0]
    model.learn(image, "cat")
    for images, label, cause in [
        (np.float32(image), "cat", "0..1 scale"),
        (image * np.nan, "cat", "not finite"),
        (image, 7, "a label is text"),
        ({"other": image}, "dog", "more than 1 classes"),
        ({3: image}, "cat", "must be text"),
        (dict.fromkeys(map(str, range(32)), image), "cat", "more than 32 cameras"),
    ]:
        with pytest.raises(fj.InputError, match=cause):
            model.learn(images, label)
    assert (model.rounds, list(model.classes), list(model.cameras)) == (1, ["cat"], ["camera"])


@pytest.mark.parametrize("method", ["odl", "felis-plus", "nogd-replay"])
def test_a_recipe_has_the_methods_own_defaults(method, three_blocks):
    settings = recipe.recipe_for(method, 0, 0, {"width": 1})
    assert {"learning_rate", "beta", "image_shape"} <= settings.keys()

    def program(learner):
        state = jax.eval_shape(learner.init, key := jax.random.key(0))
        step = jax.jit(learner.step).lower(state, np.zeros((32, 32, 3), np.uint8), 0)
        return step.as_text(), jax.jit(lambda: learner.init(key).alpha).lower().as_text()

    plain = METHODS[method].factory(2, width=1, open_classes=True)
    assert program(recipe.learner_of(settings, 2)) == program(plain)


def test_a_width_alone_means_felis_plus(tiny_default):
    assert recipe.recipe_for(None, 0, 0, {"width": 8})["method"] == "felis-plus"
    assert recipe.recipe_for(None, 0, 0, {})["method"] == "felis-pretrained"


def test_a_saved_model_refuses_another_backbone(pretrained, tmp_path):
    from tests.backbones import write_backbone

    pretrained().save(tmp_path / "model")
    with pytest.raises(fj.InputError, match="digest"):
        fj.Classifier.load(tmp_path / "model", backbone=write_backbone(tmp_path / "other", seed=1))


def test_saving_touches_nothing_else_and_a_failed_save_loses_nothing(shapes, tmp_path, monkeypatch):
    (photo := tmp_path / "2024/photo.jpg").parent.mkdir()
    photo.write_bytes(b"mine")
    model = fj.Classifier("odl", **TINY)
    model.save(tmp_path, overwrite=True)
    model.learn(shapes.images[0], "cat")
    monkeypatch.setattr(storage, "_SCHEMA", "PRAGMA max_page_count = 1;" + storage._SCHEMA)
    with pytest.raises(fj.InputError, match=r"could not save.*disk is full"):
        model.save(tmp_path, overwrite=True)
    assert photo.read_bytes() == b"mine" and fj.Classifier.load(tmp_path).rounds == 0


def test_a_reader_always_sees_a_whole_model(shapes, tmp_path):
    model = fj.Classifier("odl", **TINY)
    model.save(tmp_path)

    def write():
        for t in range(25):
            model.learn(shapes.images[t], "cat")
            model.save(tmp_path, overwrite=True)

    (writer := threading.Thread(target=write)).start()
    while writer.is_alive():
        loaded = fj.Classifier.load(tmp_path)
        assert (
            loaded.model.record.db.execute("SELECT count() FROM rows").fetchone()[0]
            == loaded.rounds
        )
    assert fj.Classifier.load(tmp_path).rounds == 25


def test_a_damaged_or_later_file_is_refused(tmp_path):
    fj.Classifier("odl", **TINY).save(tmp_path)
    whole = (path := tmp_path / storage.FILE).read_bytes()
    for damaged in (whole[: len(whole) // 2], b"", b"text" * 100):
        path.write_bytes(damaged)
        with pytest.raises(fj.InputError, match=r"does not open|damaged"):
            fj.Classifier.load(tmp_path)
    for change, cause in [
        ("UPDATE arrays SET npy = zeroblob(length(npy))", "damaged"),
        ("PRAGMA user_version = 9", "format version 9"),
    ]:
        path.write_bytes(whole)
        with closing(sqlite3.connect(path)) as db:
            db.executescript(change)
        with pytest.raises(fj.InputError, match=cause):
            fj.Classifier.load(tmp_path)
