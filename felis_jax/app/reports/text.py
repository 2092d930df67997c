"""A summary in words and tables, which the terminal and the page both show."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tabulate import tabulate

from felis_jax.app.sources.rows import counted

__all__ = [
    "Grid",
    "advice",
    "as_lines",
    "grids",
    "handover_grid",
    "handover_text",
    "headline",
    "scored",
    "summary_text",
]

Summary = Mapping[str, Any]
_MOST_ROWS = 40
_LONG_RUNS = 0.8  # a score of repeating the last label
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


def scored(part: Summary) -> list[str]:
    """The cells of a score: the labels, the accuracy, its interval, and the baseline."""
    shares = [_share(part["accuracy"]), _interval(part["interval"]), _share(part["repeat_last"])]
    return [str(part["labelled"]), *shares]


def _beside_repeat(part: Summary) -> str:
    if part["accuracy"] is None:
        return "no labels"
    return f"{part['accuracy']:.3f} ({part['repeat_last']:.3f})"


def _rows(part: Summary) -> str:
    return f"{part['first_row']}-{part['last_row']}"


def _is_evaluation(summary: Summary) -> bool:
    return "images" in summary


def headline(summary: Summary) -> list[str]:
    """The sentences that a reader needs first."""
    unit = "image" if _is_evaluation(summary) else "row"
    rows = f"{counted(summary['rounds'], unit)}, {summary['labelled']:,} labelled"
    if summary["accuracy"] is None:
        return [f"{rows}."]
    lines = [
        f"{rows}. Accuracy {summary['accuracy']:.3f} "
        f"(95% interval {_interval(summary['interval'])}); "
        f"repeating the last label would score {summary['repeat_last']:.3f}."
    ]
    if summary["repeat_last"] >= _LONG_RUNS and not _is_evaluation(summary):
        lines.append(
            "Most labels repeat the one before, so this accuracy says little about new scenes; "
            "evaluate on other recordings."
        )
    return lines


def advice(handover: Summary) -> str:
    """What a handover's verdict means for the old camera."""
    old, new = handover["old"], handover["new"]
    if handover["verdict"] == "ready":
        return f"{new} is ready: {old} can be unplugged."
    if handover["verdict"] == "pairs unrelated":
        return f"The pairs of {old} and {new} look unrelated: keep {old}, and check the pairing."
    return f"{new} is not ready: keep {old}, and give more pairs, labelled if you can."


def handover_grid(handovers: Sequence[Summary]) -> Grid:
    """Each handover's figures."""
    rows = [
        [
            f"{h['old']} -> {h['new']}",
            str(h["pairs"]),
            f"{h['measure']}, last {h['scored']}",
            _share(h["score"]),
            _interval(h["interval"]),
            _share(h["old_accuracy"]),
            h["verdict"],
        ]
        for h in handovers
    ]
    return Grid("Handovers", ["handover", "pairs", "measure", "new", "95%", "old", "verdict"], rows)


def handover_text(handovers: Sequence[Summary]) -> str:
    """The figures and what they mean, or nothing if there is no handover."""
    return "\n".join([as_lines(handover_grid(handovers)), *map(advice, handovers)])


def _latest(grid: Grid) -> Grid:
    if len(grid.rows) <= _MOST_ROWS:
        return grid
    title = f"{grid.title}: the last {_MOST_ROWS} of {len(grid.rows):,}"
    return Grid(title, grid.header, grid.rows[-_MOST_ROWS:])


def grids(summary: Summary) -> list[Grid]:
    """The tables of accuracy that have anything to say."""
    scores = ["labelled", "accuracy", "95%", "repeat last"]
    cameras = [[name, _rows(part), *scored(part)] for name, part in summary["cameras"].items()]
    periods = [[part["camera"], _rows(part), *scored(part)] for part in summary["periods"]]
    returned = len({part["camera"] for part in summary["periods"]}) < len(periods)
    switches = [
        [f"{s['old']} -> {s['new']}", str(s["row"])]
        + [_beside_repeat(s[side]) for side in ("before", "just_after", "after")]
        for s in summary["switches"]
    ]
    classes = [[name, *scored(part)] for name, part in summary["classes"].items()]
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
            [] if _is_evaluation(summary) else switches,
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


def summary_text(summary: Summary) -> str:
    """What a command prints, and summary.txt holds."""
    warnings = list(summary["warnings"])
    if skipped := len(summary["skipped"]):
        warnings.append(f"{counted(skipped, 'unreadable image')} skipped; see report.html.")
    blocks = ["\n".join([*headline(summary), *warnings]), *map(as_lines, grids(summary))]
    if _is_evaluation(summary):
        blocks.append(as_lines(_confusion_grid(summary["confusion"])))
    else:
        blocks.append(handover_text(summary["handovers"]))
    return "\n\n".join(filter(None, blocks)) + "\n"
