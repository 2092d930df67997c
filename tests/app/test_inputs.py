import argparse
import unicodedata
from pathlib import Path

import pytest

from felis_jax import InputError
from felis_jax.app.sources.flags import add_input_flags
from felis_jax.app.sources.inputs import open_source
from felis_jax.app.sources.labels import read_labels
from felis_jax.app.sources.rows import Shot

WIDE = "label,day,night\n007,d/a b.png,\ncafé,d/b.png,n/b.png\n,,n/c.png\n"
LONG = """time,camera,path,label
2026-03-01 10:00:00,day,d/a b.png,007
2026-03-01 10:00:01,day,d/b.png,café
2026-03-01 10:00:01.04,night,n/b.png,
2026-03-01 10:00:02,night,n/c.png,
"""
ROWS = [
    ({"day": "d/a b.png"}, "007"),
    ({"day": "d/b.png", "night": "n/b.png"}, "café"),
    ({"night": "n/c.png"}, None),
]
SAVED = {
    "clean": lambda text: text,
    "excel": lambda text: "\ufeff" + text.replace(",", ";").replace("\n", "\r\n"),
    "tabs": lambda text: text.replace(",", "\t"),
    "old mac": lambda text: text.replace("\n", "\r"),
    "blank rows": lambda text: "\n,,\n" + text.replace("\n", "\n,,\n\n"),
    "header": lambda text: text.replace("label", '" Label"').replace("day", "DAY "),
    "backslashes": lambda text: text.replace("/", "\\"),
    "trailing commas": lambda text: text.replace("\n", ",\n"),
    "spaces": lambda text: text.replace(",", ", "),
    "accents": lambda text: unicodedata.normalize("NFD", text),
    "quoted": lambda text: '"' + text.replace(",", '";"').replace("\n", '"\n"')[:-1],
    "sep line": lambda text: "sep=;\n" + text.replace(",", ";"),
    "titles": lambda text: "Class,line 3\nLabel\n\n" + text + "Total,3\n",
    "index": lambda text: "".join(f"{n or ''},{x}\n" for n, x in enumerate(text.splitlines())),
    "unicode text": lambda text: text.replace(",", "\t").encode("utf-16"),
    "joined": lambda text: text + text.splitlines()[0],
    "kept zeros": lambda text: text.replace("007", '="007"'),
    "R": lambda text: text.replace(",\n", ",NA\n"),
}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def source(*args, seed=0, cameras=()):
    add_input_flags(parser := argparse.ArgumentParser())
    return open_source(parser.parse_args(args), seed, cameras)


