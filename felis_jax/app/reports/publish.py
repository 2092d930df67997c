"""Write the files that tell how a run or an evaluation went."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from felis_jax.app.reports.page import page
from felis_jax.app.reports.picks import holds_new_labels, label_sheet, picked
from felis_jax.app.reports.plots import accuracy_plot, classes_plot
from felis_jax.app.reports.scores import Entry, tabulated
from felis_jax.app.reports.summary import summarise
from felis_jax.app.reports.text import summary_text
from felis_jax.app.sources.crop import Crop
from felis_jax.running.files import write_atomically

__all__ = ["Facts", "publish"]


class Facts(NamedTuple):
    """What a report tells beside the predictions."""

    title: str
    notes: Sequence[str] = ()  # how the input was read
    handovers: Sequence[Mapping[str, Any]] = ()
    skipped: Sequence[tuple[str, str]] = ()  # where each unreadable image is listed, and its fault
    crops: Mapping[str, Crop | None] | None = None
    warnings: Sequence[str] = ()
    more: Mapping[str, Any] | None = None  # further keys of the summary


def _write(path: Path, text: str) -> None:
    """A file's name on disk need not be Unicode."""
    write_atomically(path, text.encode(errors="backslashreplace").decode())


def publish(folder: Path, entries: Callable[[], Iterable[Entry]], facts: Facts) -> dict[str, Any]:
    """Write the summary, the plots, report.html and to-label.csv, and return the summary."""
    table = tabulated(entries())
    picks, sheet, warnings = picked(table, entries()), folder / "to-label.csv", [*facts.warnings]
    if holds_new_labels(sheet, entries()):
        warnings.append(f"{sheet} was left as it is: give its labels to felis label, or delete it.")
    elif picks.to_label or sheet.exists():
        _write(sheet, label_sheet(picks.to_label))
    summary = summarise(table) | {
        "title": facts.title,
        "handovers": list(facts.handovers),
        "skipped": [{"origin": origin, "cause": cause} for origin, cause in facts.skipped],
        "notes": list(facts.notes),
        "warnings": warnings,
        **(facts.more or {}),
    }
    _write(folder / "summary.json", json.dumps(summary, indent=1) + "\n")
    _write(folder / "summary.txt", summary_text(summary))
    (folder / "accuracy.png").write_bytes(plot := accuracy_plot(summary))
    (folder / "classes.png").write_bytes(classes_plot(summary))
    _write(folder / "report.html", page(summary, picks, plot, facts.crops or {}))
    return summary
