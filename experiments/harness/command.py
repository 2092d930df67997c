"""The flags that every experiment takes, and the way from them to stored cells."""

import argparse
import os
import sys
import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import jax
from jax.experimental import multihost_utils

from experiments.harness.machine import cores, matmul_rate
from experiments.harness.plan import lanes_that_fit, plan, total_cost
from experiments.harness.settings import (
    DATASETS,
    PAPER,
    PRESETS,
    Settings,
    load_source,
    replays,
    split,
)
from experiments.harness.store import Store
from experiments.harness.train import Trainer
from felis_jax import Lanes
from felis_jax.app.cli.command import Parser, cache_compilations, positive
from felis_jax.core.errors import require
from felis_jax.methods.registry import METHODS
from felis_jax.streams import PROTOCOLS

__all__ = ["Request", "cells_for", "flags", "obtain_cells", "seeds_of"]

_ROUND_FLOP = 3.3e9  # ERN at width 64
Columns = Callable[[list[str]], list[str]]


class Request(NamedTuple):
    """The stored cells, and the columns and rows that were asked for."""

    store: Store
    datasets: list[str]
    methods: list[str]


def flags(description: str | None) -> Parser:
    """A parser of the shared flags."""
    parser = Parser(description=description)
    add = parser.add_argument
    add("--preset", choices=PRESETS, default="paper", help="defaults for the flags below")
    add("--data-dir", type=Path, help="CIFAR's archives or folders (default: download)")
    add("--out", type=Path, help="where cells and reports go (default: runs/PRESET)")
    add("--datasets", nargs="+", metavar="NAME", help=", ".join(DATASETS))
    add("--methods", nargs="+", metavar="NAME", help=", ".join(METHODS))
    add("--seeds", type=positive, help="how many seeds")
    add("--first-seed", type=int, default=0, help="the first of them")
    add("--rounds", type=positive, help="T1 = T2")
    add("--overlap", type=positive, help="B, the last rounds of T1")
    add("--width", type=positive, help="channels of the first residual block")
    add("--protocol", choices=PROTOCOLS, help="period 2 repeats period 1's images, or is disjoint")
    add(
        "--merge", nargs="+", type=Path, default=[], metavar="DIR", help="copy in other runs' cells"
    )
    add("--no-train", action="store_true", help="report the stored cells only")
    add("--checkpoint-seconds", type=float, default=60, help="time between checkpoints")
    add("--coordinator", metavar="HOST:PORT", help="run on several hosts, which share --out")
    add("--hosts", type=positive, help="how many hosts")
    add("--host-index", type=int, help="this host's index, from 0")
    return parser


def _settings(args: argparse.Namespace) -> Settings:
    settings = PRESETS[args.preset].settings
    if args.protocol == "disjoint":  # both periods must come out of 50,000 images
        settings = replace(settings, rounds=min(settings.rounds, PAPER.rounds // 2))
    given = {name: getattr(args, name) for name in ("rounds", "overlap", "width", "protocol")}
    return replace(settings, **{name: value for name, value in given.items() if value is not None})


def _start_jax(args: argparse.Namespace, lanes: int) -> None:
    cache_compilations()
    chosen = "host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    if jax.config.values["jax_num_cpu_devices"] < 0 and not chosen:
        # A core for each lane does more work than all cores on one lane.
        jax.config.update("jax_num_cpu_devices", min(cores(), lanes, 16))
    hosts = (args.coordinator, args.hosts, args.host_index)
    if hosts != (None, None, None):
        require(None not in hosts, "--coordinator, --hosts and --host-index go together")
        require(0 <= args.host_index < args.hosts, "--host-index must be below --hosts")
        jax.distributed.initialize(*hosts, coordinator_bind_address=args.coordinator)


def _warn_of_cpu(cost: float, settings: Settings) -> None:
    flop = cost * _ROUND_FLOP * (settings.width / PAPER.width + 1 / 8) ** 2 / (1 + 1 / 8) ** 2
    hours = 1.5 * flop / matmul_rate() / 3600  # a round reaches about 2/3 of the peak rate
    time = f"{hours:,.0f} hours" if hours > 2 else f"{max(hours * 60, 1):.0f} min"
    print(
        f"No accelerator found: this will take about {time} on this CPU. For less, stop with "
        "Ctrl-C and pass --preset laptop (about 30 minutes) or --preset demo (under 3).",
        file=sys.stderr,
    )


def _train(args: argparse.Namespace, request: Request, seeds: range) -> None:
    store, datasets, methods = request
    settings, lanes = store.settings, Lanes()
    trees = plan(store, datasets, methods, seeds, lambda source, method: len(seeds))
    if jax.process_count() > 1:
        plans = multihost_utils.process_allgather(zlib.crc32(repr((trees, settings)).encode()) // 2)
        require(plans.min() == plans.max(), "the hosts must have the same flags and share --out")
    if trees and args.preset == "paper" and jax.default_backend() == "cpu":
        _warn_of_cpu(total_cost(trees, settings), settings)
    sources = [split(d)[0] for d in datasets] if args.data_dir else [t.source for t in trees]
    data = {source: load_source(source, args.data_dir) for source in sources}
    for images in data.values():
        settings.stream(images, "chc")  # refuses a period that the data cannot fill

    @cache
    def capacity(source: str, method: str) -> int:
        return lanes_that_fit(settings.learner(method, data[source].num_classes), lanes)

    trainer = Trainer(store, data, lanes, args.checkpoint_seconds)
    store.out.mkdir(parents=True, exist_ok=True)
    trainer.train(plan(store, datasets, methods, seeds, capacity))


def seeds_of(args: argparse.Namespace) -> range:
    """The seeds that the flags ask for."""
    require(args.first_seed >= 0, f"--first-seed cannot be negative, got {args.first_seed}")
    return range(args.first_seed, args.first_seed + (args.seeds or PRESETS[args.preset].seeds))


def cells_for(
    args: argparse.Namespace, methods: Sequence[str], columns: Columns, needed: bool = True
) -> Request:
    """Train what the flags ask for and `--out` lacks; unless `needed`, only open the folder.

    `methods` is the command's default, and `columns` picks its default from a preset's data sets.
    """
    preset = PRESETS[args.preset]
    methods = list(dict.fromkeys(args.methods or methods))
    datasets = list(dict.fromkeys(args.datasets or columns(preset.datasets)))
    settings, seeds = _settings(args), seeds_of(args)
    for method in methods:
        require(
            not replays(method) or settings.protocol == "disjoint",
            f"{method} keeps past images, and the paper protocol shows them again; "
            "add --protocol disjoint",
        )
    for name in datasets:
        require(name in DATASETS, f"unknown data set {name!r}; choose from {', '.join(DATASETS)}")
    store = Store(args.out or Path("runs", args.preset), settings)
    request = Request(store, datasets, methods)
    _start_jax(args, len(seeds) * len(datasets))
    if not needed:
        return request
    for other in args.merge:
        store.merge(other)
    if not args.no_train:
        _train(args, request, seeds)
    require(store.cells(), f"{store.out} has no cells with these settings ({store.settings.tag})")
    store.write_results()
    return request


def obtain_cells(
    argv: Sequence[str] | None,
    description: str | None,
    methods: Sequence[str],
    columns: Columns = list,
) -> Request:
    """`cells_for` a command that has the shared flags alone."""
    return cells_for(flags(description).parse_args(argv), methods, columns)