def log(text, *flags, **options):
    Path("f.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return source("f.csv", *flags, **options)


def plain(rows):
    return [({c: str(shot) for c, shot in row.shots.items()}, row.label) for row in rows]


def touch(*names):
    for path in map(Path, names):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()


@pytest.mark.parametrize("text", [WIDE, LONG], ids=["wide", "long"])
@pytest.mark.parametrize("way", SAVED)
def test_a_log_as_people_save_it(text, way):
    assert plain(log(SAVED[way](text))) == ROWS


def test_a_code_page_must_be_named():
    with pytest.raises(InputError, match="--encoding windows-1252"):
        log(WIDE.encode("cp1252"))
    assert plain(log(WIDE.encode("cp1252"), "--encoding", "windows-1252")) == ROWS


def test_other_columns_are_carried_and_rows_keep_their_numbers():
    rows = log("sep=,\nExport\n\n,Label,a,Notes\n0,x,0.png,\n\n1,y,1.png,see 0.png again\n")
    assert [(row.number, row.extra) for row in rows] == [
        (4, {"column 1": "0", "Notes": ""}),
        (6, {"column 1": "1", "Notes": "see 0.png again"}),
    ]
    assert "images in 'a'; carried through: 'column 1', 'Notes'" in rows.notes[0]


def test_label_spellings():
    cells = ["1", "1.0", "007", "1.5", "None", "#N/A", "NaN"]
    rows = log("label,a\n" + "".join(f"{cell},a.png\n" for cell in cells))
    assert [row.label for row in rows] == ["1", "1", "007", "1.5", "None", None, None]
    assert "Labels read as no label: 2 (#N/A, NaN)." in rows.notes
    assert "Labels read as whole numbers: 1 (1.0 as 1)." in rows.notes


def test_flags_name_the_columns_and_the_camera():
    text = "verdict,unit,file,mask\nok,A,0.png,m.png\n"
    flags = ["--label-column", "Verdict", "--image-column", "file"]
    assert plain(log(text, *flags, "--camera-column", "unit")) == [({"a": "0.png"}, "ok")]
    assert log(text, *flags, "--camera", "Gate").cameras == ["gate"]
    assert log(text, *flags, cameras=["first", "latest"]).cameras == ["latest"]
    assert plain(log(WIDE, "--camera", "night")) == [({"night": "n/b.png"}, "café"), ROWS[2]]
    assert log(WIDE, "--no-pairs").count == log(LONG, "--no-pairs").count == 4


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "'label' column"),
        ("kind,day\n", "--label-column"),
        ("label,day\n", "no rows"),
        ("label\ncat\n", "a column for a camera"),
        ("label,day,Day\n", "twice"),
        ("label,\ncat,a.png\n", "column 2 .* its camera's name"),
        ("label,day\n\ncat,a.png,b.png\n", "row 3 has a cell under no column"),
        ('label,day\n"cat,a.png\ndog,b.png\n', "row 2"),
        ("label,day\nCat,a.png\ncat,b.png\n", "'Cat' and 'cat' differ only in case"),
        ("class,category,a\nx,y,a.png\n", "choose one with --label-column"),
        ("label,camera,path,mask\nx,a,a.png,b.png\n", "--image-column path or"),
        (LONG.replace("2026-03-01 10:00:02", "soon"), "row 5: cannot read the time 'soon'"),
        ("label,a,second\nx,a.mp4,1\ny,a.mp4,2\n", "row 3 gives all of a.mp4 a second label"),
        (b"PK\x03\x04", "workbook"),
    ],
)
def test_a_bad_log_names_its_fault(text, cause):
    with pytest.raises(InputError, match=cause):
        log(text)


def timed(*entries, flags=()):
    """The rows that entries of "time camera label" make, by the entries' places."""
    lines = [",".join([*entry.rsplit(" ", 2), f"{n}.png"]) for n, entry in enumerate(entries)]
    rows = log("\n".join(["time,camera,label,path", *lines]), *flags)
    return " ".join("".join(sorted(shot.path.stem for shot in row.shots.values())) for row in rows)


def test_pairs_are_the_nearest_rows_within_the_tolerance():
    assert timed("0.95 b x", "1 a x", "1.01 b x", "1.07 b x", "2 a x", "2.3 b x") == "0 12 3 4 5"
    assert timed("2 a x", "2.3 b x", flags=["--tolerance", "0.3"]) == "01"
    assert timed("1 a x", "1 b x", "1 c x", "1 a y", "1 b y") == "012 34"
    assert timed("1772359200000 a x", "1772359200040 b x") == "01"


def test_doubtful_pairs_are_not_made():
    assert timed("1 a x", "1 b y") == "0 1"
    assert timed("10:00 a x", "10:00 a x", "10:00 b x", "10:00 b x") == "0 1 2 3"


def test_rows_are_put_in_order_of_time():
    assert timed("1 a x", "2 a x", "2 b x", "3 b x") == "0 12 3"
    assert timed("1 a x", "2 a x", "3 a x", "2 b x") == "0 13 2"
    assert timed("3 b x", "2 b x", "2 a x", "1 a x") == "3 12 0"
    assert timed("23:59:59 a x", "0:00:00 a x", "0:00:00 b x", "0:00:01 a x") == "0 12 3"
    assert timed("2026-03-01T11:00+01:00 a x", "2026-03-01T10:00Z b x") == "01"


