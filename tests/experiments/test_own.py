"""A user's own method, images and shift."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import felis_jax as fj
from experiments import figure4, table3
from experiments.harness import train
from experiments.harness.own_images import load_images
from experiments.harness.settings import Settings
from experiments.harness.store import Store
from felis_jax.streams import CameraChange, coloured_shapes

MODULE = """
import felis_jax as fj

def _tiny_(num_classes, width, **options):
    return fj.odl(num_classes, width=width, depth=2, learning_rate={rate}, **options)

def small(images, rng):
    return {gain} * images[:, ::2, ::2]

def needy(num_classes, depth): ...
def nothing(num_classes): ...
def flat(images, rng): return images[0]
"""
DATA = coloured_shapes(60, side=12)


@pytest.fixture
def module(tmp_path, monkeypatch):
    """Write `mine.py` into the current directory, which is not on the path."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [p for p in sys.path if p])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(rate=0.01, gain=1.0, more=""):
        sys.modules.pop("mine", None)
        Path("mine.py").write_text(MODULE.format(rate=rate, gain=gain) + more)

    write()
    np.savez("=my|shapes.npz", images=DATA.images, labels=DATA.labels)
    yield write
    sys.modules.pop("mine", None)


def run(flags, command=table3):
    command.main(f"--preset demo --seeds 1 --out out {flags}".split())
    return Store(Path("out"), Settings(60, 12, 8)).cells()


def test_a_method_on_images_under_a_shift_all_of_them_the_users(module, capsys, monkeypatch):
    cells = run("--methods mine:_tiny_ fesl-c --images =my|shapes.npz --shifts chc mine:small")
    mine = sys.modules["mine"]
    for shift, name in [("chc", "chc"), (mine.small, "mine:small")]:
        learner = mine._tiny_(6, 8, image_shape=(12, 12, 3))
        trace = fj.run(learner, CameraChange(DATA, shift, 60, 12)).trace
        stored = cells[f"_my_shapes.npz-{name}", "mine:_tiny_"].runs[0]
        assert stored["accuracy"] == trace.accuracy(60)[0]
        assert stored["average_loss"][-1] == pytest.approx(trace.loss.mean(), abs=6e-4)
    assert not any(set(path.name) & set(':|<>"?*') for path in Path("out").rglob("*"))
    assert r"| mine:\_tiny\_ " in Path("out/table3.md").read_text("utf-8")
    assert r"mine:\_tiny\_ " in Path("out/table3.tex").read_text("utf-8")
    assert "=" not in Path("out/table3.csv").read_text()

    printed = capsys.readouterr().out
    Path("mine.py").unlink()
    del sys.modules["mine"]
    run("--no-train --rounds 60 --overlap 12")
    assert capsys.readouterr().out == printed
    run("--no-train --methods mine:_tiny_ --images =my|shapes.npz", figure4)


def test_edited_code_never_shows_stale_cells(module, monkeypatch):
    flags = "--methods mine:_tiny_ --images =my|shapes.npz --shifts mine:small"
    key, earlier = (("_my_shapes.npz-mine:small", m) for m in ("mine:_tiny_", "mine:_tiny_@1"))
    first = run(flags)[key]
    module(rate=0.05)
    cells = run(flags)
    assert cells[earlier] == first
    assert cells[key].runs[0]["average_loss"] != first.runs[0]["average_loss"]

    monkeypatch.setattr(train.Trainer, "_grow", None)
    module(more="# The first version again, which need not run again.")
    run(flags)
    revisions = json.loads(Path("out/results.json").read_text())["cells"]
    assert [(c["method"], c["revision"]) for c in revisions] == [(key[1], 1), (f"{key[1]}@2", 2)]
    module(gain=0.5)
    with pytest.raises(fj.InputError, match=r"another copy of .*mine:small"):
        run(flags)


def test_class_folders_equal_the_same_arrays(tmp_path):
    order = np.argsort(DATA.labels, kind="stable")
    for index, (image, label) in enumerate(zip(DATA.images, DATA.labels, strict=True)):
        (folder := tmp_path / "photos" / f"class {label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[:10]).save(folder / f"{index:02}.png")
    names = np.array([f"class {label}" for label in DATA.labels])
    np.savez(tmp_path / "a.npz", images=DATA.images[order, :10], labels=names[order])
    for path in ("photos", "a.npz"):
        loaded = load_images(tmp_path / path, None)
        np.testing.assert_array_equal(loaded.images, DATA.images[order, :10])
        np.testing.assert_array_equal(loaded.labels, DATA.labels[order])

    Image.new("RGB", (40, 30)).save(folder / "other.png")
    with pytest.raises(fj.InputError, match=r"other.png is 30 x 40.*--image-size"):
        load_images(tmp_path / "photos", None)
    assert load_images(tmp_path / "photos", (9, 16)).images.shape == (61, 9, 16, 3)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--methods absent:make", "cannot import absent"),
        ("--methods mine:absent", "has no function absent"),
        ("--methods mine.py:_tiny_", "must be module:function"),
        ("--methods mine:needy", "depth"),
        ("--methods mine:nothing", "returned a NoneType"),
        ("--shifts mine:nothing", r"shift\(images, rng\)"),
        ("--shifts mine:flat", r"must return \[N, H, W, C\]"),
        ("--shifts fog", "unknown shift 'fog'"),
        ("--images absent", "does not exist"),
        ("--images mine.py", "neither a folder nor an .npz"),
        ("--images keras.npz", "has x_train"),
        ("--images floats.npz", "0..1"),
        ("--images one.npz", "two classes"),
    ],
)
def test_mistakes_are_named(module, flags, cause):
    np.savez("keras.npz", x_train=DATA.images)
    np.savez("floats.npz", images=DATA.images.astype(np.float32), labels=DATA.labels)
    np.savez("one.npz", images=DATA.images, labels=0 * DATA.labels)
    with pytest.raises(fj.InputError, match=cause):
        run(f"--methods odl {flags}")
