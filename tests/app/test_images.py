import itertools
import struct
import zlib

import numpy as np
import pillow_heif
import pytest
from PIL import Image

from felis_jax import InputError, read_image
from felis_jax.app.sources import images
from felis_jax.app.sources.crop import Crop
from felis_jax.app.sources.media import content, decode, decoded, expanded
from felis_jax.app.sources.rows import Row, Shot, parse_shot

ROWS, COLUMNS = np.mgrid[:96, :128]
COLOUR = Image.fromarray(np.uint8(np.dstack([ROWS * 2, COLUMNS * 2, ROWS + COLUMNS])))
THERMAL = np.uint16(29_000 + ROWS + 2 * COLUMNS)  # 350 levels of 65,536


@pytest.fixture
def saved(tmp_path):
    def read(image, name="image.png", **options):
        image.save(tmp_path / name, **options)
        return read_image(tmp_path / name, (32, 32, 3))

    return read


@pytest.mark.parametrize(
    ("mode", "name"),
    [
        ("RGB", "a b.JPG"),
        ("RGB", "é.webp"),
        ("RGB", "a.TIFF"),
        ("RGB", "a.avif"),
        ("RGB", "a.jfif"),
        ("RGBA", "a.png"),
        ("P", "a.png"),
        ("CMYK", "a.jpg"),
        ("CMYK", "a.tif"),
    ],
)
def test_formats_and_modes_give_the_same_picture(saved, mode, name):
    assert np.abs(saved(COLOUR.convert(mode), name) - saved(COLOUR)).mean() < 0.015


def test_grey_forms_agree(saved):
    grey = COLOUR.convert("L")
    np.testing.assert_array_equal(saved(grey), saved(grey.convert("RGB")))
    np.testing.assert_array_equal(saved(grey), saved(grey.convert("LA")))
    floats = Image.fromarray(np.float32(grey) / 255)
    np.testing.assert_allclose(saved(floats, "a.tif"), saved(grey), atol=0.005)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.webp"])
def test_exif_rotation_is_undone(saved, name):
    exif = Image.Exif()
    exif[0x0112] = 6
    turned = saved(COLOUR.transpose(Image.Transpose.ROTATE_90), name, exif=exif)
    assert np.abs(turned - saved(COLOUR)).mean() < 0.015


def test_what_is_under_clear_pixels_is_not_seen(saved):
    assert not saved(Image.new("RGBA", (8, 8), (200, 10, 90, 0))).any()


@pytest.mark.parametrize(("name", "dtype"), [("a.png", "<u2"), ("a.tif", "<u2"), ("a.tif", ">u2")])
def test_a_narrow_16_bit_frame_keeps_its_contrast(saved, name, dtype):
    frame = THERMAL.astype(dtype)
    clean = saved(Image.fromarray(frame), name)[..., 0]
    assert (clean.min(), clean.max()) == (0, 1)
    assert (np.diff(clean, axis=0) > 0).all() and (np.diff(clean, axis=1) > 0).all()
    frame[40, 40], frame[50, 70] = 0, 65535
    assert np.abs(saved(Image.fromarray(frame), name)[..., 0] - clean).max() < 0.05


def test_a_narrow_frame_in_16_bit_colour_is_refused(tmp_path):
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    def read(frame):
        rows = b"".join(b"\0" + row.repeat(3).astype(">u2").tobytes() for row in frame)
        header = chunk(b"IHDR", struct.pack(">IIBBBBB", 128, 96, 16, 2, 0, 0, 0))
        body = chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
        (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + body)
        return read_image(tmp_path / "a.png")

    assert np.ptp(read((THERMAL - 29_000) * 180)) > 0.9
    with pytest.raises(InputError, match="16-bit grey"):
        read(THERMAL)


def test_bad_files_are_refused_by_name(saved, tmp_path, monkeypatch):
    saved(COLOUR, "a.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "a.jpg").read_bytes()[:900])
    (tmp_path / "text.png").write_text("not an image")
    monkeypatch.setattr(images, "MAX_PIXELS", 13_000)
    COLOUR.resize((200, 200)).save(tmp_path / "large.png")
    causes = {
        "cut.jpg": "runcated",
        "text.png": "identify",
        "no.png": "No such",
        "large.png": "limit",
    }
    for name, cause in causes.items():
        with pytest.raises(InputError, match=f"{name}.*{cause}"):
            read_image(tmp_path / name)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ["a.avif", "a.jpg", "a.tif"])
def test_a_damaged_file_is_read_or_refused_and_never_crashes(tmp_path, name):
    COLOUR.save(path := tmp_path / name)
    intact, rng, refused = np.fromfile(path, np.uint8), np.random.default_rng(0), 0
    for _ in range(60):
        data = intact.copy()
        data[rng.integers(300, size=6)] = rng.integers(256, size=6)
        data.tofile(path)
        try:
            assert read_image(path).shape == (112, 112, 3)
        except InputError:
            refused += 1
    assert refused > 10


