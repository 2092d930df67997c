"""FELIS+ under the disjoint protocol: its table, ablation, camera changes, time and memory."""

from collections.abc import Sequence

from experiments.harness.command import cells_for, flags, seeds_of
from experiments.harness.settings import is_convolutional, load_source, split
from experiments.harness.store import Store
from experiments.harness.tables import report_table
from experiments.plus import trials
from experiments.plus.cost import report_cost
from experiments.plus.reports import Report
from experiments.plus.runner import run_trials
from felis_jax.app.cli.command import run_command
from felis_jax.core.errors import require
from felis_jax.streams.shifts import HARD_SHIFTS

_METHODS = ["felis-plus", "ern-lrm", "ern", "nogd", "nogd-replay"]
_PARTS = ("table", "ablation", "shifts", "cycles", "cost")


def _columns(datasets: list[str]) -> list[str]:
    """Grey on each source, and the hard shifts on the first."""
    sources = list(dict.fromkeys(split(dataset)[0] for dataset in datasets))
    return [f"{s}-chc" for s in sources] + [f"{sources[0]}-{shift}" for shift in HARD_SHIFTS]


def main(argv: Sequence[str] | None = None) -> None:
    """Run what the parts lack, then print and write them."""
    parser = flags(__doc__)
    parser.add_argument("--parts", nargs="+", choices=_PARTS, default=_PARTS)
    parser.set_defaults(protocol="disjoint")
    args = parser.parse_args(argv)
    require(args.protocol == "disjoint", "FELIS+ is judged under --protocol disjoint only")
    request = cells_for(args, _METHODS, _columns, needed="table" in args.parts)
    if "table" in args.parts:
        report_table(request, "beyond", _METHODS)

    settings, source = request.store.settings, split(request.datasets[0])[0]
    store, natives = Store(request.store.out / "trials", settings), trials.natives(settings)
    studies = {
        "ablation": trials.ablations(settings),
        "shifts": natives + [t for s in trials.CAMERAS for t in trials.switches(settings, s)],
        "cycles": natives + trials.cycles(settings),
    }
    studies = {part: runs for part, runs in studies.items() if part in args.parts}
    for other in args.merge:
        if (other / "trials").exists():
            store.merge(other / "trials")
    if studies and not args.no_train:
        wanted = list(dict.fromkeys(trial for runs in studies.values() for trial in runs))
        run_trials(store, source, load_source(source, args.data_dir), wanted, seeds_of(args))
    report = Report(request, store, source)
    writers = {"ablation": report.ablation, "shifts": report.shifts, "cycles": report.cycles}
    for part in studies:
        writers[part]()
    if "cost" in args.parts and not args.no_train:
        timed = [method for method in request.methods if is_convolutional(method)]
        report_cost(request.store, timed, len(seeds_of(args)))


if __name__ == "__main__":
    run_command(main)
