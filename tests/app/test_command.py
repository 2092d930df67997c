import csv
import json
import re
import runpy
import shutil
from pathlib import Path

import pytest
from PIL import Image

from felis_jax.app.cli.main import main

NAMES = ["007", "=1+1", "café", "$a$ b", "x,y", "'q"]


@pytest.fixture(scope="module")
def rows(tmp_path_factory, shapes):
    """A folder of images, and 90 rows from three cameras with two overlaps."""
    folder, rows = tmp_path_factory.mktemp("cameras"), []
    spans = {"a": range(35), "b": range(25, 65), "c": range(55, 90)}
    for t in range(90):
        image = Image.fromarray(shapes.images[t])
        views = {"a": image, "b": image.convert("L").resize((40, 30)), "c": image.rotate(5)}
        for camera, view in views.items():
            view.save(folder / f"{camera}{t}.png")
        label = "" if t % 10 == 9 else NAMES[shapes.labels[t]]
        rows.append([label, *(f"{c}{t}.png" if t in span else "" for c, span in spans.items())])
    return folder, rows


@pytest.fixture
def sheet(rows, tmp_path, monkeypatch):
    """Work in a copy of the images, and write some of the rows as a CSV."""
    monkeypatch.chdir(shutil.copytree(rows[0], tmp_path / "work"))

    def write(name, part=slice(None)):
        with open(name, "w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([["label", "a", "b", "c"], *rows[1][part]])
        return name

    return write


def learn(*args):
    main(["learn", *args, *(["--method", "odl"] if "--method" not in args else [])])


def outputs(run):
    with (
        open(f"{run}/predictions.csv", encoding="utf-8") as log,
        open(f"{run}/summary.json") as file,
    ):
        return [dict(list(row.items())[:6]) for row in csv.DictReader(log)], json.load(file)


def test_learn_resume_and_predict_with_the_default_method(sheet, capsys, tiny_default):
    main(["learn", sheet("all.csv"), "--out", "whole"])
    log, summary = outputs("whole")
    assert [row["camera"] for row in log] == list("a" * 35 + "b" * 30 + "c" * 25)
    assert {row["label"] for row in log} == {"", "007", "'=1+1", "café", "$a$ b", "x,y", "''q"}
    assert log[0]["prediction"] == "" and all(row["prediction"] for row in log[1:])
    assert [(s["row"], s["old"], s["new"]) for s in summary["switches"]] == [
        (36, "a", "b"),
        (66, "b", "c"),
    ]
    assert set(summary["classes"]) == set(NAMES)
    hits = [row["label"] == row["prediction"] for row in log[35:65] if row["label"]]
    assert summary["periods"][1]["accuracy"] == sum(hits) / len(hits)
    assert Image.open("whole/accuracy.png").width and Image.open("whole/classes.png").width

    main(["learn", sheet("first.csv", slice(4)), "--out", "parts"])
    main(["learn", sheet("second.csv", slice(4, 37)), "--resume", "parts"])
    main(["learn", sheet("third.csv", slice(37, None)), "--resume", "parts"])
    for row, whole in zip(outputs("parts")[0], log, strict=True):  # other batches round otherwise
        assert float(row["confidence"]) == pytest.approx(float(whole["confidence"]), abs=0.01)
        assert row | {"confidence": whole["confidence"]} == whole
    assert outputs("parts")[1] | {key: summary[key] for key in ("title", "notes")} == summary

    main(["learn", sheet("all.csv", slice(89)), "--out", "short"])
    capsys.readouterr()
    main(["predict", "short", "c89.png"])
    (row,) = csv.DictReader(capsys.readouterr().out.splitlines())
    assert row["prediction"] == log[89]["prediction"]
    assert float(row["confidence"]) == pytest.approx(float(log[89]["confidence"]), abs=0.01)


def test_class_folders(sheet, tmp_path):
    for folder, camera, span in [("old", "a", range(20)), ("new", "b", range(15, 40))]:
        for t in span:
            (tmp_path / folder / f"0{t % 2}").mkdir(parents=True, exist_ok=True)
            shutil.copy(f"{camera}{t}.png", tmp_path / folder / f"0{t % 2}/{t}.png")
    learn("--old", "../old", "--new", "../new", "--out", "run", "--delay", "3")
    summary = outputs("run")[1]
    assert [(p["camera"], p["last_row"]) for p in summary["periods"]] == [("old", 20), ("new", 40)]
    assert list(summary["classes"]) == ["00", "01"]


def test_the_manuals_walk_through(tmp_path, monkeypatch, capsys, tiny_default):
    root = Path(__file__).parents[2]
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(root / "examples/camera_swap.py"))
    for command in re.findall(r"^\$ felis (.*)", (root / "docs/cameras.md").read_text(), re.M):
        if command.startswith("label"):
            sheet = Path("run/to-label.csv")
            sheet.write_bytes(sheet.read_bytes().replace(b".png,,", b".png,ring,", 3))
        main(command.split())
    said = capsys.readouterr().out
    for part in ("thermal is not ready", "480 rows, 443 labelled", "120 images", "479.png,"):
        assert part in said
