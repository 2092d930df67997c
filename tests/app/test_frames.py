import unicodedata

import pytest

from felis_jax import InputError
from felis_jax.app.sources.frames import frames_from_csv, frames_from_folders
from felis_jax.app.tracker import PATIENCE, CameraTracker

CLEAN = "label,day,night\n007,d/a b.png,\ncafé,d/b.png,n/b.png\n,,n/c.png\n"


def read(tmp_path, text):
    (tmp_path / "f.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return [frame[:2] for frame in frames_from_csv(tmp_path / "f.csv")]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace(",", ";").replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace("\n", "\r"),
        "\n,,\n" + CLEAN.replace("\n", "\n,,\n\n"),
        CLEAN.replace("label,day", '" Label",DAY '),
        CLEAN.replace("/", "\\"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace(",", ", "),
        unicodedata.normalize("NFD", CLEAN),
    ],
)
def test_a_csv_as_people_save_it(tmp_path, text):
    assert read(tmp_path, text) == [
        ({"day": tmp_path / "d/a b.png"}, "007"),
        ({"day": tmp_path / "d/b.png", "night": tmp_path / "n/b.png"}, "café"),
        ({"night": tmp_path / "n/c.png"}, None),
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "'label' column"),
        ("class,day\n", "'label' column"),
        ("label\ncat\n", "a column for a camera"),
        ("label,day,Day\n", "twice"),
        ("label,day\n\ncat,\n", "row 3 has a label and no image"),
        ("label,day\ncat,a.png,b.png\n", "row 2 has a cell under no column"),
        ("label,a,b,c\ncat,1,2,3\n", "row 2 .* two cameras at most"),
        ('label,day\n"cat,a.png\ndog,b.png\n', "row 2"),
        (CLEAN.encode("cp1252"), "not UTF-8"),
    ],
)
def test_a_bad_csv_names_its_fault(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, text)


def test_class_folders_pair_by_name_and_pass_over_stray_files(tmp_path):
    for camera, numbers in {"old": range(8), "new": range(5, 12)}.items():
        for name in [
            *(f"007/{n}.PNG" for n in numbers),
            ".DS_Store",
            "007/._1.PNG",
            "007/Thumbs.db",
        ]:
            (tmp_path / camera / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / camera / name).touch()
    one, again, other = (
        list(frames_from_folders(tmp_path / "old", tmp_path / "new", seed)) for seed in (0, 0, 1)
    )
    assert [list(f.paths) for f in one] == [["old"]] * 5 + [["old", "new"]] * 3 + [["new"]] * 4
    assert {f.label for f in one} == {"007"}
    assert one == again != other


@pytest.mark.parametrize(
    ("rounds", "expected"),
    [
        ("a a b b a b", [(2, "a", "b"), (4, "b", "a"), (5, "a", "b")]),  # day and night
        ("a ba a ab b b ab a ab", []),  # frames missing on either side
        ("a ab" + " b" * (PATIENCE + 1), [(2, "a", "b")]),
        ("a ab b bc c", [(2, "a", "b")]),
        ("a ab b c", [(2, "a", "b"), (3, "b", "c")]),
    ],
)
def test_switches(rounds, expected):
    tracker, found = CameraTracker(), []
    for t, cameras in enumerate(rounds.split()):
        ordered, switches = tracker.see(list(cameras))
        assert ordered == sorted(cameras)
        found += [(t - ago, old, new) for old, new, ago in switches]
    assert found == expected
