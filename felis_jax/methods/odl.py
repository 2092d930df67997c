"""ODL, online deep learning (Sahoo, Pham, Lu and Hoi, 2018): a hedged multilayer perceptron."""

from typing import Unpack

from felis_jax.core.errors import require
from felis_jax.core.learner import Learner
from felis_jax.nets.mlp import HedgedMLP
from felis_jax.parts.hedged import hedged
from felis_jax.parts.training import Options

__all__ = ["odl"]


def odl(
    num_classes: int, *, width: int = 100, depth: int = 8, **options: Unpack[Options]
) -> Learner:
    """`depth` layers of `width` units with a head on each. It carries on across a switch."""
    require(min(width, depth) >= 1, f"width and depth must be positive, got {width} and {depth}")
    return hedged(HedgedMLP(num_classes, width, depth), num_classes, **options)
