import jax
import numpy as np
import pytest
from scipy import ndimage

from felis_jax.maps.convolutional import convert, fit_camera_map
from felis_jax.streams import SHIFTS

RNG = np.random.default_rng(0)
# Smooth, with correlated channels and no symmetry, as photographs are.
SCENES = ndimage.gaussian_filter(RNG.normal(0.5, 0.9, (40, 24, 24, 3)), (0, 1, 1, 0.6)).clip(0, 1)
USED = np.arange(40) < 20
fit = jax.jit(fit_camera_map)


def standardised(images):
    return np.broadcast_to((images - 0.5) * 4, SCENES.shape).astype(np.float32)


@pytest.mark.parametrize("shift", ["chc", "thermal", "blur", "cast", "moved"])
def test_unseen_images_are_converted_with_the_cameras_noise(shift):
    old = standardised(SCENES)
    new, again = (standardised(SHIFTS[shift](SCENES, RNG)) for _ in range(2))
    fitted, unexplained = fit(old, np.where(USED[:, None, None, None], new, 9), USED)
    assert unexplained < 0.02
    assert fitted.move.tolist() == ([2, 3] if shift == "moved" else [0, 0])
    error = (convert(fitted, old, jax.random.key(0)) - new)[~USED, 3:-3, 3:-3]
    assert error.std() == pytest.approx((again - new).std(), abs=0.06)


def test_the_backward_map_is_the_least_squares_fit():
    old = standardised(SCENES)
    new = standardised(SHIFTS["gn"](0.8 * SCENES[..., ::-1], RNG, deviation=20))

    def rows(images):
        windows = np.lib.stride_tricks.sliding_window_view(images[USED], (5, 5), (1, 2))
        return windows[:, 2:-2, 2:-2].transpose(0, 1, 2, 4, 5, 3).reshape(-1, 75)

    expected = np.linalg.lstsq(np.c_[rows(new), np.ones(len(rows(new)))], rows(old))[0]
    np.testing.assert_allclose(fit(old, new, USED)[0].backward, expected, atol=3e-3)


@pytest.mark.parametrize(
    ("new", "used"),
    [
        (SCENES[::-1], USED),
        (SCENES[:, ::-1], USED),
        (np.roll(SCENES, 9, axis=1), USED),
        (0 * SCENES, USED),
        (SCENES, USED & False),
    ],
    ids=["other scenes", "upside down", "far apart", "lens cap", "no pairs"],
)
def test_pairs_that_explain_little_say_so(new, used):
    fitted, unexplained = fit(standardised(SCENES), standardised(new), used)
    assert unexplained > 0.5 and all(np.isfinite(x).all() for x in fitted)
