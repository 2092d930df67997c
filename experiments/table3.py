"""Table 3: the accuracy of all eight methods after the camera changes."""

from collections.abc import Sequence

from experiments.harness.command import obtain_cells
from experiments.reports.paper import TABLE3
from experiments.reports.tables import report_table
from felis_jax.app.cli.command import run_command


def main(argv: Sequence[str] | None = None) -> None:
    """Train the missing cells, then print and write the table."""
    report_table(obtain_cells(argv, __doc__, TABLE3), "table3", TABLE3)


if __name__ == "__main__":
    run_command(main)
