"""Windowed accuracy around the switch, where a mapping can help and a long mean hides it."""

from collections.abc import Sequence

import numpy as np

from experiments.harness.command import obtain_cells
from experiments.harness.scores import switch_windows
from experiments.harness.settings import Settings
from experiments.reports.figures import curve_panels
from experiments.reports.paper import TABLE3
from felis_jax.app.cli.command import run_command


def _centres(settings: Settings) -> np.ndarray:
    edges = switch_windows(settings)
    return (edges[:-1] + edges[1:]) / 2


def main(argv: Sequence[str] | None = None) -> None:
    """Train the missing cells, then draw."""
    request = obtain_cells(argv, __doc__, TABLE3)
    curve_panels(request, "recovery", "window_accuracy", "windowed accuracy", _centres)


if __name__ == "__main__":
    run_command(main)
