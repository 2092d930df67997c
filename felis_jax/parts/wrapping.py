"""The starting point of a learner that adds to another's state."""

from collections.abc import Callable

from jax import Array

from felis_jax.core.inputs import Image, Label
from felis_jax.core.learner import Info, Learner, State

__all__ = ["wrap"]


def wrap(base: Learner, init: Callable[[Array], State]) -> Learner:
    """`base`, acting on the `model` field of the named tuple that `init` makes."""

    def step(state: State, image: Image, label: Label) -> tuple[State, Info]:
        model, info = base.step(state.model, image, label)
        return state._replace(model=model), info

    def overlap_step(state: State, old: Image, new: Image, label: Label) -> tuple[State, Info]:
        model, info = base.overlap_step(state.model, old, new, label)
        return state._replace(model=model), info

    assess = base.assess
    return base._replace(
        init=init,
        cameras=None,
        predict=lambda state, image: base.predict(state.model, image),
        assess=(lambda state, image: assess(state.model, image)) if assess else None,
        step=step,
        overlap_step=overlap_step,
        switch=lambda state: state._replace(model=base.switch(state.model)),
        prepare=lambda state, image: base.prepare(state.model, image),
    )
