"""A CSV as people and spreadsheets save it: its encoding, its delimiter and its header."""

import codecs
import csv
import re
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from felis_jax.app.sources.rows import Tally, camera_name, names_media, tidy
from felis_jax.core.errors import InputError, require

__all__ = ["Sheet", "as_text", "from_text", "open_sheet"]

_DELIMITERS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}
_MOST_TITLE_ROWS = 100
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")
_QUOTED_FORMULA = re.compile(r'="(.*)"')  # how exports keep the zeros of 007 in a spreadsheet


def as_text(cell: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{cell}" if cell.startswith(_FORMULA_STARTS) else cell


def from_text(cell: str) -> str:
    """The inverse of `as_text`, whether or not a spreadsheet has dropped the apostrophe."""
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(_FORMULA_STARTS) else cell


def _cell(text: str) -> str:
    text = text.strip().strip("\ufeff\u200b\x1a")
    formula = text.startswith("=") and _QUOTED_FORMULA.fullmatch(text)
    return formula[1] if formula else text


def _lines(
    path: Path, encoding: str, delimiter: str, strict: bool = True
) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not blank, numbered as a spreadsheet does."""
    number = 0
    try:
        with path.open(encoding=encoding, newline="") as file:
            lines = (line for line in file if not re.match(r'"?sep=."?\W*$', line))  # Excel's hint
            reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
            for number, row in enumerate(reader, 1):
                if any(cells := [_cell(cell) for cell in row]):
                    yield number, cells
    except UnicodeError as error:
        raise InputError(
            f"{path} is not {encoding.removesuffix('-sig').upper()} text; save it as 'CSV UTF-8', "
            "or name its encoding, as in --encoding windows-1252"
        ) from error
    except csv.Error as error:
        raise InputError(f"{path} row {number + 1}: {error}; look for a stray quote") from error


class Sheet(NamedTuple):
    """A table whose header has been found."""

    path: Path
    encoding: str
    delimiter: str
    header_row: int
    titles: list[str]  # the columns' names, as written

    @property
    def names(self) -> list[str]:
        """The columns' names, in the form in which they are compared."""
        return [camera_name(title) for title in self.titles]

    def rows(self, tally: Tally) -> Iterator[tuple[int, list[str]]]:
        """The number and the cells of each row below the header, a cell to a column."""
        width = len(self.titles)
        for number, cells in _lines(self.path, self.encoding, self.delimiter):
            if number <= self.header_row:
                continue
            if any(cells[width:]):
                raise InputError(
                    f"{self.path} row {number} has a cell under no column name; "
                    f"put quotes around text that holds {_DELIMITERS[self.delimiter]}"
                )
            cells = (cells + [""] * width)[:width]
            if cells == self.titles:
                tally.add("Repeats of the header, passed over", f"row {number}")
            else:
                yield number, cells

    def column(self, names: Collection[str], flag: str, given: str | None = None) -> int | None:
        """The column named `given`, or else the one with the first of `names`, or with any."""
        if given:
            require(
                camera_name(given) in self.names,
                f"{self.path} has no column {given!r} for {flag}; it has {', '.join(self.titles)}",
            )
            return self.names.index(camera_name(given))
        found = [name for name in names if name in self.names]
        require(
            len(found) < 2 or found[0] == next(iter(names)),
            f"{self.path} has the columns {' and '.join(found)}; choose one with {flag}",
        )
        return self.names.index(found[0]) if found else None

    def describe(self) -> str:
        """How the text was read."""
        encoding = self.encoding.removesuffix("-sig").upper()
        return f"{encoding}, {_DELIMITERS[self.delimiter]}, header in row {self.header_row}"


def _encoding(path: Path, given: str | None) -> str:
    """A byte order mark says what the encoding is. Without one it is UTF-8, or as given."""
    require(path.is_file(), f"{path} is not a file or a folder that exists")
    with path.open("rb") as file:
        start = file.read(4)
    require(
        start not in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"),
        f"{path} is a workbook or an archive; save the sheet as 'CSV UTF-8'",
    )
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if start.startswith(codecs.BOM_UTF8) or not given:
        require(b"\0" not in start, f"{path} is not UTF-8 text; if it is UTF-16, give --encoding")
        return "utf-8-sig"
    try:
        b"a".decode(given, "ignore")
    except LookupError as error:
        raise InputError(f"--encoding {given} is not an encoding that Python knows") from error
    return given


def open_sheet(path: Path, label_names: Collection[str], encoding: str | None = None) -> Sheet:
    """The header is the last row above the first image that names a column of labels."""
    encoding = _encoding(path, encoding)
    sheets = []
    for delimiter in _DELIMITERS:
        header = None
        for number, cells in islice(_lines(path, encoding, delimiter, False), _MOST_TITLE_ROWS):
            if header and any(map(names_media, cells)):
                break
            named = any(camera_name(cell) in label_names for cell in cells)
            if named and (not header or sum(map(bool, cells)) > 1):
                header = Sheet(path, encoding, delimiter, number, [tidy(cell) for cell in cells])
        sheets += [header] if header else []
    require(
        sheets,
        f"{path} needs a header row with a {next(iter(label_names))!r} column; "
        "--label-column names another",
    )
    sheet = max(sheets, key=lambda sheet: len(sheet.titles))
    named_columns = [name for name in sheet.names if name]
    for name in named_columns:
        require(named_columns.count(name) == 1, f"{path} names the column {name!r} twice")
    return sheet
