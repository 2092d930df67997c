"""ERN, the ensemble residual network, alone and behind a linear map."""

from typing import Unpack

from felis_jax.core.learner import Learner
from felis_jax.nets.ern import ERN
from felis_jax.parts.hedged import hedged
from felis_jax.parts.mapped import OVERLAP, RIDGE, mapped
from felis_jax.parts.training import Options, Training

__all__ = ["ern", "ern_lm"]


def ern(
    num_classes: int, *, width: int = 64, block: str = "resnet", **options: Unpack[Options]
) -> Learner:
    """Eight residual blocks with a hedged head on each. It carries on across a switch."""
    gain = Training(**options).head_gain(num_classes)
    network = ERN(num_classes, gain, width, block)
    return hedged(network, num_classes, **options)


def ern_lm(
    num_classes: int,
    *,
    width: int = 64,
    block: str = "resnet",
    overlap: int = OVERLAP,
    ridge: float = RIDGE,
    anchored: bool = True,
    **options: Unpack[Options],
) -> Learner:
    """ERN that sees linearly mapped images after a switch."""
    return mapped(ern(num_classes, width=width, block=block, **options), overlap, ridge, anchored)
