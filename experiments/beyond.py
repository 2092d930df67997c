"""FELIS+ under the disjoint protocol: its table, ablation, camera changes, time and memory."""

import argparse
from collections.abc import Sequence

from experiments.harness import trials
from experiments.harness.command import Experiment
from experiments.harness.flags import flags
from experiments.harness.settings import method_for, split
from experiments.harness.store import Store
from experiments.reports.tables import report_table
from experiments.reports.trials import TrialReport
from experiments.speed.cost import report_cost
from felis_jax.app.cli.command import run_command
from felis_jax.core.errors import require
from felis_jax.streams.shifts import HARD_SHIFTS

_METHODS = ["felis-plus", "ern-lrm", "ern", "nogd", "nogd-replay"]
_PARTS = ("table", "ablation", "shifts", "cycles", "cost")


def _columns(datasets: list[str]) -> list[str]:
    """Grey on each source, and the hard shifts on the first."""
    sources = list(dict.fromkeys(split(dataset)[0] for dataset in datasets))
    return [f"{s}-chc" for s in sources] + [f"{sources[0]}-{shift}" for shift in HARD_SHIFTS]


def _studies(args: argparse.Namespace, experiment: Experiment) -> None:
    """The parts that are made of trials, on the images of the first column."""
    request = experiment.request
    settings, source = request.store.settings, split(request.datasets[0])[0]
    store = Store(request.store.out / "trials", settings)
    for other in args.merge:
        if (other / "trials").exists():
            store.merge(other / "trials")
    studies = {part: runs for part, runs in trials.studies(settings).items() if part in args.parts}
    wanted = {(f"{source}-{shift}", job): None for runs in studies.values() for shift, job in runs}
    revision = method_for(trials.METHOD).revision
    if args.no_train:
        revision = max((store.revision(source, job.name) for _, job in wanted), default=revision)
    for _, job in wanted:
        store.choose_revision(source, job.name, trials.revision_of(job, revision))
    if wanted and not args.no_train:
        experiment.train(store, list(wanted))
    report = TrialReport(request, store.cells(), source, revision)
    writers = {"ablation": report.ablation, "shifts": report.shifts, "cycles": report.cycles}
    for part in studies:
        writers[part]()


def main(argv: Sequence[str] | None = None) -> None:
    """Run what the parts lack, then print and write them."""
    parser = flags(__doc__)
    parser.add_argument("--parts", nargs="+", choices=_PARTS, default=_PARTS)
    parser.set_defaults(protocol="disjoint")
    args = parser.parse_args(argv)
    require(args.protocol == "disjoint", "FELIS+ is judged under --protocol disjoint only")
    experiment = Experiment(args, _METHODS, _columns)
    if "table" in args.parts:
        report_table(experiment.cells(), "beyond", _METHODS)
    _studies(args, experiment)
    if "cost" in args.parts and not args.no_train:
        store, _, methods = experiment.request
        timed = [method for method in methods if "width" in method_for(method).sized_by]
        report_cost(store, timed, len(experiment.seeds))


if __name__ == "__main__":
    run_command(main)
