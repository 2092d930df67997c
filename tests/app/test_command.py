import csv
import json
import platform
import shutil
import time

import pytest
from PIL import Image

from felis_jax import InputError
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
        return list(csv.DictReader(log)), json.load(file)


def test_learn_resume_and_predict_with_the_default_method(sheet, capsys, tmp_path):
    main(["learn", sheet("all.csv"), "--out", "whole", "--width", "2"])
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

    main(["learn", sheet("first.csv", slice(4)), "--out", "parts", "--width", "2"])
    main(["learn", sheet("second.csv", slice(4, 37)), "--resume", "parts"])
    main(["learn", sheet("third.csv", slice(37, None)), "--resume", "parts"])
    assert outputs("parts") == (log, summary)

    main(["learn", sheet("all.csv", slice(89)), "--out", "short", "--width", "2"])
    capsys.readouterr()
    main(["predict", "short", "c89.png"])
    (row,) = csv.DictReader(capsys.readouterr().out.splitlines())
    assert row["prediction"] == log[89]["prediction"]
    assert float(row["confidence"]) == pytest.approx(float(log[89]["confidence"]), abs=2e-4)


def test_a_corrupt_image_names_its_row_and_loses_nothing(sheet, tmp_path):
    learn(sheet("all.csv"), "--out", "whole")
    path = tmp_path / "work/b50.png"
    intact = path.read_bytes()
    path.write_bytes(intact[:60])
    with pytest.raises(InputError, match=r"all\.csv row 52: .*b50\.png.*--resume run"):
        learn("all.csv", "--out", "run")
    path.write_bytes(intact)
    (tmp_path / "work/a3.png").unlink()  # learned already, so not read again
    with pytest.raises(InputError, match="has changed within the 50 rows"):
        learn(sheet("all.csv", slice(1, None)), "--resume", "run")
    learn(sheet("all.csv"), "--resume", "run")
    assert outputs("run") == outputs("whole")


def test_a_killed_run_resumes_to_the_same_result(sheet, python, tmp_path):
    learn(sheet("all.csv"), "--out", "whole")
    flags = ["all.csv", "--method", "odl", "--out", "run", "--save-seconds", "0"]
    process, log = python("-m", "felis_jax", "learn", *flags), tmp_path / "work/run/predictions.csv"
    while process.poll() is None and not (log.exists() and log.read_bytes().count(b"\n") > 8):
        time.sleep(0.01)  # a line reaches the disk as a save begins
    process.kill()
    assert process.wait() < 0, process.stdout.read()
    learn("all.csv", "--resume", "run")
    assert outputs("run") == outputs("whole")


def test_a_grown_file_is_learned_once_and_another_folders_twin_in_full(sheet, tmp_path):
    learn(sheet("all.csv", slice(10)), "--out", "run")
    learn(sheet("all.csv", slice(20)), "--resume", "run")
    assert outputs("run")[1]["rounds"] == 20
    twin = shutil.copytree(tmp_path / "work", tmp_path / "twin")
    learn(str(twin / "all.csv"), "--resume", "run")
    assert outputs("run")[1]["rounds"] == 40


def test_a_log_saved_again_by_a_spreadsheet_is_not_cut(sheet, tmp_path):
    learn(sheet("first.csv", slice(10)), "--out", "run")
    log = tmp_path / "work/run/predictions.csv"
    log.write_bytes(edited := log.read_bytes().replace(b"\n", b"\r\n"))
    with pytest.raises(InputError, match="was changed"):
        learn(sheet("second.csv", slice(10, 20)), "--resume", "run")
    assert log.read_bytes() == edited


def test_rows_left_behind_are_named(sheet, tmp_path, capsys):
    (tmp_path / "work/a6.png").unlink()
    with pytest.raises(InputError, match="row 8"):
        learn(sheet("first.csv", slice(10)), "--out", "run")
    learn(sheet("second.csv", slice(10, 20)), "--resume", "run")
    assert "The last 4 rows of" in capsys.readouterr().err


def test_class_folders(sheet, tmp_path):
    for folder, camera, span in [("old", "a", range(20)), ("new", "b", range(15, 40))]:
        for t in span:
            (tmp_path / folder / f"0{t % 2}").mkdir(parents=True, exist_ok=True)
            shutil.copy(f"{camera}{t}.png", tmp_path / folder / f"0{t % 2}/{t}.png")
    learn("--old", "../old", "--new", "../new", "--out", "run", "--delay", "3")
    summary = outputs("run")[1]
    assert [(p["camera"], p["last_row"]) for p in summary["periods"]] == [("old", 20), ("new", 40)]
    assert list(summary["classes"]) == ["00", "01"]


def test_refusals_leave_a_run_as_it_was(sheet, tmp_path):
    learn(sheet("all.csv", slice(5)), "--out", "run")
    before = outputs("run")
    (tmp_path / "work/many.csv").write_text(
        "label,a\n" + "".join(f"{n},a0.png\n" for n in range(1001))
    )
    for args, cause in [
        ("all.csv --out run", "not empty"),
        ("all.csv --resume run --method ern", "cannot change"),
        ("all.csv --resume nowhere", "no saved model"),
        ("many.csv --resume run", "more than 1,000 classes"),
        ("all.csv --out new --method fesl-c --width 8", "has no width"),
        ("--old . --out new", "either a CSV"),
    ]:
        with pytest.raises(InputError, match=cause):
            learn(*args.split())
    assert outputs("run") == before
    assert not (tmp_path / "work/new").exists()


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc is set up")
def test_the_command_reuses_large_scratch_memory(python):
    code = """
from resource import RUSAGE_SELF, getrusage
from felis_jax.app.cli import main
def rounds():
    for _ in range(2):
        before = getrusage(RUSAGE_SELF).ru_minflt
        b"x" * 50_000_000
    print(getrusage(RUSAGE_SELF).ru_minflt - before)
main.main = rounds
main.felis()
"""
    assert int(python("-c", code).communicate()[0]) < 20  # of 12,000 pages
