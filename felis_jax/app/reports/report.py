"""A run's summary as text and as plots."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from tabulate import tabulate

from felis_jax.app.reports.summary import AROUND

__all__ = ["draw_summary", "summary_text"]

_MOST_CLASSES_DRAWN = 40


def _accuracy(part: dict[str, Any]) -> str:
    return "no labels" if part["accuracy"] is None else f"{part['accuracy']:.3f}"


def summary_text(summary: dict[str, Any]) -> str:
    """The summary's tables."""
    tables: dict[tuple[str, ...], list[Any]] = {
        ("camera", "rows", "accuracy"): [
            (p["camera"], f"{p['first_row']}-{p['last_row']}", _accuracy(p))
            for p in summary["periods"]
        ],
        ("switch", "row", f"{AROUND} rows before", f"{AROUND} rows after"): [
            (f"{s['old']} -> {s['new']}", s["row"], _accuracy(s["before"]), _accuracy(s["after"]))
            for s in summary["switches"]
        ],
        ("class", "labelled", "accuracy"): [
            (name, part["labelled"], _accuracy(part)) for name, part in summary["classes"].items()
        ],
    }
    head = (
        f"{summary['rounds']} rounds, {summary['labelled']} labelled; accuracy {_accuracy(summary)}"
    )
    texts = [tabulate(rows, names, disable_numparse=True) for names, rows in tables.items() if rows]
    return "\n\n".join([head, *texts]) + "\n"


def draw_summary(summary: dict[str, Any], folder: Path) -> None:
    """`accuracy.png`, over time with the switches marked, and `classes.png`."""
    windows, figure = summary["windows"], Figure((8, 3.5), layout="constrained")
    axes = figure.add_subplot(xlabel="row", ylabel="accuracy", ylim=(-0.02, 1.02))
    centres = [(w["first_row"] + w["last_row"]) / 2 for w in windows]
    axes.plot(centres, np.array([w["accuracy"] for w in windows], float), marker=".")
    if rows := [switch["row"] for switch in summary["switches"]]:
        axes.vlines(rows, 0, 1, colors="0.5", linestyles="dashed", label="camera switch", zorder=0)
        axes.legend(loc="lower right")
    figure.savefig(folder / "accuracy.png", dpi=150)

    scores = {name: part["accuracy"] for name, part in summary["classes"].items()}
    names = sorted(scores, key=scores.__getitem__)[:_MOST_CLASSES_DRAWN]
    figure = Figure((6, 1.5 + 0.22 * len(names)), layout="constrained")
    title = f"The {len(names)} weakest of {len(scores)} classes" * (len(names) < len(scores))
    axes = figure.add_subplot(xlabel="accuracy", xlim=(0, 1), title=title)
    axes.barh(range(len(names)), [scores[name] for name in names])
    axes.set_yticks(range(len(names)), [name[:40] for name in names], parse_math=False)
    figure.savefig(folder / "classes.png", dpi=150)
