import jax
import numpy as np
import pytest
from scipy import ndimage

from felis_jax.maps.chained import chain
from felis_jax.maps.convolutional import CameraMap, convert, fit_camera_map
from felis_jax.streams import SHIFTS

RNG = np.random.default_rng(0)
# Smooth, with correlated channels and no symmetry, as photographs are.
SCENES = ndimage.gaussian_filter(RNG.normal(0.5, 0.9, (40, 24, 24, 3)), (0, 1, 1, 0.6)).clip(0, 1)
# Its colours lie along one axis, from blue to yellow.
TINTED = 0.5 + (SCENES[..., :1] - 0.5) + (SCENES[::-1, ..., :1] - 0.5) * [0.2, 0.1, -0.8]
USED = np.arange(40) < 20
KEYS = jax.random.split(jax.random.key(0), 40)
fit, chained = jax.jit(fit_camera_map), jax.jit(chain)
converted = jax.jit(jax.vmap(convert, (None, 0, 0)))


def standardised(images):
    return np.broadcast_to((images - 0.5) * 4, SCENES.shape).astype(np.float32)


@pytest.mark.parametrize("shift", ["chc", "thermal", "blur", "cast", "moved"])
def test_unseen_images_are_converted_with_the_cameras_noise(shift):
    old = standardised(SCENES)
    new, again = (standardised(SHIFTS[shift](SCENES, RNG)) for _ in range(2))
    fitted, _, _, unexplained = fit(old, np.where(USED[:, None, None, None], new, 9), USED)
    assert unexplained < 0.02
    assert fitted.move.tolist() == ([2, 3] if shift == "moved" else [0, 0])
    error = (converted(fitted, old, KEYS) - new)[~USED, 3:-3, 3:-3]
    assert error.std() == pytest.approx((again - new).std(), abs=0.06)


def test_the_backward_map_is_the_least_squares_fit():
    old = standardised(SCENES)
    new = standardised(SHIFTS["gn"](0.8 * SCENES[..., ::-1], RNG, deviation=20))

    def rows(images):
        windows = np.lib.stride_tricks.sliding_window_view(images[USED], (5, 5), (1, 2))
        return windows[:, 2:-2, 2:-2].transpose(0, 1, 2, 4, 5, 3).reshape(-1, 75)

    expected = np.linalg.lstsq(np.c_[rows(new), np.ones(len(rows(new)))], rows(old))[0]
    np.testing.assert_allclose(fit(old, new, USED).backward, expected, atol=3e-3)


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
    fitted = fit(standardised(SCENES), standardised(new), used)
    assert fitted.unexplained > 0.5 and all(np.isfinite(x).all() for x in jax.tree.leaves(fitted))


def test_a_line_of_pixels_gives_no_map():
    lines = standardised(SCENES)[:, :1, :8, :1]
    assert not fit(lines, lines, USED).unexplained < 0.5


def test_converting_is_a_convolution_plus_the_centres_products():
    old, forward = standardised(SCENES), RNG.normal(0, 0.2, (85, 3)).astype(np.float32)
    moved = ndimage.shift(old, (0, 6, -1, 0), order=0, mode="nearest")
    padded = np.pad(moved, ((0, 0), (2, 2), (2, 2), (0, 0)), "edge")
    windows = np.lib.stride_tricks.sliding_window_view(padded, (5, 5), (1, 2))
    expected = np.einsum("nhwcij,ijco->nhwo", windows, forward[:75].reshape(5, 5, 3, 3))
    expected += np.einsum("nhwa,nhwb,abo->nhwo", moved, moved, forward[75:84].reshape(3, 3, 3))
    camera_map = CameraMap(np.int32([6, -1]), forward, np.zeros((3, 3), np.float32))
    np.testing.assert_allclose(converted(camera_map, old, KEYS), expected + forward[84], atol=1e-4)


def errors_through(middle, last):
    """Of the chained map, and of the two maps one after the other, on the first camera's images."""
    first, middle, last = map(standardised, (TINTED, middle, last))
    there, onward = fit(first, middle, USED).map, fit(middle, last, USED)
    direct = converted(chained(there, onward, first, KEYS[0]), first, KEYS)
    stepwise = converted(onward.map, converted(there, first, KEYS), KEYS[::-1])
    return [(x - last)[:, 4:-4, 4:-4].std() for x in (direct, stepwise)]


def test_a_chain_adds_up_moves_and_colours():
    moved = SHIFTS["moved"](TINTED, RNG)
    assert errors_through(moved, SHIFTS["cast"](SHIFTS["moved"](moved, RNG), RNG))[0] < 0.05


def test_a_chain_through_a_grey_camera_regains_colour():
    direct, stepwise = errors_through(SHIFTS["thermal"](TINTED, RNG), SHIFTS["blur"](TINTED, RNG))
    assert direct < stepwise / 2


@pytest.mark.parametrize(
    "last", [np.roll(TINTED, 1, -1), 1 - TINTED], ids=["other hues", "negative"]
)
def test_a_chain_does_not_lend_colours_to_a_camera_that_has_others(last):
    direct, stepwise = errors_through(SHIFTS["chc"](TINTED, RNG), last)
    assert direct < 1.05 * stepwise
