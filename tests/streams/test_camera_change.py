import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from felis_jax import InputError
from felis_jax.streams import SHIFTS, CameraChange, ImageSet, coloured_shapes

DATA = coloured_shapes(240, side=8)
NUMBERED = ImageSet(DATA.images, np.arange(240), 240)  # a label names its image


def rounds_of(chunks, lane=0):
    """Each round as bytes, with a mark at the switch."""
    for chunk in chunks:
        yield from ["switch"] * chunk.switch
        arrays = [x[lane] for x in chunk[:3] if x is not None]
        yield from (b"".join(x.tobytes() for x in row) for row in zip(*arrays, strict=True))


@given(st.sampled_from(list(SHIFTS)), st.integers(1, 130), st.integers(0, 110), st.integers(0, 220))
def test_a_seeds_stream_depends_on_nothing_else(shift, size, overlap, cut):
    stream = CameraChange(DATA, shift, 110, overlap)
    parts = [*stream.chunks([3, 7], size, stop=cut), *stream.chunks([3, 7], size, start=cut)]
    assert list(rounds_of(parts, lane=1)) == list(rounds_of(stream.chunks([7])))
    assert list(rounds_of(parts, lane=0)) != list(rounds_of(parts, lane=1))
    assert max(chunk.labels.shape[1] for chunk in parts) <= size


@pytest.mark.parametrize("protocol", ["paper", "disjoint"])
def test_periods(protocol):
    old, both, new = CameraChange(NUMBERED, "chc", 100, 30, protocol).chunks([0])
    assert [c.labels.size for c in (old, both, new)] == [70, 30, 100]
    assert [(c.new_images is not None, c.switch) for c in (old, both, new)] == [
        (0, 0),
        (1, 0),
        (0, 1),
    ]
    luma = DATA.images @ [0.299, 0.587, 0.114] / 255
    np.testing.assert_array_equal(both.images, DATA.images[both.labels])
    np.testing.assert_allclose(both.new_images, luma[both.labels][..., None], atol=1e-6)
    np.testing.assert_allclose(new.images, luma[new.labels][..., None], atol=1e-6)
    first, second = [*old.labels[0], *both.labels[0]], list(new.labels[0])
    assert len({*first, *second}) == (100 if protocol == "paper" else 200)
    assert first != second


def test_contrast_and_noise():
    images, rng = (
        np.random.default_rng(0).uniform(0.4, 0.6, (500, 8, 8, 3)),
        np.random.default_rng(1),
    )
    mean = (images @ [0.299, 0.587, 0.114]).mean((1, 2))[:, None, None, None]
    factors = ((SHIFTS["coc"](images, rng) - mean) / (images - mean)).reshape(500, -1)
    assert np.ptp(factors, axis=1).max() < 1e-4
    np.testing.assert_allclose(np.percentile(factors, [0, 50, 100]), [0.5, 1, 1.5], atol=0.06)
    assert ((SHIFTS["gn"](images, rng) - images) * 255).std() == pytest.approx(1, abs=0.02)
    assert ((SHIFTS["gn63"](images, rng) - images) * 255).std() == pytest.approx(60, abs=3)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("chc", 10, 11), "longer than the period"),
        (("chc", 241, 1), "more rounds than images"),
        (("chc", 121, 1, "disjoint"), "more rounds than images"),
        (("fog", 10, 1), "unknown shift"),
        ((["chc"] * 3, 61, 1, "disjoint"), "more rounds than images"),
        (("chc", 10, 1, "other"), "unknown protocol"),
    ],
)
def test_bad_settings(arguments, cause):
    with pytest.raises(InputError, match=cause):
        CameraChange(DATA, *arguments)


def test_several_shifts_make_as_many_cycles():
    chunks = list(CameraChange(NUMBERED, ["moved", "cast"], 60, 10, "disjoint").chunks([0]))
    kinds = [(c.labels.size, c.new_images is not None, c.switch) for c in chunks]
    assert kinds == [(50, 0, 0), (10, 1, 0), (50, 0, 1), (10, 1, 0), (60, 0, 1)]
    assert len({label for c in chunks for label in c.labels[0]}) == 180
    both = chunks[3]
    scenes = DATA.images[both.labels] / 255
    np.testing.assert_allclose(both.images[:, :, 2:, 3:], scenes[:, :, :-2, :-3], atol=1e-6)
    np.testing.assert_allclose(both.new_images[..., 2], 0.6 * scenes[..., 0], atol=1e-6)


def test_thermal_and_blur():
    rng, flat = np.random.default_rng(0), np.full((50, 8, 8, 3), 0.36, np.float32)
    thermal = SHIFTS["thermal"](flat, rng)
    assert (thermal.mean(), 255 * thermal.std()) == pytest.approx((0.512, 8), rel=0.05)
    np.testing.assert_allclose(SHIFTS["blur"](flat, rng), flat, atol=1e-6)
    blurred = SHIFTS["blur"](rng.random((50, 8, 8, 3), np.float32), rng)
    assert np.linalg.matrix_rank(blurred.reshape(50, -1, 3).swapaxes(1, 2).reshape(150, 64)) == 16
