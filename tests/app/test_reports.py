import csv
import json
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image
from scipy.stats import binomtest

from felis_jax.app.model import record, storage
from felis_jax.app.reports.picks import picked
from felis_jax.app.reports.publish import Facts, publish
from felis_jax.app.reports.run import write_reports
from felis_jax.app.reports.scores import Entry, tabulated
from felis_jax.app.reports.summary import summarise
from felis_jax.app.sources.labels import read_labels


def summary_of(cameras, right=lambda row: True):
    entries = [
        Entry(row, camera, "x", "x" if right(row) else "y", 0.5)
        for row, camera in enumerate(cameras, 1)
    ]
    return summarise(tabulated(entries))


@pytest.mark.parametrize(("hits", "count"), [(0, 7), (7, 7), (81, 263)])
def test_the_interval(hits, count):
    expected = binomtest(hits, count).proportion_ci(method="wilson")
    assert summary_of("a" * count, lambda row: row <= hits)["interval"] == pytest.approx(
        list(expected), abs=1e-4
    )


@pytest.mark.parametrize(
    ("cameras", "switches"),
    [
        ("a" * 35 + "b" * 30 + "c", [(36, "a", "b"), (66, "b", "c")]),
        ("a" * 60 + "b" * 60 + "a" * 9, [(61, "a", "b"), (121, "b", "a")]),
        ("a" * 60 + "b" * 6 + "a" * 20 + "b" * 30, [(87, "a", "b")]),
        (np.random.default_rng(0).choice(list("abcdefgh"), 3000).tolist(), []),
        ("aaab" * 50 + "a" + "b" * 7, []),
    ],
    ids=["in turn", "returning", "dropped frames", "side by side", "by chance"],
)
def test_switches(cameras, switches):
    assert [(s["row"], s["old"], s["new"]) for s in summary_of(cameras)["switches"]] == switches


def test_a_switch_shows_its_dip_and_no_third_camera():
    summary = summary_of("a" * 300 + "b" * 100 + "c" * 300, lambda row: not 300 < row <= 315)
    first, second = summary["switches"]
    assert [first[side]["accuracy"] for side in ("before", "just_after", "after")] == [
        1,
        0.25,
        0.85,
    ]
    assert (second["before"]["first_row"], second["before"]["accuracy"]) == (301, 0.85)


def test_scores_against_a_plain_count():
    rng, entries = np.random.default_rng(0), []
    for row in range(1, 400):
        label = rng.choice(["", "cat", "cat", "dog"])
        for place, camera in enumerate(rng.permutation(["a", "b"])[: rng.integers(1, 3)]):
            guess = rng.choice(["cat", "dog"])
            entries.append(Entry(row, camera, label, guess, 0.5, lead=not place))
    summary = summarise(tabulated(entries))
    leads = [e for e in entries if e.lead and e.label]
    assert summary["accuracy"] == np.mean([e.label == e.prediction for e in leads])
    assert summary["confusion"]["cat"]["dog"] == sum(e[2:4] == ("cat", "dog") for e in leads)
    own = [e for e in entries if e.camera == leads[0].camera and e.label]
    scores = summary["cameras"][leads[0].camera]
    assert scores["accuracy"] == np.mean([e.label == e.prediction for e in own])
    assert scores["repeat_last"] == sum(
        own[i][2] == own[i - 1][2] for i in range(1, len(own))
    ) / len(own)


def test_picks():
    sure = np.r_[np.full(200, 0.1), np.linspace(0.9, 0.3, 800)]  # one long, doubtful scene first
    entries = [Entry(n, "a", "", "x", sure[n], f"{n}.png", n == 300) for n in range(1000)]
    entries += [Entry(1000 + n, "a", "y", "xy"[n % 2], 1 - n / 99, "m.png") for n in range(12)]
    picks = picked(tabulated(entries), entries)
    rows = [entry.row for entry in picks.to_label]
    assert rows[0] == 300 and len(rows) == 100 and sum(row < 200 for row in rows) == 40
    assert 999 in rows
    assert [entry.row - 1000 for entry in picks.mistakes] == [6, 8, 10, 0, 2, 4]


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.words = set(), [], set()
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.words.add(data)


def test_the_files_keep_names_as_text_and_typed_labels_safe(tmp_path):
    names, camera = ["<script>x</script>", "=1+1", "items", "$\\x$ 猫"], "_<i>$\\x$"
    Image.new("RGB", (8, 8)).save(image := tmp_path / '"><u>.png')
    entries = [Entry(n, camera, names[n], names[n - 1], 0.9, str(image)) for n in range(4)]
    entries.append(Entry(4, camera, "", "=1+1", 0.5, str(tmp_path / "gone.png")))
    facts = Facts("<u>", skipped=[("<u>", "<u>")])
    summary = publish(tmp_path, lambda: entries, facts)
    assert json.loads((tmp_path / "summary.json").read_text()) == summary
    page = Page((tmp_path / "report.html").read_text("utf-8"))
    assert {*names, camera} <= page.words and not {"script", "i", "u"} & page.tags
    assert len(page.links) == 5 and all(link.startswith("data:image/") for link in page.links)

    sheet = tmp_path / "to-label.csv"
    (line,) = csv.DictReader(sheet.read_text("utf-8-sig").splitlines())
    assert (line["image"], line["prediction"]) == (entries[4].image, "'=1+1")
    sheet.write_text(sheet.read_text("utf-8").replace(",,", ",dog,"), "utf-8")
    assert publish(tmp_path, lambda: entries, facts)["warnings"]
    assert [line[1:3] for line in read_labels(sheet)] == [("dog", camera)]
    entries[4] = entries[4]._replace(label="dog")
    assert not publish(tmp_path, lambda: entries, facts)["warnings"]
    assert not list(read_labels(sheet))


def test_a_run_with_no_rows(tmp_path):
    assert publish(tmp_path, list, Facts("empty"))["accuracy"] is None


def test_a_runs_predictions_are_rewritten_and_an_edited_copy_is_kept(tmp_path):
    rec = record.Record()
    for row, extra in enumerate([{"°C": "-3.5", "Row": "=A1"}, {"note": "x"}], 1):
        rec.add_row(row, "-", record.Origin("/logs/f.csv", row + 1, json.dumps(extra)))
        said = (None, f"/{row}.png", "-", 0.5, False, None, None)
        rec.put([record.Entry(row, place, camera, *said) for place, camera in enumerate("ab")])
    storage.save(tmp_path / "model", rec, {"handovers": [], "crops": {}}, [])
    for _ in range(2):
        assert "2 rows, 2 labelled" in write_reports(tmp_path)
    written = (tmp_path / "predictions.csv").read_text("utf-8")
    assert written.splitlines() == [
        "row,camera,label,prediction,confidence,image,unfamiliar,input,input_row,"
        "°C,Row (input),note",
        "1,a,'-,'-,0.5000,/1.png,0,/logs/f.csv,2,-3.5,'=A1,",
        "2,a,'-,'-,0.5000,/2.png,0,/logs/f.csv,3,,,x",
    ]
    assert not list(tmp_path.glob("*kept*"))
    (tmp_path / "predictions.csv").write_text("my notes")
    assert "predictions-kept-1.csv" in write_reports(tmp_path)
    assert (tmp_path / "predictions-kept-1.csv").read_text() == "my notes"
    assert (tmp_path / "predictions.csv").read_text("utf-8") == written
