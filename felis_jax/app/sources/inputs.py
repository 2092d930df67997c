"""From the command's arguments to a `Source`."""

from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from felis_jax.app.sources.folders import ClassFolders
from felis_jax.app.sources.labels import IMAGE_COLUMNS, LABEL_COLUMNS, check_case
from felis_jax.app.sources.logs import Columns, Log, read_log
from felis_jax.app.sources.media import expanded
from felis_jax.app.sources.rows import (
    CLIP_SUFFIXES,
    Row,
    Shot,
    Source,
    Tally,
    camera_name,
    counted,
    names_media,
)
from felis_jax.app.sources.sheets import open_sheet
from felis_jax.app.sources.times import TIME_COLUMNS, paired, read_clock
from felis_jax.core.errors import require

__all__ = ["open_source"]

_UNNAMED = "camera"
_MOST_CAMERAS_LISTED = 8


class _Input(NamedTuple):
    """An input before its clips are sampled and its rows counted."""

    name: str
    notes: list[str]
    rows: Callable[[Tally], Iterable[Row]]
    assumed: bool  # that its camera is the run's latest


def _from_folders(args: Namespace, seed: int, cameras: Sequence[str]) -> _Input:
    assumed = False
    if args.input:
        own = camera_name(args.input.resolve().name)
        usual = own if own in cameras else cameras[-1] if cameras else _UNNAMED
        folders, assumed = {args.camera or usual: args.input}, not args.camera and usual != own
    else:
        require(not args.camera, "--old and --new name their cameras old and new; drop --camera")
        folders = {"old": args.old, "new": args.new}
    tally = Tally()
    classes = ClassFolders(folders, seed, args.class_level, not args.no_pairs, tally)
    note = f"Read {' and '.join(map(str, folders.values()))} as class folders, in shuffled order."
    if len(folders) > 1 and not args.no_pairs:
        note += " Files with equal names are pairs; if they show different scenes, give --no-pairs."
    name = " with ".join(str(folder.resolve()) for folder in folders.values())
    return _Input(name, [note, *tally.sentences()], lambda _: classes.rows(), assumed)


def _renamed(rows: Iterable[Row], name: str) -> Iterator[Row]:
    return (row._replace(shots={name: shot}) for row in rows for shot in row.shots.values())


def _apart(rows: Iterable[Row]) -> Iterator[Row]:
    return (row._replace(shots={c: shot}) for row in rows for c, shot in row.shots.items())


def _only(rows: Iterable[Row], camera: str, tally: Tally) -> Iterator[Row]:
    for row in rows:
        for other in row.shots.keys() - {camera}:
            tally.add("Images of other cameras, passed over", other)
        if camera in row.shots:
            yield row._replace(shots={camera: row.shots[camera]})


def _check_clips(rows: Iterable[Row]) -> Iterator[Row]:
    """A whole clip under two labels means that its times stand in a column of their own."""
    labels: dict[Shot, str] = {}
    for row in rows:
        for shot in row.shots.values():
            if row.label and shot.time is None and shot.path.suffix.lower() in CLIP_SUFFIXES:
                require(
                    labels.setdefault(shot, row.label) == row.label,
                    f"{row.origin} gives all of {shot} a second label; "
                    f"name one frame by its time in the same cell, as in {shot.path.name}#t=12.5",
                )
        yield row


def _timed(log: Log, args: Namespace, notes: list[str]) -> Callable[[Tally], Iterable[Row]]:
    """The rows of a log in the long form, with those of one moment joined."""
    sheet = log.sheet
    time = sheet.column(TIME_COLUMNS, "--time-column", args.time_column)
    columns = [] if time is None else [sheet.titles[time]]
    if (date := sheet.column(["date"], "--time-column")) not in (None, time):
        columns.insert(0, sheet.titles[date or 0])
    if time is None:
        notes.append("No rows are paired, as no column is named 'time'; --time-column names one.")
        return log.rows
    for column in columns:
        require(column in log.extra, f"{column!r} holds no times; give --time-column or --no-pairs")
    clock = read_clock(lambda: log.rows(Tally()), columns, args.time_unit)
    notes.append(
        f"Rows of different cameras within {args.tolerance:g} s by {columns[-1]!r} are pairs."
        + (" The rows are taken in order of time." if clock.sort else "")
    )
    return lambda tally: paired(log.rows(tally), clock, args.tolerance, tally)


