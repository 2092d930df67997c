"""Finished cells on disk: `OUT/cells/<settings>/<dataset>_<method>_seed<N>.json`.

One file a seed, so that runs on several machines, or side by side on one, never collide.
"""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from experiments.harness.machine import describe_machine
from experiments.harness.settings import Settings, split
from felis_jax.core.errors import InputError, require
from felis_jax.running.files import write_atomically

__all__ = ["FORMAT_VERSION", "Cell", "Cells", "Store"]

FORMAT_VERSION = 1
Run = dict[str, Any]


class Cell(NamedTuple):
    """One method on one data set: its stored runs by seed."""

    runs: dict[int, Run]

    @property
    def diverged(self) -> list[int]:
        """The seeds that have no score."""
        return [seed for seed, run in self.runs.items() if "diverged_at" in run]

    def values(self, name: str) -> np.ndarray:
        """A score or curve, stacked over the seeds that did not diverge."""
        return np.array([run[name] for run in self.runs.values() if name in run])


Cells = dict[tuple[str, str], Cell]
"""By (dataset, method)."""


def _read(path: Path, settings: Settings) -> Run:
    try:
        run = json.loads(path.read_text(encoding="utf-8"))
        version = run["format_version"]
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged; delete it to compute it again") from error
    require(
        version == FORMAT_VERSION,
        f"{path} has format version {version}; this release reads {FORMAT_VERSION}",
    )
    require(run["settings"] == asdict(settings), f"{path} was made with other settings")
    return run


def _distinct(runs: list[Run], name: str) -> list[Any]:
    return list({json.dumps(run[name]): run[name] for run in runs}.values())


class Store:
    """The cells of one `Settings` in an output folder. Only the first host writes."""

    def __init__(self, out: Path, settings: Settings) -> None:
        self.out, self.settings = out, settings
        self._folder = out / "cells" / settings.tag
        self._runs: dict[tuple[str, str, int], Run] = {}
        self._digests: dict[str, str] = {}
        for path in sorted(self._folder.glob("*.json")):
            self._hold(_read(path, settings))

    def __contains__(self, key: tuple[str, str, int]) -> bool:
        """Whether (dataset, method, seed) is finished."""
        return key in self._runs

    def bind_data(self, source: str, digest: str) -> None:
        """Refuse to mix streams drawn from different copies of a data set."""
        require(
            self._digests.setdefault(source, digest) == digest,
            f"the cells in {self.out} were made from another copy of {source} "
            "(other images, or another order); choose another --out",
        )

    def add(self, dataset: str, method: str, seed: int, scores: dict[str, Any]) -> None:
        """Save one seed of a cell, whose data has been bound."""
        names = {"dataset": dataset, "method": method, "seed": seed}
        made = {"settings": asdict(self.settings), "data": self._digests[split(dataset)[0]]}
        self._save({"format_version": FORMAT_VERSION} | names | made | describe_machine() | scores)

    def merge(self, other: Path) -> None:
        """Copy in the runs of another output folder that this one lacks."""
        runs = Store(other, self.settings)._runs
        require(runs, f"{other} has no cells with these settings ({self.settings.tag})")
        for run in runs.values():
            self.bind_data(split(run["dataset"])[0], run["data"])
        for key, run in runs.items():
            if key not in self:
                self._save(run)

    def cells(self) -> Cells:
        """Everything stored."""
        cells: Cells = {}
        for (dataset, method, seed), run in sorted(self._runs.items()):
            cells.setdefault((dataset, method), Cell({})).runs[seed] = run
        return cells

    def write_results(self) -> None:
        """`results.json`: the scores of everything stored, without the curves."""
        runs = list(self._runs.values())
        cells = [
            {"dataset": dataset, "method": method, "seeds": list(cell.runs)}
            | {k: [r.get(k) for r in cell.runs.values()] for k in ("accuracy", "early_accuracy")}
            | {"diverged": cell.diverged}
            for (dataset, method), cell in self.cells().items()
        ]
        results = {
            "format_version": FORMAT_VERSION,
            "settings": asdict(self.settings),
            "data": self._digests,
            "hardware": _distinct(runs, "hardware"),
            "versions": _distinct(runs, "versions"),
            "cells": cells,
        }
        self.write("results.json", json.dumps(results, indent=1) + "\n")

    def write(self, name: str | Path, text: str) -> None:
        """Put a file in the output folder."""
        if jax.process_index() == 0:
            write_atomically(self.out / name, text)

    def _hold(self, run: Run) -> None:
        self.bind_data(split(run["dataset"])[0], run["data"])
        self._runs[run["dataset"], run["method"], run["seed"]] = run

    def _save(self, run: Run) -> None:
        self._hold(run)
        name = f"{run['dataset']}_{run['method']}_seed{run['seed']}.json"
        text = json.dumps(run, separators=(",", ":"), allow_nan=False)
        self.write(self._folder.relative_to(self.out) / name, text + "\n")
