"""Learn from your own cameras' images, and label new ones."""

import argparse
import csv
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from felis_jax.app.allocator import keep_freed_memory
from felis_jax.app.classifier import Classifier
from felis_jax.app.cli.command import Parser, cache_compilations, positive, run_command
from felis_jax.app.log import as_text
from felis_jax.app.run_folder import MODEL, RunFolder
from felis_jax.app.sources.frames import (
    Frame,
    decoded,
    frames_from_csv,
    frames_from_folders,
    image_files,
)
from felis_jax.core.errors import require
from felis_jax.methods.registry import METHODS

__all__ = ["felis", "main"]

_METHOD = "felis-plus"
_RECIPE = ("method", "width", "delay", "seed")


def _classifier(args: argparse.Namespace) -> Classifier:
    given = {name: getattr(args, name) for name in _RECIPE if getattr(args, name) is not None}
    if args.out:
        require(
            not args.out.exists() or (args.out.is_dir() and not any(args.out.iterdir())),
            f"{args.out} is not empty; carry on with --resume {args.out}, or choose another --out",
        )
        return Classifier(given.pop("method", _METHOD), **given)
    classifier = Classifier.load(args.resume / MODEL)
    for name, value in given.items():
        stored = classifier.recipe.get(name, "the default")
        require(value == stored, f"{args.resume} has {stored} for --{name}, which cannot change")
    return classifier


def _learn(args: argparse.Namespace) -> None:
    require(
        bool(args.old) == bool(args.new) != bool(args.frames),
        "give either a CSV file, or both --old and --new",
    )
    classifier, folder = _classifier(args), args.out or args.resume
    if args.frames:
        source, name = partial(frames_from_csv, args.frames), str(args.frames.resolve())
    else:
        source = partial(frames_from_folders, args.old, args.new, classifier.recipe["seed"])
        name = f"{args.old.resolve()} with {args.new.resolve()}"
    run = RunFolder(folder, classifier)
    if seen := run.learn(source, name, args.save_seconds):
        print(f"Passed over the first {seen} rows, which this run had learned.", file=sys.stderr)
    for other, left in run.unfinished().items():
        print(f"The last {left} rows of {other} are not learned; resume with it.", file=sys.stderr)
    print(run.report(), end="")


def _predict(args: argparse.Namespace) -> None:
    classifier = Classifier.load(args.run / MODEL)
    require(classifier.classes, f"{args.run} has not seen a label yet")
    paths = [
        p for given in args.images for p in (image_files(given) if given.is_dir() else [given])
    ]
    require(paths, "those folders have no images")
    frames = (Frame({"": path}, None, f"image {n}") for n, path in enumerate(paths, 1))
    sheet = csv.writer(sys.stdout, lineterminator="\n")
    sheet.writerow(["image", "prediction", "confidence"])
    for frame, images in decoded(frames, classifier.learner.image_shape):
        label, confidence, _ = classifier.predict(images[""])
        sheet.writerow([as_text(str(frame.paths[""])), as_text(label or ""), f"{confidence:.4f}"])


def _parser() -> Parser:
    parser = Parser(prog="felis", description=__doc__)
    commands = parser.add_subparsers(required=True, metavar="{learn,predict}")
    learn = commands.add_parser("learn", help="predict and learn a stream of images")
    learn.set_defaults(act=_learn)
    add = learn.add_argument
    add("frames", nargs="?", type=Path, help="a CSV: a label column, and one for each camera")
    add("--old", type=Path, metavar="DIR", help="the old camera's class folders, in place of a CSV")
    add("--new", type=Path, metavar="DIR", help="the new camera's; same names make overlap pairs")
    where = learn.add_mutually_exclusive_group(required=True)
    where.add_argument("--out", type=Path, metavar="RUN", help="start a run in a new folder")
    where.add_argument("--resume", type=Path, metavar="RUN", help="carry a run on")
    add("--method", help=f"{', '.join(METHODS)} (default: {_METHOD})")
    add("--width", type=positive, help="the network's width (default: 64)")
    add("--delay", type=int, help="learn each label this many rounds late (default: 0)")
    add("--seed", type=int, help="for the initial weights and the folders' order (default: 0)")
    add("--save-seconds", type=float, default=30, help="time between saves (default: 30)")
    predict = commands.add_parser("predict", help="label images with a run's model, as CSV")
    predict.set_defaults(act=_predict)
    predict.add_argument("run", type=Path)
    predict.add_argument("images", nargs="+", type=Path, help="files, or folders of them")
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    """Run one subcommand."""
    args = _parser().parse_args(argv)
    cache_compilations()
    args.act(args)


def felis() -> None:
    """The console script."""
    keep_freed_memory()
    run_command(main)
