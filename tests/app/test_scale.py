import json

import numpy as np
import pytest

from felis_jax import InputError
from felis_jax.app.sources.arrays import as_frame, is_measurement
from felis_jax.app.sources.crop import Crop
from felis_jax.app.sources.scale import Scale, apply

SIZE = (16, 16)
RAMP = np.add.outer(np.arange(32.0), np.arange(32.0)) / 62


def scale_of(planes):
    scale = Scale()
    for plane in planes:
        scale = Scale(*json.loads(json.dumps(scale.after(as_frame(plane, SIZE)))))
    return scale


def test_level_and_contrast_are_both_kept():
    cool, hot, hotter = (np.uint16(level + 40 * RAMP) for level in (29_000, 31_000, 35_000))
    setting = scale_of([cool, hot] * 5).setting
    shown = [apply(as_frame(plane, SIZE), setting) for plane in (cool, hot, hotter)]
    assert shown[0].mean() + 0.1 < shown[1].mean() < shown[2].mean() - 0.05
    assert all(np.ptp(x.mean(2)) > 0.5 and x.min() >= 0 and x.max() <= 1 for x in shown)


def test_units_do_not_matter():
    millimetres = [np.uint16(700 + 50 * n + 900 * RAMP) for n in range(5)]
    metres = [plane / 1000 for plane in millimetres]
    shown = [apply(as_frame(p[2], SIZE), scale_of(p).setting) for p in (millimetres, metres)]
    np.testing.assert_allclose(*shown, atol=0.02)


def test_holes_stuck_pixels_and_glitches_do_not_set_the_scale():
    clean = np.uint16(8_000 + 100 * RAMP)
    faulty = clean.copy()
    faulty[10:20, 6:26], faulty[3, 3], faulty[25, 9], faulty[28, 20] = 0, 65535, 16383, 12
    planes = [faulty] * 30 + [clean * 7, clean * 0] + [faulty] * 300
    scale = scale_of(planes)
    assert scale.setting == pytest.approx(scale_of([clean]).setting, abs=10)
    assert len(scale.samples) <= 64
    shown = apply(as_frame(faulty, SIZE), scale.setting)
    assert (shown[5:10, 3:13] == 1).all() and (shown.max(2) <= 0.9).sum() == 256 - 50


def test_zero_degrees_in_a_frost_is_a_reading():
    assert not np.isnan(as_frame(np.round(4 * RAMP - 2), SIZE)).any()


def test_a_flat_frame_gains_no_contrast():
    assert np.ptp(apply(as_frame(np.full((50, 70), 21.7), SIZE), (20, 30)), (0, 1)).max() < 1e-4


def test_a_camera_that_measures_keeps_measuring():
    near = 0.1 + 0.8 * RAMP[..., None]
    assert is_measurement(as_frame(near * 2, SIZE)) and is_measurement(as_frame(near[..., 0], SIZE))
    assert is_measurement(as_frame(near, SIZE, measuring=True))
    assert not is_measurement(as_frame(near, SIZE))


def test_pictures_in_each_type_agree_and_are_cropped():
    pixels = np.random.default_rng(0).integers(256, size=(40, 50, 3), dtype=np.uint8)
    for image in (pixels, pixels / 255):
        frame = as_frame(image, SIZE, Crop(5, 9, 16, 16))
        np.testing.assert_array_equal(frame, pixels[9:25, 5:21], strict=True)
        assert not np.shares_memory(frame, image)


@pytest.mark.parametrize(
    ("image", "measuring", "cause"),
    [
        (np.full((8, 8, 3), 200.0), None, "divide"),
        (np.full((8, 8, 3), 200.0), True, "divide"),
        (np.full((8, 8, 1), 1.6), False, "were on the 0..1 scale"),
        (np.full((8, 8, 3), np.nan), None, "not finite"),
        (np.zeros((8, 8, 3), np.uint16), None, "one channel"),
        (np.zeros((3, 8, 8), np.uint8), None, "channels, last"),
        ("a.png", None, "shape"),
    ],
)
def test_refusals(image, measuring, cause):
    with pytest.raises(InputError, match=cause):
        as_frame(image, SIZE, measuring=measuring)
