"""Learn from your own cameras' images, and label new ones."""

import argparse
import csv
import sys
from collections.abc import Sequence
from pathlib import Path

from felis_jax.app.cli import learn as writers
from felis_jax.app.cli.command import Parser, cache_compilations, positive, run_command
from felis_jax.app.run import load_run
from felis_jax.app.sources.flags import add_input_flags, add_text_flags
from felis_jax.app.sources.folders import media_files
from felis_jax.app.sources.rows import Tally
from felis_jax.app.sources.sheets import as_text
from felis_jax.core.errors import require
from felis_jax.methods.registry import METHODS

__all__ = ["felis", "main"]


def _predict(args: argparse.Namespace) -> None:
    classifier = load_run(args.run, args.backbone, record=False)
    require(classifier.classes, f"{args.run} has not seen a label yet")
    paths = []
    for given in args.images:
        paths += [given / n for n in media_files(given, Tally())] if given.is_dir() else [given]
    require(paths, "those folders have no images")
    sheet = csv.writer(sys.stdout, lineterminator="\n")
    sheet.writerow(["image", "prediction", "confidence"])
    for path, said in zip(paths, classifier.predict_many(paths, args.camera), strict=True):
        sheet.writerow([as_text(str(path)), as_text(said.label or ""), f"{said.confidence:.4f}"])


def _parser() -> Parser:
    parser = Parser(prog="felis", description=__doc__)
    commands = parser.add_subparsers(required=True, metavar="{learn,label,predict}")
    learn = commands.add_parser("learn", help="predict and learn a stream of images")
    learn.set_defaults(act=writers.learn)
    add_input_flags(learn)
    add = learn.add_argument
    where = learn.add_mutually_exclusive_group(required=True)
    where.add_argument("--out", type=Path, metavar="RUN", help="start a run in a new folder")
    where.add_argument("--resume", type=Path, metavar="RUN", help="carry a run on")
    add("--method", help=f"{', '.join(METHODS)} (default: felis-pretrained)")
    add(
        "--width",
        type=positive,
        help="of a network trained from scratch; alone, it means felis-plus",
    )
    add("--delay", type=int, help="learn each label this many rounds late (default: 0)")
    add("--seed", type=int, help="for the initial weights and the folders' order (default: 0)")
    label = commands.add_parser("label", help="apply late or corrected labels")
    label.set_defaults(act=writers.label)
    label.add_argument("run", type=Path)
    label.add_argument("labels", type=Path, help="a CSV with the columns image and label")
    add_text_flags(label)
    for writer in (learn, label):
        writer.add_argument(
            "--save-seconds", type=float, default=30, help="time between saves (default: 30)"
        )
    predict = commands.add_parser("predict", help="label images with a run's model, as CSV")
    predict.set_defaults(act=_predict)
    predict.add_argument("run", type=Path)
    predict.add_argument("images", nargs="+", type=Path, help="files, or folders of them")
    predict.add_argument("--camera", help="whose images they are (default: the latest)")
    for each in (learn, label, predict):
        each.add_argument("--backbone", metavar="NAME|DIR", help="the pretrained network's weights")
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    """Run one subcommand."""
    args = _parser().parse_args(argv)
    cache_compilations()
    args.act(args)


def felis() -> None:
    """The console script."""
    run_command(main)
