"""Figure 4: the average cumulative loss of every method."""

from collections.abc import Sequence

from experiments.harness.command import obtain_cells
from experiments.harness.scores import curve_rounds
from experiments.reports.figures import curve_panels
from experiments.reports.paper import TABLE3
from felis_jax.app.cli.command import run_command


def main(argv: Sequence[str] | None = None) -> None:
    """Train the missing cells, then draw."""
    request = obtain_cells(argv, __doc__, TABLE3)
    curve_panels(request, "figure4", "average_loss", "average cumulative loss", curve_rounds)


if __name__ == "__main__":
    run_command(main)
