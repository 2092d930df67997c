"""What the figures share: a panel for each data set, seed bands, and the output files."""

import math
from collections.abc import Callable

import jax
import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from experiments.harness.command import Request
from experiments.harness.paper import TABLE3, dataset_title, method_title
from experiments.harness.settings import Settings, replays
from experiments.harness.tables import caption
from felis_jax.core.errors import require
from felis_jax.methods.registry import METHODS

__all__ = ["band", "curve_panels", "mark_overlap", "save_figure"]


def band(axes: Axes, x: np.ndarray, runs: np.ndarray, label: str, colour: object) -> None:
    """The mean of `[seeds, points]`, with one deviation either side."""
    mean = runs.mean(axis=0)
    axes.plot(x, mean, label=label, color=colour, linewidth=1.2)
    if len(runs) > 1:
        spread = runs.std(axis=0, ddof=1)
        axes.fill_between(x, mean - spread, mean + spread, color=colour, alpha=0.18, linewidth=0)


def mark_overlap(axes: Axes, settings: Settings) -> None:
    """Shade the overlap on an axis of rounds."""
    start = settings.rounds - settings.overlap
    axes.axvspan(start, settings.rounds, color="0.85", zorder=0, label="overlap")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)
    axes.margins(x=0)


def save_figure(figure: Figure, request: Request, name: str, note: str) -> None:
    """Write PNG and PDF."""
    figure.suptitle(f"{note}\n{caption(request.store.settings, request.datasets)}", fontsize=9)
    if jax.process_index() == 0:
        path = request.store.out / name
        figure.savefig(f"{path}.png", dpi=150)
        figure.savefig(f"{path}.pdf", metadata={"CreationDate": None})
        print(f"wrote {path}.png and .pdf")


def curve_panels(
    request: Request, name: str, curve: str, label: str, x: Callable[[Settings], np.ndarray]
) -> None:
    """One stored curve of each method, in a panel for each data set."""
    store, datasets, methods = request
    asked = {k: c for k, c in store.cells().items() if k[0] in datasets and k[1] in methods}
    runs = {key: values for key, cell in asked.items() if len(values := cell.values(curve))}
    require(runs, f"{store.out} has no finished run of these methods on these data sets")
    columns = min(len(datasets), 3)
    rows = math.ceil(len(datasets) / columns)
    figure = Figure((max(3.3 * columns, 7), 2.7 * rows + 1.1), layout="constrained")
    others = [method for method in METHODS if method != "ern-lrm"]
    colours = [*colormaps["tab10"](range(len(TABLE3) - 1)), *colormaps["Set2"](range(8))]
    palette = dict(zip(others, colours, strict=False)) | {"ern-lrm": "black"}
    legend: dict[str, Artist] = {}
    for panel, dataset in enumerate(datasets):
        axes = figure.add_subplot(rows, columns, panel + 1)
        for method in (m for m in methods if (dataset, m) in runs):
            values = runs[dataset, method]
            name_shown = method_title(method) + " (beyond the paper)" * replays(method)
            band(axes, x(store.settings), values, name_shown, palette[method])
        mark_overlap(axes, store.settings)
        axes.set(title=dataset_title(dataset), xlabel="round", ylabel=label)
        legend |= {text: line for line, text in zip(*axes.get_legend_handles_labels(), strict=True)}
    figure.legend(legend.values(), list(legend), loc="outside lower center", ncols=5, frameon=False)
    seeds = " or ".join(map(str, sorted({len(values) for values in runs.values()})))
    diverged = sum(len(cell.diverged) for cell in asked.values())
    note = f"Mean and deviation over {seeds} seed(s)." + f" {diverged} diverged." * (diverged > 0)
    save_figure(figure, request, name, note)
