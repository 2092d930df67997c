"""The flags that every experiment takes, and what they ask for."""

import argparse
from collections.abc import Callable
from pathlib import Path

from experiments.harness.own import is_own
from experiments.harness.own_images import load_images, source_name
from experiments.harness.settings import PAPER, PAPER_SHIFTS, PRESETS, SOURCES, Settings, split
from felis_jax.app.cli.command import Parser, positive
from felis_jax.core.errors import require
from felis_jax.methods.registry import METHODS
from felis_jax.streams import PROTOCOLS, SHIFTS, ImageSet

__all__ = ["Columns", "datasets_of", "flags", "own_sources", "seeds_of", "settings_of"]

Columns = Callable[[list[str]], list[str]]
"""Picks a command's default data sets, given each source under the paper's three shifts."""


def flags(description: str | None) -> Parser:
    """A parser of the shared flags."""
    parser = Parser(description=description)
    add = parser.add_argument
    add("--preset", choices=PRESETS, default="paper", help="defaults for the flags below")
    add("--data-dir", type=Path, help="CIFAR's archives or folders (default: download)")
    add("--out", type=Path, help="where cells and reports go (default: runs/PRESET)")
    add("--methods", nargs="+", metavar="NAME", help=f"{', '.join(METHODS)}, or module:factory")
    add("--datasets", nargs="+", metavar="SOURCE-SHIFT", help=f"sources: {', '.join(SOURCES)}")
    add("--images", nargs="+", type=Path, default=[], metavar="PATH", help="class folders or .npz")
    add("--image-size", nargs=2, type=positive, metavar=("H", "W"), help="resize the folders'")
    add("--class-level", type=positive, help="how many folders down their classes are")
    add("--shifts", nargs="+", metavar="NAME", help=f"{', '.join(SHIFTS)}, or module:function")
    add("--seeds", type=positive, help="how many seeds")
    add("--first-seed", type=int, default=0, help="the first of them")
    add("--rounds", type=positive, help="T1 = T2, the rounds of each camera")
    add("--overlap", type=positive, help="B, the last rounds of T1")
    add("--width", type=positive, help="channels of the first residual block")
    add("--protocol", choices=PROTOCOLS, help="period 2 repeats period 1's images, or is disjoint")
    add("--merge", nargs="+", type=Path, default=[], metavar="DIR", help="copy in others' cells")
    add("--no-train", action="store_true", help="report the stored cells only")
    add("--checkpoint-seconds", type=float, default=60, help="time between checkpoints")
    add("--coordinator", metavar="HOST:PORT", help="run on several hosts, which share --out")
    add("--hosts", type=positive, help="how many hosts")
    add("--host-index", type=int, help="this host's index, from 0")
    return parser


def seeds_of(args: argparse.Namespace) -> range:
    """The seeds that the flags ask for."""
    require(args.first_seed >= 0, f"--first-seed cannot be negative, got {args.first_seed}")
    return range(args.first_seed, args.first_seed + (args.seeds or PRESETS[args.preset].seeds))


def own_sources(args: argparse.Namespace) -> dict[str, ImageSet]:
    """The images of `--images`, by the name that their columns take."""
    require(args.images or not args.image_size, "--image-size goes with --images")
    size = (args.image_size[0], args.image_size[1]) if args.image_size else None
    sources: dict[str, ImageSet] = {}
    for path in args.images:
        name = source_name(path)
        name = f"own_{name}" if name in SOURCES else name
        require(name not in sources, f"two of --images are named {name}; rename or link one")
        sources[name] = load_images(path, size, args.class_level)
    return sources


def settings_of(args: argparse.Namespace, own: dict[str, ImageSet]) -> Settings:
    """The preset's settings under the flags. Its periods shrink to what the images can fill."""
    preset = PRESETS[args.preset].settings
    protocol = args.protocol or preset.protocol
    images = min([PAPER.rounds, *(len(source.labels) for source in own.values())])
    rounds = args.rounds or min(preset.rounds, images // 2 if protocol == "disjoint" else images)
    overlap = preset.overlap
    if own and not args.rounds:
        overlap = min(overlap, max(rounds // 5, 1))
    return Settings(rounds, args.overlap or overlap, args.width or preset.width, protocol)


def datasets_of(args: argparse.Namespace, own: list[str], columns: Columns) -> list[str]:
    """`--datasets`, and the columns of `--images`; with neither, the preset's."""
    require(
        own or not (args.datasets and args.shifts),
        "--datasets names its own shifts; use --shifts alone, or with --images",
    )
    sources = own if own or args.datasets else PRESETS[args.preset].sources
    made = [f"{source}-{shift}" for source in sources for shift in args.shifts or PAPER_SHIFTS]
    if made and not args.shifts:
        made = columns(made)
    for shift in args.shifts or []:
        require(
            shift in SHIFTS or is_own(shift),
            f"unknown shift {shift!r}; choose from {', '.join(SHIFTS)}, or give module:function",
        )
    for name in args.datasets or []:
        source, shift = split(name)
        require(
            source in [*SOURCES, *own] and (shift in SHIFTS or is_own(shift)),
            f"unknown data set {name!r}; join one of {', '.join([*SOURCES, *own])} by a hyphen "
            f"to one of {', '.join(SHIFTS)}",
        )
    return list(dict.fromkeys([*(args.datasets or []), *made]))
