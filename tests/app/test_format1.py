"""What the release with format 1 stored opens whole, and carries on."""

import csv
import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

import felis_jax as fj
from felis_jax.app import run
from felis_jax.app.migrations import format1

STORED = Path(__file__).parent
# The inputs of run_v1, which has ODL with a delay of 2: these rows, then two folders of classes.
ROWS = [
    ["" if t == 4 else f"class {t % 3}", f"a{t}.png" * (t < 14), f"b{t}.png" * (t >= 10), ""]
    for t in range(24)
]
FOLDERS = ["--old", "old", "--new", "new"]


@pytest.fixture
def old_run(site, write_csv):
    write_csv("log.csv", ROWS)
    for folder, camera, span in [("old", "a", range(30, 38)), ("new", "b", range(35, 42))]:
        for t in span:
            Path(folder, f"class {t % 2}").mkdir(parents=True, exist_ok=True)
            shutil.copy(f"{camera}{t}.png", f"{folder}/class {t % 2}/{t}.png")
    return shutil.copytree(STORED / "run_v1", Path("Site [2]/run"))


def lines(path):
    with open(path, encoding="utf-8-sig") as file:
        return [line[:5] for line in csv.reader(file)]


@pytest.mark.parametrize("folder", ["model_v1", "plus_model_v1"])
def test_a_model_predicts_as_it_did(shapes, folder, tmp_path):
    fj.Classifier.load(STORED / folder).save(tmp_path)
    model = fj.Classifier.load(tmp_path)
    assert (model.rounds, list(model.classes)) == (60, ["5", "3", "1", "0", "4", "2"])
    probs = jax.jit(model.learner.predict)(model.state, shapes.images[100])
    assert probs.max() == pytest.approx(model.notes["confidence"], rel=1e-3)
    assert model.predict(shapes.images[100]).label == model.notes["label"]


def test_the_labels_that_a_delay_held_are_learned_as_that_release_did(old_run):
    expected = [0.33343205, 0.33351454, 0.33349663, 0.33359867]
    model = fj.Classifier.load(old_run / "model")
    said = [model.learn(f"b{t}.png", "class 0").prediction for t in range(50, 54)]
    assert [p.confidence for p in said] == pytest.approx(expected, abs=2e-6)
    assert [row for row, _ in run.load_run(old_run).model.waiting] == [35, 36]


def test_a_moved_run_knows_its_inputs_again(old_run, felis, write_csv, query):
    before = json.loads((old_run / "summary.json").read_text())
    felis("learn", *FOLDERS, "--resume", old_run)
    felis("learn", "log.csv", "--resume", old_run)
    assert lines(old_run / "predictions.csv") == lines(STORED / "run_v1/predictions.csv")
    after = json.loads((old_run / "summary.json").read_text())
    assert [after[key] for key in ("rounds", "accuracy")] == [36, before["accuracy"]]
    grown = [*ROWS[:4], ["late", *ROWS[4][1:]], *ROWS[5:], ["class 0", "", "b60.png", ""]]
    felis("learn", write_csv("log.csv", grown), "--resume", old_run)
    assert query(old_run, "SELECT row FROM rows WHERE label = 'late'") == [(5,)]
    assert query(old_run, "SELECT count() FROM rows") == [(37,)]


def test_inputs_in_their_places_are_found_even_if_edited(
    old_run, felis, write_csv, query, site, no_reports
):
    (notes,) = old_run.glob("model/*/notes/metadata")
    notes.write_text(notes.read_text().replace("/site", site.resolve().as_posix()))
    write_csv("log.csv", [["mended", *ROWS[0][1:]], *ROWS[1:]])
    felis("label", old_run, write_csv("labels.csv", [["a4.png", "late"]], ["image", "label"]))
    felis("learn", "log.csv", "--resume", old_run)
    labels = query(old_run, "SELECT label FROM rows")
    assert (len(labels), labels[0], labels[4]) == (36, ("mended",), ("late",))


def test_an_overlap_that_felis_plus_had_begun_goes_to_the_new_camera(monkeypatch):
    notes, arrays = format1._read(STORED / "plus_model_v1/1")
    notes["cameras"]["incoming"], arrays["pairs-seen"] = "next", np.int32(5)
    monkeypatch.setattr(format1, "_read", lambda _: (notes, arrays))
    model = fj.Classifier.load(STORED / "plus_model_v1")
    assert model.cameras["next"].parent == "night"
    assert model.model.models.state(1).pairs.seen == 5


@pytest.mark.parametrize(
    "part", ["arrays/_METADATA", "arrays/ocdbt.process_0/d/*", "notes/metadata"]
)
def test_a_truncated_checkpoint_is_named_in_one_line(tmp_path, part):
    folder = shutil.copytree(STORED / "run_v1/model", tmp_path / "model")
    for path in folder.glob(f"*/{part}"):
        path.write_bytes(path.read_bytes()[:20])
    with pytest.raises(fj.InputError, match="model does not open") as error:
        fj.Classifier.load(folder)
    assert "\n" not in str(error.value)
