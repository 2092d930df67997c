"""Where a run stands, from its record alone. Nothing here loads JAX."""

import os
import sqlite3
from collections.abc import Mapping
from typing import Any

from felis_jax.app.model.handover import Handover, judge
from felis_jax.app.reports.scores import Entry, tabulated
from felis_jax.app.reports.summary import AROUND
from felis_jax.app.reports.text import Grid, as_lines, handover_text, scored
from felis_jax.app.sources.rows import counted

__all__ = ["origin_of", "standing", "status_text", "verdicts"]

FORMAT_VERSION = 1
_MOST_CLASSES_LISTED = 40
_LATEST = """
SELECT row, camera, label, ifnull(prediction, ''), 0
FROM images CROSS JOIN rows USING (row)
WHERE camera = ? AND label NOT NULL AND row <= ? ORDER BY images.row DESC LIMIT ?
"""


def origin_of(name: str | None, number: int | None) -> str:
    """A row's place in its CSV, as messages give it; empty if it is from anywhere else."""
    return f"{os.path.basename(name)} row {number}" if name and number else ""


def verdicts(db: sqlite3.Connection, notes: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Each handover's verdict, as JSON holds it."""
    found = (judge(Handover(**handover), db) for handover in notes["handovers"])
    return [verdict._asdict() | {"interval": list(verdict.interval)} for verdict in found]


def _latest(db: sqlite3.Connection, camera: str, last_row: int) -> dict[str, Any]:
    """The score of a camera's latest labelled images."""
    lines = db.execute(_LATEST, (camera, last_row, AROUND)).fetchall()
    table = tabulated(Entry(*line) for line in reversed(lines))
    return table.score(table.row.argsort())


def standing(db: sqlite3.Connection, notes: Mapping[str, Any]) -> dict[str, Any]:
    """What `felis status --json` prints, from a saved model's tables and notes."""
    last_rows = dict(db.execute("SELECT camera, max(row) FROM images GROUP BY camera"))
    cameras = {
        camera["name"]: {
            **{key: camera[key] for key in ("kind", "images", "labelled")},
            "crop": notes["crops"].get(camera["name"]),
            "last_row": last_rows.get(camera["name"]),
            "latest": _latest(db, camera["name"], last_rows.get(camera["name"], 0)),
        }
        for camera in notes["cameras"]
    }
    return {
        "format_version": FORMAT_VERSION,
        "method": notes["recipe"]["method"],
        "settings": notes["recipe"],
        "rounds": notes["rounds"],
        "latest": notes["latest"],
        "cameras": cameras,
        "classes": {name: count for name, count in sorted(notes["counts"].items()) if count > 0},
        "handovers": verdicts(db, notes),
        "skipped": db.execute("SELECT count(*) FROM skipped").fetchone()[0],
        "unfinished": {name: one["left"] for name, one in notes["inputs"].items() if one["left"]},
    }


def status_text(found: Mapping[str, Any]) -> str:
    """The same for an operator."""
    cameras = [
        [
            f"{name} (latest)" if name == found["latest"] and len(found["cameras"]) > 1 else name,
            camera["kind"] or "-",
            ",".join(map(str, camera["crop"] or "-")),
            str(camera["images"]),
            str(camera["last_row"] or "-"),
            *scored(camera["latest"])[1:],
        ]
        for name, camera in found["cameras"].items()
    ]
    header = ["camera", "kind", "crop", "images", "last row", "accuracy", "95%", "repeat last"]
    title = f"Cameras, each scored on its last {AROUND} labelled images"
    classes = [f"{name} {count:,}" for name, count in found["classes"].items()]
    listed = classes[:_MOST_CLASSES_LISTED] + ["..."] * (len(classes) > _MOST_CLASSES_LISTED)
    lines = [
        f"{counted(found['rounds'], 'row')}, learned by {found['method']}.",
        f"{counted(len(classes), 'class')}, with their labelled rows: {', '.join(listed) or '-'}.",
    ]
    if found["skipped"]:
        lines.append(f"{counted(found['skipped'], 'unreadable image')} skipped; see report.html.")
    lines += [f"{name} has {counted(n, 'row')} to go." for name, n in found["unfinished"].items()]
    handovers = handover_text(found["handovers"])
    if not handovers and len(cameras) > 1:
        handovers = "No two cameras have seen the same rows, so there is no handover to judge."
    blocks = ["\n".join(lines), as_lines(Grid(title, header, cameras)), handovers]
    return "\n\n".join(filter(None, blocks)) + "\n"
