"""FESL (Hou, Zhang and Zhou, 2017). `horizon` is T2, which sets the experts' learning rate."""

from typing import Unpack

from felis_jax.core.learner import Learner
from felis_jax.methods.ern import ern
from felis_jax.nets.mlp import SoftmaxRegression
from felis_jax.parts.experts import HORIZON, two_experts
from felis_jax.parts.hedged import hedged
from felis_jax.parts.mapped import OVERLAP, RIDGE
from felis_jax.parts.training import Options, Training

__all__ = ["fesl_c", "fesl_c_variant", "fesl_s", "softmax_regression"]


def softmax_regression(num_classes: int, **options: Unpack[Options]) -> Learner:
    """The linear model under FESL-c and FESL-s."""
    gain = Training(**options).head_gain(num_classes)
    network = SoftmaxRegression(num_classes, gain)
    return hedged(network, num_classes, **options)


def fesl_c(
    num_classes: int,
    *,
    horizon: int = HORIZON,
    overlap: int = OVERLAP,
    ridge: float = RIDGE,
    **options: Unpack[Options],
) -> Learner:
    """Two linear models, combined by weight."""
    return two_experts(softmax_regression(num_classes, **options), False, horizon, overlap, ridge)


def fesl_s(
    num_classes: int,
    *,
    horizon: int = HORIZON,
    overlap: int = OVERLAP,
    ridge: float = RIDGE,
    **options: Unpack[Options],
) -> Learner:
    """Two linear models, one of which is drawn by weight each round."""
    return two_experts(softmax_regression(num_classes, **options), True, horizon, overlap, ridge)


def fesl_c_variant(
    num_classes: int,
    *,
    width: int = 64,
    block: str = "resnet",
    horizon: int = HORIZON,
    overlap: int = OVERLAP,
    ridge: float = RIDGE,
    **options: Unpack[Options],
) -> Learner:
    """FESL-c with ERN for both models."""
    base = ern(num_classes, width=width, block=block, **options)
    return two_experts(base, False, horizon, overlap, ridge)
