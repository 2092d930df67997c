"""A list of late or corrected labels, as tasks for a model."""

from collections.abc import Iterable

from felis_jax.app.feeding import Feeder, Task, path_of
from felis_jax.app.model.record import Entry
from felis_jax.app.model.rounds import Model
from felis_jax.app.sources.labels import Labelled
from felis_jax.app.sources.media import content
from felis_jax.app.sources.rows import Row, Shot, parse_shot
from felis_jax.core.errors import InputError, require

__all__ = ["label_tasks"]


def _still_there(entry: Entry, listed: dict[bytes, Shot]) -> Shot | None:
    """A recorded image's file: the one in the list, or else its own if that is unchanged."""
    if entry.content in listed:
        return listed[entry.content]
    try:
        shot = parse_shot(entry.path or "")
        return shot if content(shot) == entry.content else None
    except InputError:
        return None


def _for_recorded(model: Model, number: int, row: Row, listed: dict[bytes, Shot]) -> Task | None:
    """The label goes to the row, and so to the other cameras' views of the scene too."""
    entries = model.record.images(number)
    shots = {entry.camera: shot for entry in entries if (shot := _still_there(entry, listed))}
    contents = {entry.camera: entry.content for entry in entries if entry.content}
    if row.label != model.record.label(number):
        return Task(row._replace(shots=shots), contents, number)
    behind = any(entry.taught != row.label and entry.camera in shots for entry in entries)
    return Task(row._replace(shots=shots, label=None), contents, number) if behind else None


def label_tasks(model: Model, feeder: Feeder, lines: Iterable[Labelled]) -> list[Task]:
    """The whole list is checked first. An image that the model has not seen is a new row."""
    listed: dict[bytes, Shot] = {}
    wanted: dict[int | tuple[str, bytes], Row] = {}  # by recorded row, or by camera and content
    for shot, label, camera, origin, number in lines:
        if label is None:
            continue
        name = camera or model.roster.latest or "camera"
        row = Row({name: shot}, label, origin, number)
        try:
            listed[digest := content(shot)] = shot
        except InputError as error:
            digest = model.record.content_at(path_of(shot)) or b""  # deleted once learned
            if not model.record.showing(digest, camera):
                feeder.skip(row, shot, error)
                feeder.counts["unreadable"] += 1
                continue
        recorded = [entry.row for entry in model.record.showing(digest, camera)]
        require(
            recorded or camera or len(model.roster.cameras) <= 1,
            f"{origin}: the run has not seen {shot}; say whose it is in a column named camera",
        )
        keys: list[int | tuple[str, bytes]] = [*recorded] or [(name, digest)]
        for key in keys:
            other = wanted.setdefault(key, row)
            require(other.label == label, f"{other.origin} and {origin} give one scene two labels")
    tasks = [
        _for_recorded(model, key, row, listed)
        if isinstance(key, int)
        else Task(row, dict([key]), None)
        for key, row in wanted.items()
    ]
    feeder.counts["known"] += tasks.count(None)
    return [task for task in tasks if task]
