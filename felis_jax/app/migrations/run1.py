"""A run folder of format 1, which knew its rows only by their places in their inputs."""

import csv
import hashlib
import io
import json
import zlib
from argparse import ArgumentParser
from collections import Counter, defaultdict, deque
from contextlib import suppress
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import numpy as np

from felis_jax.app.feeding import path_of
from felis_jax.app.model.cameras import STRETCHED
from felis_jax.app.model.record import Entry, Origin
from felis_jax.app.model.rounds import Model
from felis_jax.app.sources.flags import add_input_flags
from felis_jax.app.sources.inputs import open_source
from felis_jax.app.sources.labels import label_in
from felis_jax.app.sources.media import content
from felis_jax.app.sources.rows import Row, Source, Tally
from felis_jax.core.errors import InputError, require

__all__ = ["bind", "bind_where_found", "read_log"]

_UNEDITED = 0.8  # of an input's labels, for its rows to be taken as still in their places


def read_log(model: Model, path: Path) -> None:
    """Fill the record from predictions.csv. Its images have no content until they are bound."""
    run = model.notes.pop("run", {"log": [0, 0], "inputs": []})
    size, checksum = run["log"]
    written = path.read_bytes()[:size] if path.is_file() else b""
    require(
        zlib.crc32(written) == checksum,
        f"{path} is this format-1 run's only record, and was changed; put the original back",
    )
    held = {row: sights.popitem()[1] for row, sights in model.waiting}
    model.record.db.executescript("DELETE FROM rows; DELETE FROM images;")
    counts: Counter[str] = Counter()
    for row, *texts, confidence in islice(csv.reader(io.StringIO(written.decode())), 1, None):
        camera, label, said = (text.removeprefix("'") or None for text in texts)
        entry = Entry(int(row), 0, str(camera), prediction=said, confidence=float(confidence))
        model.record.add_row(entry.row, label, Origin())
        model.record.put([entry if entry.row in held else entry._replace(taught=label)])
        counts.update([label] if label else [])
        if entry.row in held:
            model.waiting[entry.row - model.waiting[0].row].sights[entry.camera] = held[entry.row]
    model.classes.counts = counts
    for old in run["inputs"]:
        unbound = {"frames": old["frames"], "digest": old["digest"]}
        model.inputs[old["name"]] = {"left": old["total"] - old["frames"], "unbound": unbound}


def _in_old_order(source: Source, seed: int) -> list[Row]:
    """Format 1 shuffled each part of a pair of class folders by one generator."""
    if " with " not in source.name or not set(source.cameras) <= {"old", "new"}:
        return list(source)
    rng, rows = np.random.default_rng(seed), []
    for _, found in groupby(source, lambda row: list(row.shots)):
        part = sorted(found, key=lambda row: row.origin)
        rows += [part[i] for i in rng.permutation(len(part))]
    return rows


def _digest(rows: list[Row]) -> str:
    digest = ""
    for row in rows:
        files = sorted((camera, shot.path.parts[-2:]) for camera, shot in row.shots.items())
        digest = hashlib.sha256(json.dumps([digest, row.label, files]).encode()).hexdigest()[:16]
    return digest


def _places(rows: list[Row], free: list[Any], digest: str, same_name: bool) -> list[int]:
    """The recorded row of each, among the `free` numbers and labels; none for another input."""
    if _digest(rows) == digest:  # by label, since another input may have come in between
        by_label: dict[str | None, deque[int]] = defaultdict(deque)
        for number, label in free:
            by_label[label].append(number)
        return [by_label[row.label].popleft() for row in rows if by_label[row.label]]
    labels = [label and label_in(label, Tally()) for _, label in free]
    agreed = sum(old in (None, row.label) for row, old in zip(rows, labels, strict=False))
    edited = same_name and agreed >= _UNEDITED * len(rows)
    return [number for number, _ in free[: len(rows)]] if edited else []


def _bind_row(model: Model, number: int, row: Row, name: str) -> None:
    lead = model.record.images(number)[0]
    for place, (camera, shot) in enumerate(row.shots.items(), 1):
        entry = lead if camera == lead.camera else Entry(number, place, camera, taught=lead.taught)
        try:
            digest = content(shot)
        except InputError:  # deleted since; it is still known by its path
            digest = path_of(shot).encode()
        setting = json.dumps(STRETCHED)
        model.record.put([entry._replace(content=digest, path=path_of(shot), setting=setting)])
    update = "UPDATE rows SET input = ?, number = ? WHERE row = ?"
    model.record.db.execute(update, (name, row.number, number))


def bind(model: Model, source: Source) -> None:
    """If this is an input of the format-1 run, tell the record which images its rows had."""
    earlier = 0  # rows of the inputs before, that are not bound
    for name, old in model.inputs.items():
        if unbound := old.get("unbound"):
            rows = _in_old_order(source, model.recipe["seed"])[: unbound["frames"]]
            query = "SELECT row, label FROM rows WHERE input IS NULL ORDER BY row"
            free = model.record.db.execute(query).fetchall()[earlier:]
            places = _places(rows, free, unbound["digest"], name == source.name)
            if len(places) == len(rows) > 0:
                for number, row in zip(places, rows, strict=True):
                    _bind_row(model, number, row, name)
                del old["unbound"]
                return
            earlier += unbound["frames"]


def bind_where_found(model: Model) -> None:
    """Bind each input that is still where the format-1 run had it."""
    add_input_flags(parser := ArgumentParser())
    for name in [name for name, old in model.inputs.items() if "unbound" in old]:
        old, _, new = name.partition(" with ")
        words = (
            [name] if Path(name).is_file() else ["--old", old, "--new", new, "--class-level", "1"]
        )
        with suppress(InputError, OSError):  # it may yet be given from where it is now
            bind(model, open_source(parser.parse_args([*words, "--keep-case"])))
