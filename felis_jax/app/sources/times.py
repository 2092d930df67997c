"""The clock of a log in the long form, and the pairs that it makes of different cameras' rows."""

import pickle
import re
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from datetime import UTC, datetime
from itertools import chain, pairwise
from typing import NamedTuple
from unicodedata import normalize

from felis_jax.app.sources.rows import Row, Tally
from felis_jax.core.errors import InputError

__all__ = ["TIME_COLUMNS", "Clock", "paired", "read_clock"]

TIME_COLUMNS = ("time", "timestamp", "datetime", "date_time", "date time", "time_s", "ts", "t")
_NUMBER = re.compile(r"-?\d+([.,]\d+)?([eE][-+]?\d\d?)?")
_THOUSANDS = re.compile(r"\d{1,3}([,. '])\d{3}(\1\d{3})*(?!\1)[.,]\d+")
_UNITS = {"s": 1, "ms": 1e-3, "days": 86_400}
_SPREADSHEET_DAYS = (40_000, 60_000)  # 2009 to 2064
_YEAR_LAST = re.compile(r"(\d\d?)([./-])(\d\d?)[./-](\d{4}|\d\d)\b")
_EXIF_DATE = re.compile(r"^(\d{4}):(\d\d):(\d\d) ")
_NO_DATE = datetime(1970, 1, 1)
_DATED = 1e8  # seconds since 1970 are past this, and a stopwatch or a time of day is not


class _Timed(NamedTuple):
    seconds: float
    row: Row


def _seconds(text: str, day_first: bool, unit: str | None) -> float:
    if grouped := _THOUSANDS.fullmatch(text):
        text = text.replace(grouped[1], "")
    if _NUMBER.fullmatch(text):
        seconds = float(text.replace(",", ".")) * _UNITS[unit or "s"]
        while seconds > 1e11:  # milliseconds, microseconds or nanoseconds since 1970
            seconds /= 1000
        return seconds
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        from dateutil.parser import parse

        if short := re.fullmatch(r"(\d+):(\d\d[.,]\d+)", text):  # a spreadsheet's mm:ss.0
            return 60 * int(short[1]) + float(short[2].replace(",", "."))
        text = _EXIF_DATE.sub(r"\1-\2-\3 ", text)
        day_first = day_first and bool(_YEAR_LAST.match(text))
        moment = parse(text, default=_NO_DATE, dayfirst=day_first)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


class Clock(NamedTuple):
    """How a log tells the time."""

    columns: list[str]  # the time, after the date if that stands apart
    unit: str | None = None  # of a time that is a number
    day_first: bool = False
    sort: bool = False  # whether the rows must be put in order of time

    def text(self, row: Row) -> str:
        """The row's time as written."""
        return normalize("NFKC", " ".join(row.extra[column] for column in self.columns))

    def seconds(self, row: Row) -> float:
        """The row's time, from any fixed moment."""
        try:
            return _seconds(self.text(row), self.day_first, self.unit)
        except (ValueError, OverflowError) as error:
            raise InputError(
                f"{row.origin}: cannot read the time {self.text(row)!r}; write it as "
                "2026-03-01 10:00:00.25 or in seconds, or give --time-column or --no-pairs"
            ) from error


def _day_first(rows: Iterable[Row], clock: Clock) -> bool:
    """Whether 01/02 is in February. It matters only where the two readings differ in order."""
    dates: dict[tuple[int, int, int], Row] = {}
    for row in rows:
        if date := _YEAR_LAST.match(clock.text(row)):
            first, second = int(date[1]), int(date[3])
            if first > 12 or second > 12 or date[2] == ".":
                return second <= 12
            dates.setdefault((int(date[4]), first, second), row)
    month_first, day_first = sorted(dates), sorted(dates, key=lambda d: (d[0], d[2], d[1]))
    if month_first != day_first and list(dates) not in (month_first, day_first):
        row = next(iter(dates.values()))
        raise InputError(
            f"{row.origin}: {clock.text(row)!r} may have the day or the month first; "
            "write dates as 2026-03-01"
        )
    return list(dates) == day_first


def read_clock(rows: Callable[[], Iterator[Row]], columns: list[str], unit: str | None) -> Clock:
    """Rows out of order are to be sorted, unless the clock has no date and starts again."""
    clock = Clock(columns, unit, _day_first(rows(), Clock(columns)))
    latest: dict[str, float] = {}
    previous, in_order, dated, directions = -float("inf"), True, True, set()
    may_be_days = unit is None
    for row in rows():
        (camera,), seconds = row.shots, clock.seconds(row)
        may_be_days &= _SPREADSHEET_DAYS[0] < seconds < _SPREADSHEET_DAYS[1]
        may_be_days &= ":" not in clock.text(row)
        if seconds != latest.get(camera, seconds):
            directions.add(seconds > latest[camera])
        in_order, dated = in_order and seconds >= previous, dated and seconds > _DATED
        previous = latest[camera] = seconds
    if may_be_days:
        raise InputError(
            f"{row.origin}: the time {clock.text(row)} may be a spreadsheet's date or in seconds; "
            "give --time-unit days or --time-unit s"
        )
    return clock._replace(sort=not in_order and (dated or len(directions) < 2))


def _in_order(rows: Iterable[_Timed]) -> Iterator[_Timed]:
    """Sorted in a temporary database, which spills to disk."""
    with closing(sqlite3.connect("", check_same_thread=False)) as database:
        database.execute("CREATE TABLE rows (seconds, row)")
        stored = ((seconds, pickle.dumps(row)) for seconds, row in rows)
        database.executemany("INSERT INTO rows VALUES (?, ?)", stored)
        for seconds, row in database.execute("SELECT * FROM rows ORDER BY seconds, rowid"):
            yield _Timed(seconds, pickle.loads(row))


def _joined(first: Row, second: Row) -> Row:
    return Row(
        first.shots | second.shots,
        first.label or second.label,
        f"{first.origin} and {second.number}",
        first.number,
        {title: cell or second.extra[title] for title, cell in first.extra.items()},
    )


def paired(rows: Iterable[Row], clock: Clock, tolerance: float, tally: Tally) -> Iterator[Row]:
    """Join each row of one camera to the nearest of another, if that is within `tolerance`."""
    timed: Iterator[_Timed] = (_Timed(clock.seconds(row), row) for row in rows)
    timed = _in_order(timed) if clock.sort else timed
    group, crowded = None, False
    end = _Timed(float("inf"), Row({}, None, ""))
    for (seconds, row), following in pairwise(chain(timed, [end])):
        (camera,) = row.shots
        if group is None:
            group = _Timed(seconds, row)
            continue
        gap = abs(seconds - group.seconds)
        rival = any(other in group.row.shots for other in following.row.shots)
        nearest = not rival or gap <= abs(following.seconds - seconds)
        if camera not in group.row.shots and gap <= tolerance + 1e-6 and nearest:
            if crowded:
                tally.add("Not paired, as one camera has several rows at that time", row.origin)
            elif row.label and group.row.label and row.label != group.row.label:
                tally.add("Not paired, as the labels differ", row.origin)
            else:
                group = _Timed(group.seconds, _joined(group.row, row))
                continue
        crowded = gap == 0 and list(group.row.shots) == [camera]
        yield group.row
        group = _Timed(seconds, row)
    if group:
        yield group.row
