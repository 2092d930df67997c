"""Accuracy tables as text, Markdown, LaTeX and CSV."""

import csv
import io
from collections.abc import Sequence

from tabulate import tabulate

from experiments.harness.command import Request
from experiments.harness.paper import dataset_title, method_title, published
from experiments.harness.settings import DATASETS, PAPER, SYNTHETIC, Settings, replays, split
from experiments.harness.store import Cell
from felis_jax.methods.registry import METHODS

__all__ = ["caption", "report_table"]


def caption(settings: Settings, datasets: Sequence[str]) -> str:
    """The settings in words."""
    synthetic = any(split(dataset)[0] == SYNTHETIC for dataset in datasets)
    return (
        f"T1 = T2 = {settings.rounds:,}, overlap {settings.overlap:,}, width {settings.width}, "
        f"{settings.protocol} protocol." + synthetic * " Shapes are synthetic images, not CIFAR."
    )


def _statistics(cell: Cell) -> tuple[float | None, float | None]:
    """The mean and the sample deviation, where there are seeds enough for them."""
    scores = cell.values("accuracy")
    return scores.mean() if len(scores) else None, scores.std(ddof=1) if len(scores) > 1 else None


def _entry(cell: Cell, seeds: int, paper: float | None) -> str:
    parts = [" ± ".join(f"{x:.3f}" for x in _statistics(cell) if x is not None)]
    if cell.diverged:
        parts.append(f"({len(cell.diverged)} of {len(cell.runs)} diverged)")
    elif len(cell.runs) != seeds:
        parts.append(f"(n={len(cell.runs)})")
    if paper is not None:
        parts.append(f"[{paper:.3f}]")
    return " ".join(parts).strip()


def report_table(request: Request, name: str, rows: Sequence[str]) -> None:
    """Print and write the stored cells of `rows` and of the methods asked for."""
    store, shown = request.store, {*rows, *request.methods}
    cells = {key: cell for key, cell in store.cells().items() if key[1] in shown}
    datasets = [d for d in DATASETS if any(d == key[0] for key in cells)]
    methods = [m for m in METHODS if any(m == key[1] for key in cells)]
    paper = {key: published(*key) if store.settings == PAPER else None for key in cells}
    seeds = max((len(cell.runs) for cell in cells.values()), default=0)
    entries = {key: _entry(cell, seeds, paper[key]) for key, cell in cells.items()}
    groups: dict[str, list[list[str]]] = {}  # a table each: the paper's rows, and those with replay
    for m in methods:
        row = [method_title(m), *(entries.get((d, m), "not run") for d in datasets)]
        groups.setdefault("Beyond the paper" if replays(m) else "Method", []).append(row)
    spread = f"mean ± deviation of {seeds} seeds" if seeds > 1 else "1 seed"
    title = (
        f"Accuracy after the switch, {spread}"
        f"{'; [the paper]' if any(paper.values()) else ''}. {caption(store.settings, datasets)}"
    )

    def table(style: str) -> str:
        return "\n\n".join(
            tabulate(body, [corner, *map(dataset_title, datasets)], style, disable_numparse=True)
            for corner, body in groups.items()
        )

    print(f"{title}\n\n{table('simple')}")
    store.write(f"{name}.md", f"{title}\n\n{table('github')}\n")
    latex = f"% {title}\n{table('latex_booktabs')}\n"
    store.write(f"{name}.tex", latex.replace("±", r"$\pm$"))
    sheet = csv.writer(text := io.StringIO(), lineterminator="\n")
    sheet.writerow(["dataset", "method", "mean", "deviation", "seeds", "diverged", "paper"])
    for key, cell in cells.items():
        figures = [None if x is None else round(x, 5) for x in _statistics(cell)]
        sheet.writerow([*key, *figures, len(cell.runs), len(cell.diverged), paper[key]])
    store.write(f"{name}.csv", text.getvalue())
