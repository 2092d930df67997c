"""Compile each method for an H100 and lower it for a TPU, on a machine that has neither."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from experiments.harness.plan import lane_bytes, state_bytes
from experiments.harness.settings import PAPER, Settings
from experiments.harness.store import file_name
from experiments.reports.tables import markdown
from experiments.reports.words import method_order, method_title
from experiments.speed.absent import absent_h100, compile_programs
from felis_jax.app.cli.command import Parser, positive, run_command
from felis_jax.methods.registry import METHODS
from felis_jax.running.files import write_atomically
from felis_jax.streams import ImageSet
from felis_jax.streams.chunks import CHUNK_ROUNDS

FORMAT_VERSION = 1
Record = dict[str, Any]

_LIKE_CIFAR10 = ImageSet(np.zeros((1, 32, 32, 3), np.uint8), np.zeros(1, np.int32), 10)
_WAITING_BYTES = 4 * CHUNK_ROUNDS * 32 * 32 * 3 * 4  # two cameras' chunks, in use and next
_PROGRAMS = ("step", "overlap step", "switch")


def _compile(method: str, width: int, seeds: int, device: Any) -> Record:
    learner = Settings(PAPER.rounds, PAPER.overlap, width).learner(method, _LIKE_CIFAR10)
    programs = dict(compile_programs(learner, device, seeds, _LIKE_CIFAR10.images.shape[1:]))
    peak = max(program.peak_bytes for program in programs.values()) / seeds
    return {
        "format_version": FORMAT_VERSION,
        "jax": jax.__version__,
        "method": method,
        "width": width,
        "seeds": seeds,
        "programs": {name: program._asdict() for name, program in programs.items()},
        # The trainer also holds the trunk that the lane grew from, and the images to come.
        "lane_bytes": round(peak + state_bytes(learner) + _WAITING_BYTES),
        "allowed_bytes": round(lane_bytes(learner)),
    }


def _table(records: list[Record]) -> str:
    header = ["Method", "Width", "Seeds", *(f"{name}: kernels, MB" for name in _PROGRAMS)]
    table = [[*header, "MB a lane", "MB allowed"]]
    for record in sorted(
        records, key=lambda r: (method_order(r["method"]), r["width"], r["seeds"])
    ):
        programs = [record["programs"][name] for name in _PROGRAMS]
        row = [method_title(record["method"]), str(record["width"]), str(record["seeds"])]
        row += [f"{p['kernels']}, {p['bytes_touched'] / 1e6:,.0f}" for p in programs]
        table.append(row + [f"{record[k] / 1e6:,.0f}" for k in ("lane_bytes", "allowed_bytes")])
    versions = " and ".join(sorted({record["jax"] for record in records}))
    return (
        f"Compiled for an H100 by jax {versions}, and not run. Kernels and MB touched are for all "
        "the seeds together. A lane is one seed's run; the trainer allows each the last column.\n\n"
        f"{markdown(table)}\n"
    )


def main(argv: Sequence[str] | None = None) -> None:
    """Write a record for each method and number of seeds, then the table of all in the folder."""
    parser = Parser(description=__doc__)
    add = parser.add_argument
    add("--methods", nargs="+", default=list(METHODS), help="names, or module:factory")
    add("--seeds", nargs="+", type=positive, default=[1, 10], help="how many at once")
    add("--width", type=positive, default=PAPER.width)
    add("--out", type=Path, default=Path("runs/accelerators"))
    args = parser.parse_args(argv)
    jax.config.update("jax_platforms", "cpu")  # with or without a real GPU, none is opened
    device, faults = absent_h100(), []
    for method in args.methods:
        for seeds in args.seeds:
            case = f"{method} with --seeds {seeds}"
            print(f"compiling {case}", file=sys.stderr, flush=True)
            try:
                record = _compile(method, args.width, seeds, device)
            except jax.errors.JaxRuntimeError as error:  # the other methods are still worth trying
                faults.append(f"{case} does not compile: {str(error).splitlines()[0]}")
                continue
            name = file_name(f"{method}_width{args.width}_seeds{seeds}")
            write_atomically(args.out / f"programs/{name}.json", json.dumps(record) + "\n")
            if record["lane_bytes"] > record["allowed_bytes"]:
                faults.append(f"a lane needs more memory than the trainer allows: {case}")
    table = _table([json.loads(p.read_text()) for p in args.out.glob("programs/*.json")])
    print(table)
    write_atomically(args.out / "accelerators.md", table)
    if faults:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    run_command(main)
