"""What every kind of input becomes: rows of shots, each with a label if it has one."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

__all__ = [
    "CLIP_SUFFIXES",
    "MEDIA_SUFFIXES",
    "Row",
    "Shot",
    "Source",
    "Tally",
    "camera_name",
    "counted",
    "names_media",
    "parse_shot",
    "tidy",
]

CLIP_SUFFIXES = frozenset(".avi .m2ts .m4v .mkv .mov .mp4 .mpeg .mpg .mts .ts .webm .wmv".split())
MEDIA_SUFFIXES = CLIP_SUFFIXES | set(
    ".avif .bmp .gif .heic .heif .jfif .jp2 .jpe .jpeg .jpg .pbm .pgm .png .pnm .ppm .tif .tiff "
    ".webp".split()
)
_PART = re.compile(r"(?:#t=|@)(?P<time>(?:\d+:){0,2}\d+(?:[.,]\d+)?)s?$|#page=(?P<page>\d+)$")
_EXAMPLES = 3


class Shot(NamedTuple):
    """One image: a file, a moment of a clip, or a page of a file that has several."""

    path: Path
    time: float | None = None  # seconds from the clip's first frame, to the millisecond
    page: int | None = None  # from 1

    @property
    def part(self) -> str:
        """What follows the path in the shot's name."""
        if self.time is not None:
            return "#t=" + f"{self.time:.3f}".rstrip("0").rstrip(".")
        return "" if self.page is None else f"#page={self.page}"

    def __str__(self) -> str:
        return f"{self.path}{self.part}"


class Row(NamedTuple):
    """One round: an image from each camera that saw it, and its label if it has one."""

    shots: dict[str, Shot]  # by camera
    label: str | None
    origin: str  # where it is written, for messages
    number: int | None = None  # in its CSV, as a spreadsheet shows it
    extra: Mapping[str, str] = MappingProxyType({})  # the columns that hold no media


@dataclass(frozen=True)
class Source:
    """An input that has been checked from end to end. Each iteration reads it afresh."""

    name: str
    notes: list[str]  # sentences: how it was read, and what was passed over
    count: int  # of rows
    cameras: list[str]  # in order of appearance
    labels: list[str]
    guessed: bool  # it names no camera, and the latest of several stands in
    rows: Callable[[], Iterator[Row]]

    def __iter__(self) -> Iterator[Row]:
        return self.rows()


class Tally:
    """Counts what was passed over or respelt, and keeps the first few examples of each kind."""

    def __init__(self) -> None:
        self._counts: dict[str, int] = {}
        self._examples: dict[str, list[str]] = {}

    def add(self, kind: str, example: object) -> None:
        """Count one more. `kind` is the start of the sentence that will report it."""
        self._counts[kind] = self._counts.get(kind, 0) + 1
        examples = self._examples.setdefault(kind, [])
        if len(examples) <= _EXAMPLES and str(example) not in examples:
            examples.append(str(example))

    def sentences(self) -> list[str]:
        """One sentence a kind."""
        lines = []
        for kind, examples in self._examples.items():
            shown = examples if len(examples) <= _EXAMPLES else [*examples[:_EXAMPLES], "..."]
            lines.append(f"{kind}: {self._counts[kind]:,} ({', '.join(shown)}).")
        return lines


def counted(number: int, noun: str) -> str:
    """As in "1 row" and "2 rows"."""
    plural = f"{noun}es" if noun.endswith("s") else f"{noun}s"
    return f"{number:,} {noun if number == 1 else plural}"


def tidy(text: str) -> str:
    """Text that compares equal however its spaces were typed and its accents composed."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text.replace("\u200b", "").replace("\ufeff", ""))
    return " ".join(text.split())


def camera_name(text: str) -> str:
    """The names of cameras, like those of columns, ignore case."""
    return tidy(text).casefold()


def _suffix(text: str) -> str:
    return text[text.rfind(".") :].lower()


def names_media(text: str) -> bool:
    """Whether a cell looks like the name of an image or a clip."""
    return _suffix(text) in MEDIA_SUFFIXES or _suffix(_PART.sub("", text)) in MEDIA_SUFFIXES


def _path(folder: Path, text: str) -> Path:
    """The file that a cell names, in whichever composition of its accents the disk has."""
    text = text.replace("\\", "/")
    if not text.isascii():
        for spelling in (text, *(unicodedata.normalize(form, text) for form in ("NFC", "NFD"))):
            if (folder / spelling).exists():
                return folder / spelling
    return folder / text


def parse_shot(text: str, folder: Path = Path()) -> Shot:
    """The inverse of `str(shot)`, with the path taken from `folder`.

    A time may also be written as `clip.mp4#t=1:02.5` or `clip.mp4@62.5`.
    """
    part = _PART.search(text)
    if not part or _suffix(name := text[: part.start()]) not in MEDIA_SUFFIXES:
        return Shot(_path(folder, text))
    if part["page"]:
        return Shot(_path(folder, name), page=int(part["page"]))
    seconds = 0.0
    for field in part["time"].replace(",", ".").split(":"):
        seconds = 60 * seconds + float(field)
    return Shot(_path(folder, name), time=round(seconds, 3))
