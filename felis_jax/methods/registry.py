"""The methods by name, as commands and stored files spell them."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from felis_jax.core.errors import require
from felis_jax.core.learner import Learner
from felis_jax.methods.ern import ern, ern_lm
from felis_jax.methods.ern_lrm import ern_lrm
from felis_jax.methods.felis_plus import felis_plus
from felis_jax.methods.fesl import fesl_c, fesl_c_variant, fesl_s
from felis_jax.methods.nogd import nogd, nogd_replay
from felis_jax.methods.odl import odl

__all__ = ["METHODS", "factory_of", "takes"]

METHODS: dict[str, Callable[..., Learner]] = {
    "nogd": nogd,
    "odl": odl,
    "fesl-c": fesl_c,
    "fesl-s": fesl_s,
    "ern": ern,
    "fesl-c-variant": fesl_c_variant,
    "ern-lm": ern_lm,
    "ern-lrm": ern_lrm,
    "ern-lrm-no-mmd": partial(ern_lrm, mmd_weight=0.0),
    "ern-lrm-resnext": partial(ern_lrm, block="resnext"),
    "ern-lm-bare": partial(ern_lm, ridge=1e-3, anchored=False),
    "nogd-restart": partial(nogd, restart=True),
    "odl-20": partial(odl, depth=20),
    "felis-plus": felis_plus,
    "nogd-replay": nogd_replay,
}


def factory_of(method: str) -> Callable[..., Learner]:
    """The factory that a name stands for."""
    require(method in METHODS, f"unknown method {method!r}; choose from {', '.join(METHODS)}")
    return METHODS[method]


def takes(factory: Callable[..., Any], keyword: str) -> bool:
    """Whether a factory has this keyword of its own."""
    return keyword in inspect.signature(factory).parameters
