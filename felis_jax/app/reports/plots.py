"""A summary's two plots, as PNG."""

import io
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.figure import Figure

__all__ = ["accuracy_plot", "classes_plot"]

_MOST_CLASSES, _MOST_NAMED_CAMERAS = 40, 10
_LONGEST_NAME = 30


def _png(figure: Figure) -> bytes:
    with warnings.catch_warnings():  # the page's tables show a name that this font cannot
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(file := io.BytesIO(), format="png", dpi=150)
    return file.getvalue()


def _curve(windows: list[dict[str, Any]], key: str) -> tuple[list[float], np.ndarray]:
    centres = [(window["first_row"] + window["last_row"]) / 2 for window in windows]
    return centres, np.array([window[key] for window in windows], float)


def accuracy_plot(summary: Mapping[str, Any]) -> bytes:
    """Each camera's accuracy over time, pale where it is second in a pair, with the switches."""
    figure = Figure((9, 3.2), layout="constrained")
    axes = figure.add_subplot(xlabel="row", ylabel="accuracy", ylim=(-0.02, 1.02))
    axes.set_xlim(0, max((p["last_row"] for p in summary["periods"]), default=0) + 1)
    axes.spines[["top", "right"]].set_visible(False)
    cameras, named = list(summary["cameras"]), {}
    for period in summary["periods"]:
        colour = f"C{cameras.index(period['camera'])}"
        curve = _curve(period["windows"], "accuracy")
        named[period["camera"]] = axes.plot(*curve, color=colour, marker=".")[0]
    for number, (name, camera) in enumerate(summary["cameras"].items()):
        curve = _curve(camera["windows_in_pairs"], "accuracy")
        named.setdefault(name, axes.plot(*curve, color=f"C{number}", alpha=0.45)[0])
    keys: list[tuple[Artist, str]] = []
    if len(named) <= _MOST_NAMED_CAMERAS:
        keys += [(line, name) for name, line in named.items()]
    repeat = axes.plot(*_curve(summary["windows"], "repeat_last"), ":", color="0.45", zorder=1)
    keys.append((repeat[0], "repeat last label"))
    if rows := [switch["row"] for switch in summary["switches"]]:
        keys.append((axes.vlines(rows, 0, 1, "0.2", "dashed", linewidth=1, zorder=0), "switch"))
    lines, names = [line for line, _ in keys], [name[:_LONGEST_NAME] for _, name in keys]
    for text in figure.legend(lines, names, loc="outside right upper", frameon=False).get_texts():
        text.set_parse_math(False)
    return _png(figure)


def classes_plot(summary: Mapping[str, Any]) -> bytes:
    """The accuracy of each class, or of the weakest."""
    scores = {name: part["accuracy"] for name, part in summary["classes"].items()}
    names = sorted(scores, key=scores.__getitem__)[:_MOST_CLASSES]
    figure = Figure((6, 1.5 + 0.22 * len(names)), layout="constrained")
    title = f"The {len(names)} weakest of {len(scores)} classes" if len(names) < len(scores) else ""
    axes = figure.add_subplot(xlabel="accuracy", xlim=(0, 1), title=title)
    axes.barh(range(len(names)), [scores[name] for name in names])
    axes.set_yticks(range(len(names)), [name[:_LONGEST_NAME] for name in names], parse_math=False)
    return _png(figure)
