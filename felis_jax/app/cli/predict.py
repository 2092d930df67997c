"""`felis predict`: label images and clips, as CSV on standard output."""

import csv
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from felis_jax.app.classifier import Classifier
from felis_jax.app.cli.command import say
from felis_jax.app.run import load_run
from felis_jax.app.sources.folders import media_files
from felis_jax.app.sources.media import decode, expanded
from felis_jax.app.sources.rows import Row, Shot, Tally, counted, parse_shot
from felis_jax.app.sources.sheets import as_text
from felis_jax.app.viewing import known_as, likelier, predictions
from felis_jax.core.errors import InputError, require

__all__ = ["predict"]


def _shots(names: Sequence[str], tally: Tally) -> Iterator[Shot]:
    for name in names:
        if (path := Path(name)).is_dir():
            yield from (Shot(path / file) for file in media_files(path, tally))
        else:
            yield Shot(path) if path.exists() else parse_shot(name)


def _rows(args: Namespace, camera: str, tally: Tally) -> Iterator[Row]:
    files = (Row({camera: shot}, None, "") for shot in _shots(args.images, tally))
    return expanded(files, args.rate)


def _camera(classifier: Classifier, args: Namespace) -> str:
    """The one that is named, or else the latest that could have taken the first image."""
    names, latest = ", ".join(classifier.cameras), classifier.latest or ""
    if args.camera:
        camera = known_as(classifier, args.camera)
        require(camera in classifier.cameras, f"the run has no camera {camera!r}; it has {names}")
        return camera
    if len(classifier.cameras) > 1:
        other = None
        with suppress(InputError, StopIteration):  # it will be reported in its turn
            first = next(_rows(args, latest, Tally())).shots[latest]
            other = likelier(classifier, latest, decode(first, classifier.model.size))
        kind = " that gives such images" if other else ""
        say(f"Using the latest camera{kind}, {other or latest}; --camera chooses among {names}.")
        return other or latest
    return latest


def predict(args: Namespace) -> None:
    """A line for each image. One that cannot be read is named on standard error."""
    classifier = load_run(args.run, args.backbone, record=False)
    require(classifier.classes, f"{args.run} has not seen a label yet")
    camera, tally = _camera(classifier, args), Tally()
    sheet = csv.writer(sys.stdout, lineterminator="\n")
    sheet.writerow(["image", "prediction", "confidence", "camera", "time", "unfamiliar"])
    done = skipped = 0
    for row, _, said in predictions(classifier, _rows(args, camera, tally)):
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
