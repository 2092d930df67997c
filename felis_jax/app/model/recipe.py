"""A model's recipe: its method and every setting, so that a later default cannot alter it."""

import json
from dataclasses import asdict
from inspect import signature
from pathlib import Path
from typing import Any

from felis_jax.core.errors import InputError, require
from felis_jax.core.learner import Learner
from felis_jax.methods.registry import method_named
from felis_jax.parts.training import Training

__all__ = ["MAX_DELAY", "Recipe", "learner_of", "recipe_for"]

MAX_DELAY = 100_000
Recipe = dict[str, Any]


def _defaults(name: str) -> Recipe:
    method = method_named(name)
    _, *keywords = signature(method.factory).parameters.values()
    defaults = {k.name: k.default for k in keywords if k.kind != k.VAR_KEYWORD}
    if len(defaults) < len(keywords):  # it also takes the keywords of all
        defaults |= asdict(Training(**method.options or {}))
    return {k: value for k, value in defaults.items() if k not in ("optimizer", "open_classes")}


def recipe_for(method: str | None, seed: int, delay: int, options: Recipe) -> Recipe:
    """The given settings, checked, and the defaults of all the others."""
    if method is None:
        method = "felis-plus" if "width" in options else "felis-pretrained"
    settings = _defaults(method)
    for name in options:
        require(name in settings, f"{method} has no {name}; it has {', '.join(settings)}")
    require(delay >= 0, f"delay cannot be negative, got {delay}")
    require(delay <= MAX_DELAY, f"a delay of {delay} is past the limit of {MAX_DELAY:,}")
    require(0 <= seed < 2**32, f"the seed must be in 0..2**32 - 1, got {seed}")
    settings |= options
    backbone = settings.get("backbone")
    if isinstance(backbone, str | Path) and Path(backbone).is_dir():
        settings["backbone"] = str(Path(backbone).resolve())  # so that it loads from anywhere
    try:
        return json.loads(json.dumps({"method": method, "seed": seed, "delay": delay, **settings}))
    except TypeError as error:
        raise InputError(f"a setting must be a value that JSON can hold: {error}") from error


def learner_of(recipe: Recipe, capacity: int) -> Learner:
    """The recipe's learner, with room for `capacity` classes."""
    settings = {k: value for k, value in recipe.items() if k not in ("method", "seed", "delay")}
    return method_named(recipe["method"]).factory(capacity, open_classes=True, **settings)
