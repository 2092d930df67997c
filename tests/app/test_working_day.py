"""felis status, evaluate and predict, and crops and measuring cameras from end to end."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from felis_jax import Classifier, InputError
from tests.app.test_video import write as write_clip


@pytest.fixture(scope="module")
def site_with_run(tmp_path_factory, felis, write_csv, tiny_default):
    """A lamp, on or off, in a corner of the frames of two cameras, which overlap."""
    folder, rng, rows = tmp_path_factory.mktemp("site"), np.random.default_rng(0), []
    for n in range(130):
        label = str(rng.choice(["on", "off"]))
        pixels = rng.integers(256, size=(32, 128), dtype=np.uint8)
        pixels[:, :16] = pixels[:, :16] // 8 + 200 * (label == "on")
        level = 29_000 + 900 * (label == "on") + rng.integers(300)  # the class is the level alone
        views = {"gate": pixels, "heat": np.uint16(level + rng.integers(500, size=(24, 32)))}
        for camera, view in views.items():
            path = folder / ("log" if n < 110 else "check") / camera / label / f"{n}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(view).save(path)
        cells = [f"log/gate/{label}/{n}.png" * (n < 50), f"log/heat/{label}/{n}.png" * (n >= 20)]
        rows.append([f"t{n}", label, *cells])
    log = write_csv(folder / "log.csv", rows[:110], ["time", "label", "gate", "heat"])
    flags = ["--method", "felis-pretrained", "--crop", "Gate=0,0,16,32"]
    felis("learn", log, "--out", folder / "run", *flags)
    return folder


@pytest.fixture(autouse=True)
def here(site_with_run, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(site_with_run, tmp_path / "site"))


@pytest.fixture
def ask(felis, capsys):
    def call(*words):
        capsys.readouterr()
        felis(*words)
        return capsys.readouterr()

    return call


def table(text):
    return list(csv.DictReader(text.splitlines()))


def test_a_measuring_cameras_level_is_learned_and_columns_are_carried():
    rows = table(Path("run/predictions.csv").read_text())
    assert np.mean([row["label"] == row["prediction"] for row in rows[-40:]]) > 0.85  # chance: 0.5
    assert [(row["time"], row["input_row"]) for row in rows[:2]] == [("t0", "2"), ("t1", "3")]


def test_evaluate_scores_as_predict_does_and_learns_nothing(ask):
    before = Path("run/model/felis-model.sqlite").read_bytes()
    Path("check/gate/on/bad.png").write_text("")
    Image.new("L", (128, 32), 215).save("check/gate/off/mislabelled.png")
    found = json.loads(ask("evaluate", "run", "--json", "check/gate").out)
    rows = table(ask("predict", "run", "check/gate", "--camera", "gate").out)
    hits = [Path(row["image"]).parent.name == row["prediction"] for row in rows]
    assert found["accuracy"] == np.mean(hits) == 20 / 21  # by the crop, in both
    assert (found["images"], found["already_learned"], found["warnings"]) == (21, 0, [])
    assert found["confusion"]["off"]["on"] == 1 and "bad.png" in found["skipped"][0]["cause"]
    assert "mislabelled.png" in Path("run/evaluations/check-gate/report.html").read_text()
    assert Path("run/model/felis-model.sqlite").read_bytes() == before


def test_evaluate_says_what_makes_its_figure_doubtful(ask):
    shutil.copytree("check/heat", "mixed")
    Path("mixed/dim").mkdir()
    shutil.copy(next(Path("log/heat/on").iterdir()), "mixed/dim/renamed.png")
    said = ask("evaluate", "run", "mixed").out
    for doubt in ("latest camera's, heat", "already learned 1 of", "scored as wrong: dim"):
        assert doubt in said
    assert "never seen the camera 'x'" in ask("evaluate", "run", "mixed", "--camera", "x").out


def test_predict_a_clip(ask):
    write_clip(Path("a.mp4"), 140)  # its first bar, which the crop holds, is lit from frame 128
    rows = table(ask("predict", "run", "a.mp4", "--camera", "gate", "--rate", "0.5").out)
    assert [float(row["time"]) for row in rows] == [0, 2, 4, 6, 8, 10, 12]
    rows += table(ask("predict", "run", "a.mp4#t=13", "--camera", "gate").out)
    assert [row["prediction"] for row in rows] == ["off"] * 7 + ["on"]


def test_with_no_camera_named_photos_do_not_go_to_a_measuring_camera(ask):
    out, err = ask("predict", "run", "check/gate")
    assert out == ask("predict", "run", "check/gate", "--camera", "gate").out
    assert "such images, gate" in err


def test_predict_counts_what_it_passes_over(ask):
    Path("check/heat/cut.png").write_bytes(b"\x89PNG")
    Path("check/heat/notes.txt").touch()
    out, err = ask("predict", "run", "check/heat")
    assert len(table(out)) == 20
    for said in ("latest camera, heat", "cut.png", "Skipped 1 of 21", "1 (notes.txt)"):
        assert said in err


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("predict run check/gate --camera heat", "20 of 20 images had to be skipped"),
        ("predict run check/gate --camera gait", "no camera 'gait'; it has gate, heat"),
        ("learn check --class-level 2 --resume run", "give --camera"),
        ("learn log.csv --resume run --crop 0,0,8,8", "--crop CAMERA="),
        ("learn log.csv --resume run --crop gait=0,0,8,8", "names the camera 'gait'"),
        ("learn log.csv --resume run --crop gate=0,0,8,8", "cannot change"),
        ("evaluate run check/gate --out=run", "holds a run"),
        ("status nowhere", "no saved model"),
    ],
)
def test_refusals(felis, words, cause):
    with pytest.raises(InputError, match=cause):
        felis(*words.split())


def test_a_camera_named_in_python_is_the_same_camera(felis):
    model = Classifier("odl", width=2)
    model.learn({"Gate": np.zeros((8, 8, 3))}, "off")
    model.save("other/model")
    felis("learn", "check/gate", "--resume", "other")
    assert list(Classifier.load("other/model").cameras) == ["Gate"]


def test_a_run_of_photos_takes_a_16_bit_photo_for_a_grey_one(felis, ask):
    felis("learn", "check/gate", "--out", "photos", "--method", "odl", "--width", "2")
    ramp = np.tile(np.linspace(1, 255, 32).astype(np.uint8), (32, 1))
    Image.fromarray(ramp).save("8.png")
    Image.fromarray(ramp * np.uint16(256)).save("16.png")
    rows = table(ask("predict", "photos", "8.png", "16.png").out)
    assert float(rows[1]["confidence"]) == pytest.approx(float(rows[0]["confidence"]), abs=2e-3)


def test_status_needs_no_jax(python, ask):
    code = (
        "import sys; from felis_jax.app.cli.main import main; main(['status', 'run', '--json']); "
        "assert not {'jax', 'matplotlib'} & {*sys.modules}"
    )
    found = json.loads(python("-c", code).communicate()[0])
    summary = json.loads(Path("run/summary.json").read_text())
    assert found["handovers"] == summary["handovers"] and found["handovers"][0]["pairs"] == 30
    assert found["cameras"]["gate"]["latest"] == summary["cameras"]["gate"]["latest"]
    assert found["cameras"]["gate"]["crop"] == [0, 0, 16, 32]
    assert sum(found["classes"].values()) == 110
    assert "gate -> heat" in ask("status", "run").out


def test_a_reader_that_stops_early_ends_the_command_quietly(python):
    process = python("-m", "felis_jax", "status", "run", PYTHONUNBUFFERED="")
    process.stdout.close()
    assert process.wait() == 0