def _from_log(args: Namespace, cameras: Sequence[str]) -> _Input:
    require(
        not names_media(args.input.name),
        f"{args.input} has no label; put it in a folder named for its class, or list it in a CSV",
    )
    labels = [camera_name(args.label_column)] if args.label_column else LABEL_COLUMNS
    sheet = open_sheet(args.input, labels, args.encoding)
    log = read_log(sheet, Columns(args.label_column, args.image_column, args.camera_column))
    notes = [log.describe()]
    if log.camera is None:
        found = [sheet.names[i] for i in log.images]
    else:
        found = list({camera: None for row in log.rows(Tally()) for camera in row.shots})
    chosen = args.camera
    if not chosen and cameras and found[0] in IMAGE_COLUMNS and found[0] not in cameras:
        chosen = cameras[-1] if len(found) == 1 else None  # a column "image" names no camera
    require(
        len(found) == 1 or not chosen or chosen in found,
        f"{args.input} has no camera {chosen!r}; it has {', '.join(found[:_MOST_CAMERAS_LISTED])}",
    )
    by_time = log.camera is not None and len(found) > 1 and not args.no_pairs
    written = _timed(log, args, notes) if by_time else log.rows

    def rows(tally: Tally) -> Iterable[Row]:
        if not chosen:
            return _apart(written(tally)) if args.no_pairs else written(tally)
        if len(found) == 1:
            return _renamed(written(tally), chosen)
        return _only(written(tally), chosen, tally)

    return _Input(str(args.input.resolve()), notes, rows, chosen != args.camera)


def open_source(args: Namespace, seed: int = 0, cameras: Sequence[str] = ()) -> Source:
    """Check and count the input that `flags.add_input_flags` describes, without decoding it.

    `cameras` are those that the run knows, with the latest last. An input that names no camera
    belongs to the one that has its folder's name, or else to the latest.
    """
    if args.input:
        require(not args.old and not args.new, "give either INPUT, or --old and --new; not both")
    else:
        require(args.old and args.new, "give either a CSV or a folder, or both --old and --new")
    is_log = args.input and not args.input.is_dir()
    given = _from_log(args, cameras) if is_log else _from_folders(args, seed, cameras)

    tally, count, labelled, pairs, parts = Tally(), 0, 0, 0, Counter[str]()
    images: Counter[str] = Counter()
    labels: dict[str, None] = {}
    for row in expanded(_check_clips(given.rows(tally)), args.rate):
        count, pairs = count + 1, pairs + (len(row.shots) > 1)
        for camera, shot in row.shots.items():
            images[camera] += 1
            parts["frames"] += shot.time is not None
            parts["pages"] += shot.page is not None
        if row.label:
            labelled, labels[row.label] = labelled + 1, None
    require(count, f"{given.name} has no rows")
    if not args.keep_case:
        check_case(labels, str(args.input or given.name))

    notes = [*given.notes, *tally.sentences()]
    if parts["frames"]:
        notes.append(
            f"{counted(parts['frames'], 'frame')} from clips; a whole clip gives "
            f"{args.rate:g} a second (--rate)."
        )
    if parts["pages"]:
        notes.append(f"{counted(parts['pages'], 'page')} from files that have several.")
    listed = [f"{c} {n:,}" for c, n in list(images.items())[:_MOST_CAMERAS_LISTED]]
    notes.append(
        f"{counted(count, 'row')}, {labelled:,} labelled, {counted(len(labels), 'class')}, "
        f"{counted(pairs, 'pair')}. Images by camera: {', '.join(listed)}"
        + (", ..." if len(images) > len(listed) else ".")
    )

    def rows() -> Iterator[Row]:
        return expanded(given.rows(Tally()), args.rate)

    guessed = given.assumed and len(cameras) > 1
    return Source(given.name, notes, count, list(images), list(labels), guessed, rows)
