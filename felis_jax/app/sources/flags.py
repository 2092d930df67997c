"""The flags that say what the input is and how to read it. Nothing heavy is imported here."""

import argparse
import math
from pathlib import Path

from felis_jax.app.sources.rows import camera_name

__all__ = ["add_input_flags", "add_rate_flag", "add_text_flags"]


def _amount(text: str) -> float:
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"must be a number that is not negative, got {text!r}")


def _rate(text: str) -> float:
    if not _amount(text):
        raise argparse.ArgumentTypeError("must be above 0")
    return float(text)


def add_rate_flag(parser: argparse._ActionsContainer) -> None:
    """`--rate`, for whatever reads clips."""
    parser.add_argument(
        "--rate",
        "--fps",
        type=_rate,
        default=1.0,
        metavar="N",
        help="frames a second to take from a clip (default: 1)",
    )


def add_text_flags(parser: argparse._ActionsContainer) -> None:
    """`--encoding` and `--keep-case`, for whatever reads labels from a CSV."""
    add = parser.add_argument
    add("--encoding", metavar="NAME", help="of a CSV that is not Unicode, such as windows-1252")
    add("--keep-case", action="store_true", help="take labels like Cat and cat for two classes")


def add_input_flags(parser: argparse.ArgumentParser) -> None:
    """The arguments that `inputs.open_source` reads."""
    parser.add_argument(
        "input", nargs="?", type=Path, metavar="INPUT", help="a CSV, or a folder of class folders"
    )
    group = parser.add_argument_group("reading the input")
    add = group.add_argument
    add(
        "--camera",
        type=camera_name,
        metavar="NAME",
        help="name the camera of an input that has one, or choose one of several",
    )
    add("--old", type=Path, metavar="DIR", help="the old camera's class folders, in place of INPUT")
    add("--new", type=Path, metavar="DIR", help="the new camera's; equal names make pairs")
    add("--no-pairs", action="store_true", help="take no two images for views of one scene")
    add("--class-level", type=int, choices=(1, 2, 3), help="how deep the class folders are")
    add_rate_flag(group)
    add_text_flags(group)
    add("--label-column", metavar="NAME", help="(default: label, or else class or category)")
    add(
        "--image-column",
        action="append",
        default=[],
        metavar="NAME",
        help="once for each (default: every column of images or clips)",
    )
    add("--camera-column", metavar="NAME", help="in a log with a row for each image")
    add("--time-column", metavar="NAME", help="by which the rows of such a log are paired")
    add("--time-unit", choices=("s", "ms", "days"), help="of times that are numbers (default: s)")
    add(
        "--tolerance",
        type=_amount,
        default=0.1,
        metavar="SECONDS",
        help="how far apart the rows of a pair may be (default: 0.1)",
    )
