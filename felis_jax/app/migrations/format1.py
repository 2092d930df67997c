"""A model of format 1: an orbax checkpoint of one state, which was its last camera's."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np

from felis_jax.app.model.cameras import Roster
from felis_jax.app.model.classes import Classes
from felis_jax.app.model.programs import filled
from felis_jax.app.model.recipe import recipe_for
from felis_jax.app.model.record import Entry, Origin
from felis_jax.app.model.rounds import Model, Waiting
from felis_jax.running.checkpoints import Checkpoints

__all__ = ["latest_step", "load"]

Arrays = dict[str, np.ndarray]


def latest_step(folder: Path) -> Path | None:
    """The checkpoint in a model's folder, if there is a whole one."""
    steps = [p.parent for p in folder.glob("*/_CHECKPOINT_METADATA") if p.parent.name.isdecimal()]
    return max(steps, key=lambda step: int(step.name), default=None)


def _read(step: Path) -> tuple[dict[str, Any], Arrays]:
    with tempfile.TemporaryDirectory() as plain:  # orbax takes a [ in a path for a pattern
        shutil.copytree(step, Path(plain, step.name))
        checkpoints = Checkpoints(plain)
        return checkpoints.notes(), checkpoints.arrays()


def _hold_back(model: Model, arrays: Arrays, camera: str) -> None:
    """Move the rounds that a delay was holding from the state's ring to the model's queue."""
    places = np.roll(np.arange(len(arrays["labels"])), -arrays["oldest"])
    places = places[arrays["views-valid"][places]]
    model.rounds = max(model.rounds, len(places))
    for row, place in enumerate(places, model.rounds - len(places) + 1):
        index, pixels = arrays["labels"][place], arrays["views-pixels"][place] / 4 + 0.5
        model.record.add_row(row, model.classes.names[index] if index >= 0 else None, Origin())
        model.record.put([Entry(row, 0, camera)])
        model.waiting.append(Waiting(row, {camera: np.broadcast_to(pixels, (*model.size, 3))}))


def load(step: Path) -> Model:
    """The model, with that camera as its only one. It has no record of the rows so far."""
    notes, arrays = _read(step)
    settings, names = notes["recipe"], notes["classes"]
    method, seed, delay = (settings.pop(name) for name in ("method", "seed", "delay"))
    classes = Classes(names, dict.fromkeys(names, 1))
    model = Model(recipe_for(method, seed, delay, settings), classes, Roster(), notes["rounds"])
    model.notes = notes["notes"]
    camera = notes["cameras"]["current"] or "camera"
    if model.rounds or delay:
        model.roster.add(camera, None).labelled = model.rounds
        model.roster.switches([camera])
    if delay:
        _hold_back(model, arrays, camera)
        arrays = {n.removeprefix("model-"): x for n, x in arrays.items() if n.startswith("model-")}
    programs = model.models.programs
    model.models.put(0, jax.device_put(filled(programs.layout(set(arrays)), arrays)))
    return model
