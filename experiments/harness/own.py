"""A user's own methods and shifts, which flags name as `module:function`."""

import hashlib
import importlib
import inspect
import os
import sys
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from felis_jax import Learner
from felis_jax.core.errors import InputError, require
from felis_jax.methods.registry import Method
from felis_jax.streams import ImageSet
from felis_jax.streams.shifts import Shift

__all__ = ["is_own", "own_learner", "own_method", "own_shift", "program_digest", "shift_digest"]

_SIZES = ("width", "overlap", "horizon", "memory")


def is_own(name: str) -> bool:
    """Whether a method's or a shift's name points into the user's code."""
    return ":" in name


def _imported(name: str) -> Callable[..., Any]:
    module, _, function = name.partition(":")
    require(
        all(part.isidentifier() for part in [*module.split("."), function])
        and not module.endswith(".py"),
        f"{name!r} must be module:function, such as my_module:make for make() in my_module.py",
    )
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        found = getattr(importlib.import_module(module), function, None)
    except ImportError as error:
        raise InputError(f"cannot import {module} from {os.getcwd()}: {error}") from error
    if not callable(found):
        raise InputError(f"the module {module} has no function {function}")
    return found


def own_method(name: str) -> Method:
    """The record of a user's factory. It is given those of the run's sizes that it names."""
    factory = _imported(name)
    named = inspect.signature(factory).parameters
    return Method(name, factory, tuple(size for size in _SIZES if size in named))


def own_learner(
    name: str, num_classes: int, shape: tuple[int, ...], keywords: dict[str, Any]
) -> Learner:
    """Call a user's factory, with `image_shape` too if it takes that."""
    factory = _imported(name)
    signature = inspect.signature(factory)
    takes_any = any(p.kind is p.VAR_KEYWORD for p in signature.parameters.values())
    if takes_any or "image_shape" in signature.parameters:
        keywords = keywords | {"image_shape": shape}
    try:
        signature.bind(num_classes, **keywords)
    except TypeError as error:
        raise InputError(f"{name} cannot be called as factory(num_classes): {error}") from error
    learner = factory(num_classes, **keywords)
    require(
        isinstance(learner, Learner),
        f"{name} returned a {type(learner).__name__}, not a Learner; fj.hedged makes one",
    )
    require(
        learner.num_classes == num_classes,
        f"{name} made a learner of {learner.num_classes} classes for data with {num_classes}",
    )
    return learner


def own_shift(name: str) -> Shift:
    """A user's function of images and a random generator."""
    shift = _imported(name)
    try:
        inspect.signature(shift).bind("images", "rng")
    except TypeError as error:
        raise InputError(f"{name} cannot be called as shift(images, rng): {error}") from error
    return shift


def program_digest(learner: Learner) -> str:
    """Changes with what a learner computes, wherever in the user's code the edit was made."""

    def life(seed: jax.Array, image: jax.Array, label: jax.Array) -> Any:
        state = learner.init(jax.random.key(seed))
        state, info = learner.overlap_step(state, image, image, label)
        return info, learner.step(learner.switch(state), image, label)

    number = jax.ShapeDtypeStruct((), jnp.int32)
    image = jax.ShapeDtypeStruct(learner.image_shape, jnp.float32)
    program = jax.jit(life).trace(number, image, number).lower(lowering_platforms=("cpu",))
    return hashlib.sha256(program.as_text().encode()).hexdigest()[:12]


def shift_digest(name: str, data: ImageSet) -> str:
    """Changes with what a user's shift makes of a few images, which are checked on the way."""
    images, labels = data.images[:8].astype(np.float32), data.labels[:8]
    if data.images.dtype == np.uint8:
        images /= 255
    shifted = np.asarray(own_shift(name)(images, np.random.default_rng(0)))
    try:
        require(shifted.ndim == 4, f"its result has the shape {shifted.shape}")
        return ImageSet(shifted.round(2), labels, data.num_classes).digest
    except InputError as error:
        raise InputError(f"the shift {name} must return [N, H, W, C] images: {error}") from error
