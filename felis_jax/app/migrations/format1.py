"""A model of format 1: an orbax checkpoint of one state, which was its last camera's."""

import shutil
import tempfile
from itertools import islice
from pathlib import Path
from typing import Any

import jax
import numpy as np

from felis_jax.app.migrations.plus import plus_state, waiting_pixels
from felis_jax.app.model.cameras import Roster
from felis_jax.app.model.classes import Classes
from felis_jax.app.model.programs import filled
from felis_jax.app.model.recipe import recipe_for
from felis_jax.app.model.record import Entry, Origin
from felis_jax.app.model.rounds import Model, Waiting
from felis_jax.core.errors import InputError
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
        try:
            return checkpoints.notes(), checkpoints.arrays()
        except InputError as error:
            raise InputError(str(error).replace(plain, str(step.parent))) from error


def _unit(pixels: np.ndarray, model: Model) -> np.ndarray:
    """Standardised pixels, flat or not, as the sight of them."""
    return np.broadcast_to(pixels.reshape(*model.size, -1) / 4 + 0.5, (*model.size, 3))


def _hold_back(model: Model, ring: Arrays, state: Arrays, camera: str) -> None:
    """Move the rounds that a delay was holding from the state's ring to the model's queue."""
    places = np.roll(np.arange(len(ring["labels"])), -ring["oldest"])
    places = places[ring["views-valid"][places]]
    model.rounds = max(model.rounds, len(places))
    for row, place in enumerate(places, model.rounds - len(places) + 1):
        index, pixels = ring["labels"][place], ring["views-pixels"][place]
        if "views-camera" in ring:
            pixels = waiting_pixels(state, pixels, ring["views-camera"][place])
        model.record.add_row(row, model.classes.names[index] if index >= 0 else None, Origin())
        model.record.put([Entry(row, 0, camera)])
        model.waiting.append(Waiting(row, {camera: _unit(pixels, model)}))


def _carry_on_overlap(model: Model, state: Arrays, old: str, new: str) -> None:
    """FELIS+ kept an unfinished overlap's pairs with the old camera; they are the new one's."""
    model.roster.add(new, model.roster.cameras[old]).parent = old
    model.models.add(1, 0)
    for pair in islice(
        zip(state["pairs-old"], state["pairs-new"], strict=True), int(state["pairs-seen"])
    ):
        old_sight, new_sight = (_unit(pixels, model) for pixels in pair)
        model.models.pair(1, new_sight, 0, old_sight, model.classes.index(None))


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
    state, programs = arrays, model.models.programs
    if delay:
        state = {n.removeprefix("model-"): x for n, x in arrays.items() if n.startswith("model-")}
        _hold_back(model, arrays, state, camera)
    if method == "felis-plus":
        model.models.put(0, plus_state(state, programs.init(jax.random.key(seed))))
        if incoming := notes["cameras"]["incoming"]:
            _carry_on_overlap(model, state, camera, incoming)
    else:
        model.models.put(0, jax.device_put(filled(programs.layout(set(state)), state)))
    return model
