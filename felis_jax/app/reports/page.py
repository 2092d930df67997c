"""report.html: one file that needs no other, and no script."""

import base64
import io
from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import Any, NamedTuple

import jinja2
import numpy as np
from PIL import Image

from felis_jax.app.reports.picks import Picks
from felis_jax.app.reports.scores import Entry
from felis_jax.app.reports.text import advice, grids, handover_grid, headline
from felis_jax.app.sources.arrays import is_measurement
from felis_jax.app.sources.crop import Crop
from felis_jax.app.sources.media import Decoded, decoded
from felis_jax.app.sources.rows import Row, parse_shot
from felis_jax.app.sources.scale import apply

__all__ = ["page"]

_THUMBNAILS, _SIDE = 24, 128
_MOST_CLASSES, _MOST_SKIPPED = 40, 200


class _Card(NamedTuple):
    entry: Entry
    name: str
    picture: str  # empty if the file cannot be read any more


def _inline(data: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def _thumbnail(frame: Decoded) -> str:
    if not isinstance(frame, np.ndarray):
        return ""
    if is_measurement(frame):
        frame = (255 * apply(frame, ())[..., 1:].mean(axis=2)).astype(np.uint8)  # its contrast
    Image.fromarray(frame).save(file := io.BytesIO(), "JPEG", quality=80)
    return _inline(file.getvalue(), "jpeg")


def _cards(entries: Sequence[Entry], crops: Mapping[str, Crop | None]) -> list[_Card]:
    """Each image as the model saw it: cropped, and made square."""
    entries = entries[:_THUMBNAILS]
    rows = [Row({entry.camera: parse_shot(entry.image)}, None, "") for entry in entries]
    cards = []
    for entry, (row, frames) in zip(entries, decoded(rows, (_SIDE, _SIDE), crops), strict=True):
        shot = row.shots[entry.camera]
        name = "/".join(shot.path.parts[-2:]) + shot.part
        cards.append(_Card(entry, name, _thumbnail(frames[entry.camera])))
    return cards


def _matrix_classes(confusion: Mapping[str, Mapping[str, int]]) -> list[str]:
    """The classes of the matrix: all, or those that take part in the most mistakes."""
    mistakes = dict.fromkeys(confusion, 0)
    for label, counts in confusion.items():
        for prediction, count in counts.items():
            if prediction and prediction != label:
                mistakes[label] += count
                mistakes[prediction] = mistakes.get(prediction, 0) + count
    return sorted(sorted(mistakes, key=lambda name: -mistakes[name])[:_MOST_CLASSES])


def page(
    summary: Mapping[str, Any], picks: Picks, plot: bytes, crops: Mapping[str, Crop | None]
) -> str:
    """The page's text. Every name in it is escaped."""
    template = jinja2.Template(
        files(__package__).joinpath("report.html").read_text("utf-8"),
        autoescape=True,
        trim_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    return template.render(
        summary=summary,
        headline=headline(summary),
        verdicts=[(h["verdict"] == "ready", advice(h)) for h in summary["handovers"]],
        handovers=handover_grid(summary["handovers"]),
        plot=_inline(plot, "png"),
        grids=grids(summary),
        classes=_matrix_classes(summary["confusion"]),
        mistakes=_cards(picks.mistakes, crops),
        to_label=_cards(picks.to_label, crops),
        listed=len(picks.to_label),
        skipped=summary["skipped"][:_MOST_SKIPPED],
    )
