"""The trials as tables and as the recovery plot."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from tabulate import tabulate

from experiments.harness.command import Request
from experiments.harness.figures import band, save_figure
from experiments.harness.paper import dataset_title, method_title
from experiments.harness.scores import switch_windows
from experiments.harness.store import Store
from experiments.harness.tables import caption
from experiments.plus import trials
from experiments.plus.runner import hits
from experiments.plus.trials import Trial

__all__ = ["Report"]


def _title(trial: Trial) -> str:
    name = trial.name.removeprefix("cycles-")
    pairs = name in ("overlap", "short-overlap")
    return f"overlap {trial.overlap:,}" if pairs else name.replace("-", " ")


class Report:
    """Reads trials from `store`, and writes beside the cells of `request`."""

    def __init__(self, request: Request, store: Store, source: str) -> None:
        self._request, self._store, self._source = request, store, source
        self._settings = store.settings
        self._natives = {trial.shifts[0]: trial for trial in trials.natives(self._settings)}

    def ablation(self) -> None:
        """What each ingredient is worth."""
        whole, *others = trials.ablations(self._settings)
        period = slice(self._settings.rounds, None)
        rows = [[_title(t), self._entry(t, period, whole)] for t in others]
        rows.insert(0, [method_title("felis-plus"), self._entry(whole, period)])
        header = ["Learner", dataset_title(f"{self._source}-chc")]
        self._write("ablation", "Accuracy after the switch (less FELIS+'s)", header, rows)

    def shifts(self) -> None:
        """One switch to each camera, against that camera from the start."""
        window = trials.early_window(self._settings)
        cases = [(s, window, trials.switches(self._settings, s)) for s in trials.CAMERAS]
        self._against_natives("shifts", cases)
        self._draw(window)

    def cycles(self) -> None:
        """Five switches in a row, each against its camera from the start."""
        windows, runs = trials.cycle_windows(self._settings), trials.cycles(self._settings)
        cases = [(s, w, runs) for s, w in zip(trials.CYCLE, windows, strict=True)]
        self._against_natives("cycles", cases)

    def _against_natives(self, name: str, cases: list[tuple[str, slice, list[Trial]]]) -> None:
        rows = []
        for shift, window, runs in cases:
            native = self._natives[shift]
            entries = [self._entry(trial, window, native) for trial in runs]
            rows.append([shift, f"{window.start:,}", self._entry(native, window), *entries])
        title = (
            f"{dataset_title(self._source)}: FELIS+'s accuracy over the "
            f"{window.stop - window.start:,} rounds after a switch (less that of the native run, "
            "which has the new camera from the start)"
        )
        self._write(name, title, ["New camera", "At round", "native", *map(_title, runs)], rows)

    def _entry(self, trial: Trial, window: slice, reference: Trial | None = None) -> str:
        """The mean over seeds, and its difference from the reference on the same seeds."""
        runs = hits(self._store, self._source, trial)
        if not runs:
            return "not run"
        scores = {seed: correct[window].mean() for seed, correct in runs.items()}
        if diverged := int(np.isnan(list(scores.values())).sum()):
            return f"{diverged} of {len(runs)} diverged"
        others = hits(self._store, self._source, reference) if reference else {}
        gaps = [score - others[s][window].mean() for s, score in scores.items() if s in others]
        gap = f" ({np.mean(gaps):+.3f})" if gaps else ""
        return f"{np.mean(list(scores.values())):.3f}{gap}, n={len(runs)}"

    def _write(self, name: str, title: str, header: Sequence[str], rows: list[list[str]]) -> None:
        table = tabulate(rows, header, "github", disable_numparse=True)
        text = f"{title}; mean of n seeds. {caption(self._settings, [f'{self._source}-chc'])}"
        print(f"\n{text}\n\n{table}")
        self._request.store.write(f"{name}.md", f"{text}\n\n{table}\n")

    def _draw(self, window: slice) -> None:
        edges = switch_windows(self._settings)
        shown = abs(edges - window.start) <= window.stop - window.start
        within, edges = shown[:-1] & shown[1:], edges[shown]
        x, cells = (edges[:-1] + edges[1:]) / 2 - window.start, self._request.store.cells()
        figure = Figure((12, 3.6), layout="constrained")
        panels = figure.subplots(1, len(trials.CAMERAS), sharey=True)
        for axes, shift in zip(panels, trials.CAMERAS, strict=True):
            long, short, *_, none = trials.switches(self._settings, shift)
            colours = {self._natives[shift]: "0.5", long: "C0", short: "C2", none: "C3"}
            for trial, colour in colours.items():
                if runs := list(hits(self._store, self._source, trial).values()):
                    curves = np.array(runs)[:, edges[0] : edges[-1]].reshape(len(runs), len(x), -1)
                    band(axes, x, curves.mean(axis=2), f"FELIS+, {_title(trial)}", colour)
            cell = cells.get((f"{self._source}-{shift}", "ern-lrm"))
            if cell and len(curves := cell.values("window_accuracy")):
                band(axes, x, curves[:, within], method_title("ern-lrm"), "black")
            axes.axvline(0, color="0.8", zorder=0)
            axes.set(title=shift, xlabel="rounds after the switch", ylim=(0, 1))
            axes.spines[["top", "right"]].set_visible(False)
        panels[0].set_ylabel(f"accuracy over {edges[1] - edges[0]} rounds")
        legend = panels[0].get_legend_handles_labels()
        figure.legend(*legend, loc="outside lower center", ncols=5, frameon=False)
        seeds = len(hits(self._store, self._source, long))
        note = f"{dataset_title(self._source)}: mean and deviation over {seeds} seed(s)."
        save_figure(figure, self._request, "shifts", note)
