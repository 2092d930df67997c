import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from felis_jax import InputError, read_image
from felis_jax.app.sources import images

ROWS, COLUMNS = np.mgrid[:96, :128]
COLOUR = Image.fromarray(np.uint8(np.dstack([ROWS * 2, COLUMNS * 2, ROWS + COLUMNS])))
THERMAL = np.uint16(29_000 + ROWS + 2 * COLUMNS)  # 350 levels of 65,536


@pytest.fixture
def saved(tmp_path):
    def read(image, name="image.png", **options):
        image.save(tmp_path / name, **options)
        return read_image(tmp_path / name)

    return read


@pytest.mark.parametrize(
    ("mode", "name"),
    [
        ("RGB", "a b.JPG"),
        ("RGB", "é.webp"),
        ("RGB", "a.TIFF"),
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
    with pytest.raises(InputError, match=r"a\.tif.*0\.\.1 scale"):
        saved(Image.fromarray(np.float32(COLOUR.convert("L"))), "a.tif")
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
