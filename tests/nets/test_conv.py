import jax
import numpy as np
import pytest

from felis_jax.nets.ops.conv import conv

# height, width, channels, kernel size, features, stride, groups, and the images of a batch
CASES = {
    "plain": (8, 8, 3, 3, 5, 1, 1),
    "strided, odd sides": (7, 9, 4, 3, 6, 2, 1),
    "projection": (8, 5, 4, 1, 6, 2, 1),
    "grouped": (6, 7, 8, 3, 12, 2, 4),
    "narrowing": (6, 5, 16, 3, 3, 1, 1),
    "winograd": (16, 20, 32, 3, 12, 1, 1),
    "large kernel, few pixels": (4, 4, 96, 3, 96, 1, 1),
    "huge kernel, few pixels": (3, 4, 336, 3, 352, 1, 1),
    "large kernel, many pixels": (17, 17, 96, 3, 96, 1, 1),
    "batch": (7, 6, 4, 3, 5, 1, 1, 3),
    "batch by winograd": (8, 12, 32, 3, 6, 1, 1, 3),
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_values_and_gradients_match_lax_conv(case, arrangement):
    height, width, channels, size, features, stride, groups, *batch = case
    rng = np.random.default_rng(0)
    x = rng.standard_normal((*batch, height, width, channels), np.float32)
    kernel = rng.standard_normal((size, size, channels // groups, features), np.float32)

    def ordinary(x, kernel):
        padding, layout = [(size // 2,) * 2] * 2, ("NHWC", "HWIO", "NHWC")
        y = jax.lax.conv_general_dilated(
            x if batch else x[None], kernel, (stride,) * 2, padding, None, None, layout, groups
        )
        return y if batch else y[0]

    weights = rng.standard_normal(jax.eval_shape(ordinary, x, kernel).shape, np.float32)

    def outputs(f):
        value, pull = jax.vjp(f, x, kernel)
        return value, *pull(weights)

    ours = jax.jit(lambda: outputs(lambda x, kernel: conv(x, kernel, stride)))()
    for got, want in zip(ours, jax.jit(lambda: outputs(ordinary))(), strict=True):
        np.testing.assert_allclose(got, want, atol=2e-5 * np.abs(want).max())


def test_the_arrangement_follows_the_platform_compiled_for():
    traced = jax.jit(conv).trace(np.ones((16, 16, 32), "f"), np.ones((3, 3, 32, 32), "f"))
    for platform in ("cpu", "cuda", "tpu"):
        program = traced.lower(lowering_platforms=(platform,)).as_text()
        winograd, direct = "tensor<36x16x32xf32>" in program, "tensor<256x288xf32>" in program
        assert (winograd, direct) == (platform == "cpu", platform != "cpu")
