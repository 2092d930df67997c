"""The trials of FELIS+ as tables and as the recovery plot."""

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from experiments.harness import trials
from experiments.harness.plan import Job
from experiments.harness.scores import switch_windows
from experiments.harness.store import Cell, Cells, Request
from experiments.reports.figures import band, marked, save_figure
from experiments.reports.tables import Table, escaped, markdown, publish
from experiments.reports.words import caption, dataset_title, method_title, seed_count, source_title
from felis_jax.methods.registry import METHODS

__all__ = ["TrialReport"]

Hits = dict[int, np.ndarray]
"""For each stored seed, 1 in the rounds predicted correctly; all NaN if it diverged."""


def _title(trial: Job) -> str:
    name = trial.name.removeprefix("cycles-")
    if name in ("overlap", "short-overlap"):
        return f"overlap {trial.overlap:,}"
    return name.replace("-", " ")


def _entry(runs: Hits, window: slice, reference: Hits) -> str:
    """The mean over seeds, and its difference from the reference on the same seeds."""
    if not runs:
        return "not run"
    scores = {seed: correct[window].mean() for seed, correct in runs.items()}
    if diverged := int(np.isnan(list(scores.values())).sum()):
        return f"{diverged} of {len(runs)} diverged"
    gaps = [scores[seed] - reference[seed][window].mean() for seed in scores if seed in reference]
    gap = f" ({np.mean(gaps):+.3f})" if gaps else ""
    return f"{np.mean(list(scores.values())):.3f}{gap}, n={len(runs)}"


class TrialReport:
    """Reports the stored trials of one revision of FELIS+, beside the cells of `request`."""

    def __init__(self, request: Request, stored: Cells, source: str, revision: int) -> None:
        self._request, self._stored, self._source = request, stored, source
        self._settings = request.store.settings
        self._natives = trials.natives(self._settings)
        present = revision == METHODS[trials.METHOD].revision
        self._learner = method_title(trials.METHOD if present else f"{trials.METHOD}@{revision}")

    def hits(self, shift: str, trial: Job) -> Hits:
        """A trial's stored runs."""
        cell = self._stored.get((f"{self._source}-{shift}", trial.name), Cell({}))
        return {
            seed: np.array(list(run.get("correct", [np.nan] * trial.stop)), float)
            for seed, run in cell.runs.items()
        }

    def ablation(self) -> None:
        """What each ingredient is worth."""
        whole, *others = trials.ablations(self._settings)
        period, reference = slice(self._settings.rounds, None), self.hits("chc", whole)
        table = [
            ["Learner", dataset_title(f"{self._source}-chc")],
            [self._learner, _entry(reference, period, {})],
            *([_title(t), _entry(self.hits("chc", t), period, reference)] for t in others),
        ]
        self._write("ablation", "Accuracy after the switch (less the first row's)", table)

    def shifts(self) -> None:
        """One switch to each camera, against that camera from the start."""
        window, runs = trials.early_window(self._settings), trials.switches(self._settings)
        rows = [self._row(s, window, [self.hits(s, t) for t in runs]) for s in trials.CAMERAS]
        self._write_switches("shifts", window, runs, rows)
        self._draw(window)

    def cycles(self) -> None:
        """Five switches in a row, each against its camera from the start."""
        windows, runs = trials.cycle_windows(self._settings), trials.cycles(self._settings)
        hits = [self.hits(trials.CYCLE[-1], trial) for trial in runs]
        rows = [self._row(s, w, hits) for s, w in zip(trials.CYCLE, windows, strict=True)]
        self._write_switches("cycles", windows[0], runs, rows)

    def _row(self, shift: str, window: slice, runs: list[Hits]) -> list[str]:
        native = self.hits(shift, self._natives[shift])
        entries = [_entry(hits, window, native) for hits in runs]
        return [shift, f"{window.start:,}", _entry(native, window, {}), *entries]

    def _write_switches(self, name: str, window: slice, runs: list[Job], rows: Table) -> None:
        title = (
            f"{self._learner} on {source_title(self._source)}: accuracy over the "
            f"{window.stop - window.start:,} rounds after a switch (less that of the native run, "
            "which has the new camera from the start)"
        )
        self._write(name, title, [["New camera", "At round", "native", *map(_title, runs)], *rows])

    def _write(self, name: str, title: str, table: Table) -> None:
        text = f"{title}; mean of n seeds. {caption(self._settings, [f'{self._source}-chc'])}"
        publish(self._request.store, name, f"{escaped(text)}\n\n{markdown(table)}")

    def _panel(self, axes: Axes, shift: str, window: slice) -> None:
        edges = switch_windows(self._settings)
        shown = abs(edges - window.start) <= window.stop - window.start
        within, edges = shown[:-1] & shown[1:], edges[shown]
        long, short, *_, none = trials.switches(self._settings)
        drawn, curves = {"0.5": self._natives[shift], "C0": long, "C2": short, "C3": none}, {}
        for colour, trial in drawn.items():
            if runs := list(self.hits(shift, trial).values()):
                rounds = np.array(runs)[:, edges[0] : edges[-1]]
                windows = rounds.reshape(len(runs), len(edges) - 1, -1).mean(axis=2)
                curves[colour] = f"{self._learner}, {_title(trial)}", windows
        cell = self._request.store.cells().get((f"{self._source}-{shift}", "ern-lrm"), Cell({}))
        if len(windows := cell.values("window_accuracy")):
            curves["black"] = method_title("ern-lrm"), windows[:, within]
        x = (edges[:-1] + edges[1:]) / 2 - window.start
        for index, (colour, (title, windows)) in enumerate(curves.items()):
            label = f"{title} ({seed_count([len(windows)])})"
            band(axes, x, windows, colour, label=label, **marked(index, len(curves)))
        axes.axvline(0, color="0.8", zorder=0)
        axes.set(title=shift, xlabel="rounds after the switch", ylim=(0, 1))
        axes.spines[["top", "right"]].set_visible(False)

    def _draw(self, window: slice) -> None:
        figure = Figure((12, 3.9), layout="constrained")
        panels = figure.subplots(1, len(trials.CAMERAS), sharey=True)
        legend: dict[object, Artist] = {}
        for axes, shift in zip(panels, trials.CAMERAS, strict=True):
            self._panel(axes, shift, window)
            legend |= {line.get_label(): line for line in axes.get_legend_handles_labels()[0]}
        panels[0].set_ylabel(f"accuracy over {np.diff(switch_windows(self._settings))[0]} rounds")
        figure.legend(
            handles=[*legend.values()], loc="outside lower center", ncols=3, frameon=False
        )
        note = f"{source_title(self._source)}. A band is one deviation over seeds."
        save_figure(figure, self._request, "shifts", note)
