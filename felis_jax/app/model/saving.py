"""A model, to and from its file."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from felis_jax.app.model import storage
from felis_jax.app.model.cameras import Roster
from felis_jax.app.model.classes import Classes
from felis_jax.app.model.programs import filled
from felis_jax.app.model.recipe import recipe_for
from felis_jax.app.model.rounds import Model, Waiting
from felis_jax.core.errors import require
from felis_jax.running.checkpoints import by_name

__all__ = ["describe", "load", "save"]


def _backbone(model: Model) -> dict[str, str] | None:
    frozen = model.models.programs.learner.frozen
    return frozen.facts if frozen else None


def describe(model: Model) -> dict[str, Any]:
    """All of a model but its arrays and its record, as JSON can hold it."""
    return model.roster.describe() | {
        "recipe": model.recipe,
        "backbone": _backbone(model),
        "rounds": model.rounds,
        "classes": model.classes.names,
        "counts": model.classes.counts,
        "inputs": model.inputs,
        "models": model.models.describe(),
        "waiting": [[row, sorted(sights)] for row, sights in model.waiting],
        "notes": model.notes,
    }


def _arrays(model: Model) -> Iterator[tuple[str, Any]]:
    yield from model.models.arrays()
    waiting = [[sights[camera] for camera in sorted(sights)] for _, sights in model.waiting]
    yield from by_name(waiting, "waiting/").items()


def save(model: Model, folder: Path) -> None:
    """Store everything."""
    storage.save(folder, model.record, describe(model), _arrays(model))


def load(folder: Path, backbone: str | Path | None, record: bool) -> Model:
    """The inverse of `save`. `backbone` is another place for the same weights."""
    with storage.opened(folder) as saved:
        notes = saved.notes
        settings = notes["recipe"] | ({"backbone": backbone} if backbone else {})
        method, seed, delay = (settings.pop(name) for name in ("method", "seed", "delay"))
        model = Model(
            recipe_for(method, seed, delay, settings),
            Classes(notes["classes"], notes["counts"]),
            Roster.described_by(notes),
            notes["rounds"],
        )
        if (found := _backbone(model)) and (wanted := notes["backbone"]):
            require(
                found["digest"] == wanted["digest"],
                f"the model in {folder} was taught on the weights of {wanted['backbone']} with "
                f"digest {wanted['digest']}; those of {found['backbone']} have {found['digest']}",
            )
        model.inputs, model.notes = notes["inputs"], notes["notes"]
        model.models.restore(notes["models"], saved.arrays)
        like = [[model.models.programs.blank_sight for _ in names] for _, names in notes["waiting"]]
        for (row, names), sights in zip(
            notes["waiting"], filled(like, saved.arrays("waiting/")), strict=True
        ):
            model.waiting.append(Waiting(row, dict(zip(names, sights, strict=True))))
        if record:
            saved.copy_into(model.record)
    return model
