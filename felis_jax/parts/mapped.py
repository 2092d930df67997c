"""Show a learner each later camera through a linear map to its first one."""

from typing import NamedTuple

from jax import Array

from felis_jax.core.errors import require
from felis_jax.core.inputs import Image, Label, View, as_view
from felis_jax.core.learner import Info, Learner
from felis_jax.maps.linear import LinearMap, apply_map, fit_map
from felis_jax.maps.pairs import Pairs, add_pair, no_pairs
from felis_jax.parts.hedged import HedgeState
from felis_jax.parts.wrapping import with_model_alpha, wrap

__all__ = ["OVERLAP", "RIDGE", "MappedState", "mapped"]

OVERLAP, RIDGE = 1000, 30.0


@with_model_alpha
class MappedState(NamedTuple):
    """A model, the map into its camera (None before the first switch), and pairs for the next."""

    model: HedgeState
    pairs: Pairs
    linear: LinearMap | None


def mapped(base: Learner, overlap: int, ridge: float, anchored: bool) -> Learner:
    """`base`, with a map fitted at each switch on the last `overlap` pairs and then fixed."""
    require(overlap >= 1, f"overlap must hold at least one pair, got {overlap}")
    require(ridge > 0, f"ridge must be positive, got {ridge}")

    def init(key: Array) -> MappedState:
        return MappedState(base.init(key), no_pairs(overlap, base.image_shape), None)

    def prepare(state: MappedState, image: Image) -> View:
        view = as_view(image, base.image_shape)
        if view.derived is not None:
            return view
        flat = view.pixels.ravel()
        flat = flat if state.linear is None else apply_map(state.linear, flat)
        return view._replace(derived=flat.reshape(base.image_shape))

    def as_first_camera(state: MappedState, image: Image) -> View:
        view = prepare(state, image)
        return View(view.derived, view.valid)

    wrapped = wrap(base, init, as_first_camera)

    def overlap_step(
        state: MappedState, old_image: Image, new_image: Image, label: Label
    ) -> tuple[MappedState, Info]:
        old, new = prepare(state, old_image), as_view(new_image, base.image_shape)
        return wrapped.step(state._replace(pairs=add_pair(state.pairs, old, new)), old, label)

    def switch(state: MappedState) -> MappedState:
        old, new, _ = state.pairs
        target = old if state.linear is None else apply_map(state.linear, old)
        linear = fit_map(new, target, ridge, anchored)
        return MappedState(base.switch(state.model), no_pairs(overlap, base.image_shape), linear)

    return wrapped._replace(overlap_step=overlap_step, switch=switch, prepare=prepare)
