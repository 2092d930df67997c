"""A summary in words and tables, which the terminal and the page both show."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tabulate import tabulate

__all__ = ["Grid", "advice", "as_lines", "grids", "handover_grid", "headline", "summary_text"]

Summary = Mapping[str, Any]
_MOST_ROWS = 40
_MOST_CLASSES_IN_MATRIX = 12


class Grid(NamedTuple):
    """A table of text."""

    title: str
    header: list[str]
    rows: list[list[str]]


def _share(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def _interval(interval: Sequence[float] | None) -> str:
    return "-" if interval is None else "{:.3f}-{:.3f}".format(*interval)


def _scored(part: Summary) -> list[str]:
    shares = [_share(part["accuracy"]), _interval(part["interval"]), _share(part["repeat_last"])]
    return [str(part["labelled"]), *shares]


def _beside_repeat(part: Summary) -> str:
    if part["accuracy"] is None:
        return "no labels"
    return f"{part['accuracy']:.3f} ({part['repeat_last']:.3f})"


def _rows(part: Summary) -> str:
    return f"{part['first_row']}-{part['last_row']}"


def headline(summary: Summary) -> list[str]:
    """The sentences that a reader needs first."""
    rows = f"{summary['rounds']:,} rows, {summary['labelled']:,} labelled"
    if summary["accuracy"] is None:
        return [f"{rows}."]
    lines = [
        f"{rows}. Accuracy {summary['accuracy']:.3f} "
        f"(95% interval {_interval(summary['interval'])}); "
        f"repeating the last label would score {summary['repeat_last']:.3f}."
    ]
    if summary["repeat_last"] >= max(summary["accuracy"], 0.7):
        lines.append(
            "Labels come in long runs, so this accuracy says little about new scenes; "
            "evaluate on other recordings."
        )
    return lines


def advice(handover: Summary) -> str:
    """What a handover's verdict means for the old camera."""
    old, new = handover["old"], handover["new"]
    if handover["verdict"] == "ready":
        return f"{new} is ready: {old} can be unplugged."
    if handover["verdict"] == "pairs unrelated":
        return f"The pairs of {old} and {new} show different scenes: keep {old}, and check them."
    return f"{new} is not ready: keep {old}, and give more pairs or label images of {new}."


def handover_grid(handovers: Sequence[Summary]) -> Grid:
    """Each handover's figures."""
    rows = [
        [
            f"{h['old']} -> {h['new']}",
            str(h["pairs"]),
            h["measure"],
            _share(h["value"]),
            _interval(h["interval"]),
            h["verdict"],
        ]
        for h in handovers
    ]
    return Grid("Handovers", ["handover", "pairs", "measure", "new camera", "95%", "verdict"], rows)


def _latest(grid: Grid) -> Grid:
    if len(grid.rows) <= _MOST_ROWS:
        return grid
    title = f"{grid.title}: the last {_MOST_ROWS} of {len(grid.rows):,}"
    return Grid(title, grid.header, grid.rows[-_MOST_ROWS:])


def grids(summary: Summary) -> list[Grid]:
    """The tables of accuracy that have anything to say."""
    scores = ["labelled", "accuracy", "95%", "repeat last"]
    cameras = [[name, _rows(part), *_scored(part)] for name, part in summary["cameras"].items()]
    periods = [[part["camera"], _rows(part), *_scored(part)] for part in summary["periods"]]
    returned = len({part["camera"] for part in summary["periods"]}) < len(periods)
    switches = [
        [f"{s['old']} -> {s['new']}", str(s["row"])]
        + [_beside_repeat(s[side]) for side in ("before", "just_after", "after")]
        for s in summary["switches"]
    ]
    classes = [[name, *_scored(part)] for name, part in summary["classes"].items()]
    title = "Classes"
    if len(classes) > _MOST_ROWS:
        title = f"The {_MOST_ROWS} weakest of {len(classes):,} classes"
        classes = sorted(classes, key=lambda row: row[2])[:_MOST_ROWS]
    tables = [
        Grid("Cameras", ["camera", "rows", *scores], cameras),
        Grid("Periods", ["camera", "rows", *scores], periods if returned else []),
        Grid(
            "Switches: accuracy (and that of repeating the last label)",
            ["switch", "row", "old, last 200", "new, first 20", "new, first 200"],
            switches,
        ),
        Grid(title, ["class", *scores], classes),
    ]
    return [_latest(grid) for grid in tables if grid.rows]


def _confusion_grid(confusion: Mapping[str, Mapping[str, int]]) -> Grid:
    """The matrix if it fits a terminal, or else its largest cells."""
    names = sorted({*confusion, *(name for counts in confusion.values() for name in counts)})
    if len(names) <= _MOST_CLASSES_IN_MATRIX:
        rows = [[a, *(str(counts.get(b, ".")) for b in names)] for a, counts in confusion.items()]
        header = ["", *(name or "(none yet)" for name in names)]
        return Grid("Confusion: a label a row, a prediction a column", header, rows)
    cells = [(n, a, b) for a, counts in confusion.items() for b, n in counts.items() if a != b]
    rows = [[a, b, str(n)] for n, a, b in sorted(cells, key=lambda cell: -cell[0])[:10]]
    return Grid("The commonest confusions", ["label", "prediction", "images"], rows)


def as_lines(grid: Grid) -> str:
    """A table under its title, or nothing if it is empty."""
    if not grid.rows:
        return ""
    return f"{grid.title}\n{tabulate(grid.rows, grid.header, disable_numparse=True)}"


def summary_text(summary: Summary, confusion: bool = False) -> str:
    """What a command prints, and summary.txt holds."""
    handovers = summary["handovers"]
    skipped = [f"  {item['origin']}: {item['cause']}" for item in summary["skipped"][:5]]
    if skipped:
        more = ", all listed in summary.json" * (len(summary["skipped"]) > len(skipped))
        skipped.insert(0, f"Skipped as unreadable: {len(summary['skipped']):,}{more}")
    blocks = [
        "\n".join(headline(summary)),
        *map(as_lines, grids(summary)),
        as_lines(_confusion_grid(summary["confusion"])) if confusion else "",
        as_lines(handover_grid(handovers)),
        "\n".join(map(advice, handovers)),
        "\n".join([*skipped, *summary["warnings"]]),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"