def test_a_spreadsheets_dates_are_not_taken_for_seconds():
    entries = ("46082.41667 a x", "46082.41668 b x", "46082.41668 a x")
    with pytest.raises(InputError, match="--time-unit days"):
        timed(*entries)
    assert timed(*entries[:2], flags=["--time-unit", "days"]) == "0 1"
    assert timed('"1,000.25" a x', "1.00027e3 b x") == "01"


def test_day_and_month_are_told_apart_or_refused():
    assert timed("01/03/2026 9:00 a x", "28/02/2026 9:00 b x") == "1 0"
    assert timed("02/01/2026 9:00 a x", "01/02/2026 9:00 b x") == "0 1"
    with pytest.raises(InputError, match="day or the month"):
        timed("02/01/2026 9:00 a x", "01/02/2026 9:00 b x", "01/01/2026 9:00 b x")


def test_two_class_folders_pair_by_name_and_count_stray_files():
    touch(*(f"old/007/{n}.PNG" for n in range(8)), *(f"new/007/{n}.PNG" for n in range(5, 12)))
    touch("old/.DS_Store", "old/007/Thumbs.db", "new/007/a.cr2", "new/loose.png")
    flags = ["--old", "old", "--new", "new"]
    rows = source(*flags)
    assert [list(r.shots) for r in rows] == [["old"]] * 5 + [["old", "new"]] * 3 + [["new"]] * 4
    assert plain(rows) == plain(source(*flags)) != plain(source(*flags, seed=1))
    assert rows.labels == ["007"] and source(*flags, "--no-pairs").count == 15
    for said in ("3 pairs", "1 (.DS_Store)", "2 (007/Thumbs.db, 007/a.cr2)", "1 (loose.png)"):
        assert said in " ".join(rows.notes)


def test_a_file_that_comes_or_goes_leaves_the_others_in_order():
    touch(*(f"gate/{label}/{n}.png" for label in "ab" for n in range(20)))
    before = [row.origin for row in source("gate")]
    Path("gate/a/7.png").rename("gate/b/new.png")
    after = [row.origin for row in source("gate")]
    before.remove("gate/a/7.png")
    after.remove("gate/b/new.png")
    assert before == after != sorted(after)


def test_a_folders_camera():
    touch("gate/a/0.png")
    assert source("gate").cameras == ["camera"]
    assert source("gate", cameras=["x", "y"]).cameras == ["y"]
    assert source("gate", cameras=["gate", "y"]).cameras == ["gate"]
    assert source("gate", "--camera", "Z", cameras=["gate"]).cameras == ["z"]


def test_links_are_followed_unless_they_lead_back():
    touch("gate/cat/0.png", "gate/dog/1.png", "elsewhere/2.png")
    links = {"cat/up": "..", "cat/top": "../..", "cat/dogs": "../dog", "fox": "../elsewhere"}
    for name, target in links.items():
        Path("gate", name).symlink_to(target)
    Path("elsewhere/again").symlink_to(".")
    assert sorted(row.label for row in source("gate")) == ["cat", "dog", "fox"]


def test_classes_one_level_down():
    touch("a/train/cat/0.png", "a/train/dog/0.png")
    touch(*(f"b/{label}/day{n}/0.png" for label in ("cat", "dog") for n in (1, 2)))
    with pytest.raises(InputError, match=r"a/train holds folders \(cat, dog\)"):
        source("a")
    assert {*source("a", "--class-level", "2").labels} == {*source("b").labels} == {"cat", "dog"}


def test_a_list_of_labels():
    touch("run/a.png", "b.png")
    text = "Image;Label;Camera\na.png;1.0;Gate\nb.png;'=x;\nc.mp4#t=2.5;;gate\n"
    Path("run/labels.csv").write_text(text, "utf-16")
    assert [entry[:3] for entry in read_labels(Path("run/labels.csv"))] == [
        (Shot(Path("run/a.png")), "1", "gate"),
        (Shot(Path("b.png")), "=x", None),
        (Shot(Path("run/c.mp4"), 2.5), None, "gate"),
    ]
