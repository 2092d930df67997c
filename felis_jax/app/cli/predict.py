"""`felis predict`: label images and clips, as CSV on standard output."""

import csv
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path

from felis_jax.app.classifier import Classifier
from felis_jax.app.cli.command import say
from felis_jax.app.run import load_run
from felis_jax.app.sources.folders import media_files
from felis_jax.app.sources.media import expanded
from felis_jax.app.sources.rows import Row, Shot, Tally, counted, parse_shot
from felis_jax.app.sources.sheets import as_text
from felis_jax.app.viewing import known_as, predictions
from felis_jax.core.errors import InputError, require

__all__ = ["predict"]


def _shots(names: Sequence[str], tally: Tally) -> Iterator[Shot]:
    for name in names:
        if (path := Path(name)).is_dir():
            yield from (Shot(path / file) for file in media_files(path, tally))
        else:
            yield Shot(path) if path.exists() else parse_shot(name)


def _camera(classifier: Classifier, given: str | None) -> str:
    names = ", ".join(classifier.cameras)
    if given:
        camera = known_as(classifier, given)
        require(camera in classifier.cameras, f"the run has no camera {given!r}; it has {names}")
        return camera
    if len(classifier.cameras) > 1:
        say(f"Using the latest camera, {classifier.latest}; --camera chooses among {names}.")
    return classifier.latest or ""


def predict(args: Namespace) -> None:
    """A line for each image. One that cannot be read is named on standard error."""
    classifier = load_run(args.run, args.backbone, record=False)
    require(classifier.classes, f"{args.run} has not seen a label yet")
    camera, tally = _camera(classifier, args.camera), Tally()
    rows = expanded((Row({camera: s}, None, "") for s in _shots(args.images, tally)), args.rate)
    sheet = csv.writer(sys.stdout, lineterminator="\n")
    sheet.writerow(["image", "prediction", "confidence", "camera", "time", "unfamiliar"])
    done = skipped = 0
    for row, _, said in predictions(classifier, rows):
        if isinstance(said, InputError):
            say(f"skipped: {said}")
            skipped += 1
            continue
        shot, done = row.shots[camera], done + 1
        texts = as_text(str(shot)), as_text(said.label or ""), f"{said.confidence:.4f}"
        unfamiliar = None if said.unfamiliar is None else int(said.unfamiliar)
        sheet.writerow([*texts, as_text(camera), shot.time, unfamiliar])
    say(*tally.sentences())
    require(done or skipped, "those folders have no images")
    require(skipped <= done, f"{skipped:,} of {counted(done + skipped, 'image')} had to be skipped")
    if skipped:
        say(f"Skipped {skipped:,} of {counted(done + skipped, 'image')}.")