def test_heic(saved, tmp_path):
    pillow_heif.from_pillow(COLOUR).save(tmp_path / "a.HEIC", quality=90)
    assert np.abs(read_image(tmp_path / "a.HEIC", (32, 32, 3)) - saved(COLOUR)).mean() < 0.015


def test_exif_with_a_mistyped_tag_still_turns_the_picture(saved):
    resolution_as_text = struct.pack("<HHI4s", 0x011A, 2, 3, b"72\0\0")
    orientation = struct.pack("<HHII", 0x0112, 3, 1, 6)
    exif = b"Exif\0\0II*\0\x08\0\0\0\x02\0" + orientation + resolution_as_text + bytes(4)
    turned = saved(COLOUR.transpose(Image.Transpose.ROTATE_90), "a.jpg", exif=exif)
    assert np.abs(turned - saved(COLOUR)).mean() < 0.015


def test_a_64_megapixel_photo_is_read(saved):
    assert saved(Image.new("L", (9248, 6944), 51), "a.jpg") == pytest.approx(0.2, abs=0.01)


def test_white_is_zero(saved, tmp_path):
    clean = saved(Image.fromarray(THERMAL), "a.tif")
    saved(Image.fromarray(65535 - THERMAL), "b.tif")
    black_is_zero, white_is_zero = (struct.pack("<HHII", 262, 3, 1, value) for value in (1, 0))
    data = (tmp_path / "b.tif").read_bytes()
    (tmp_path / "b.tif").write_bytes(data.replace(black_is_zero, white_is_zero))
    np.testing.assert_array_equal(read_image(tmp_path / "b.tif", (32, 32, 3)), clean)


def test_narrow_16_bit_colour_is_refused_when_tinted_too(tmp_path):
    tinted = np.dstack([THERMAL, THERMAL + 15_000, THERMAL - 15_000]).astype(">u2")
    (tmp_path / "a.ppm").write_bytes(b"P6 128 96 65535\n" + tinted.tobytes())
    with pytest.raises(InputError, match="16-bit grey"):
        read_image(tmp_path / "a.ppm")


def test_readings_keep_their_units_and_holes(tmp_path):
    celsius = np.float32(20 + ROWS / 10)
    celsius[:48, :64] = np.nan
    Image.fromarray(celsius).save(tmp_path / "a.tif")
    frame = decode(Shot(tmp_path / "a.tif"), (24, 32))[..., 0]
    np.testing.assert_allclose(frame, celsius.reshape(24, 4, 32, 4).mean((1, 3)), atol=0.1)
    assert np.ptp(read_image(tmp_path / "a.tif")) == 1


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
def test_a_crop_is_of_the_upright_frame(tmp_path, name):
    exif, large = Image.Exif(), COLOUR.resize((1280, 960))
    exif[0x0112] = 6
    large.transpose(Image.Transpose.ROTATE_90).save(tmp_path / name, exif=exif)
    frame = decode(Shot(tmp_path / name), (16, 24), Crop(700, 100, 500, 300))
    expected = large.crop((700, 100, 1200, 400)).resize((24, 16))
    assert np.abs(np.int16(frame) - expected).max() <= 4
    with pytest.raises(InputError, match="does not fit in a frame of 1280 x 960"):
        decode(Shot(tmp_path / name), (16, 24), Crop(700, 100, 600, 300))


def test_each_page_is_a_frame_with_a_content_of_its_own(tmp_path):
    first, *rest = (Image.new("L", (8, 8), level) for level in (10, 20, 30))
    first.save(tmp_path / "a.tif", save_all=True, append_images=rest)
    rows = list(expanded([Row({"a": Shot(tmp_path / "a.tif")}, "x", "")], 1))
    assert [frames["a"].mean() for _, frames in decoded(rows, (4, 4))] == [10, 20, 30]
    shots = [row.shots["a"] for row in rows]
    assert [parse_shot(str(shot)) for shot in shots] == shots
    before = [content(shot) for shot in shots]
    moved = (tmp_path / "a.tif").rename(tmp_path / "b.tif")
    assert [content(shot._replace(path=moved)) for shot in shots] == before
    assert len(set(before)) == 3
    with pytest.raises(InputError, match="No such file"):
        content(shots[0])


def test_an_endless_stream_is_decoded_in_order_and_outlives_bad_files(tmp_path):
    for n in range(2):
        Image.new("L", (8, 8), n).save(tmp_path / f"{n}.png")
    (tmp_path / "2.png").write_bytes(b"")
    numbers = itertools.count()
    rows = (Row({"a": Shot(tmp_path / f"{n % 3}.png")}, None, "") for n in numbers)
    frames = [found["a"] for _, found in itertools.islice(decoded(rows, (4, 4)), 99)]
    assert [f.max() if isinstance(f, np.ndarray) else type(f) for f in frames] == [
        0,
        1,
        InputError,
    ] * 33
    assert next(numbers) <= 99 + 64
