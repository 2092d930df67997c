"""FELIS+, which is not in the paper: replay, and a map that carries it all to the next camera."""

from functools import partial
from typing import Any, NamedTuple, Unpack

import jax
import jax.numpy as jnp
import optax
from jax import Array

from felis_jax.core.errors import require
from felis_jax.core.inputs import Image, Label, View, as_view
from felis_jax.core.learner import Info, Learner
from felis_jax.core.trees import where
from felis_jax.maps.convolutional import CameraMap, convert, fit_camera_map, identity_map
from felis_jax.maps.pairs import Pairs, add_pair, no_pairs
from felis_jax.nets.ops.norm import STATISTICS
from felis_jax.nets.whitened import WhitenedNet, retarget
from felis_jax.parts.memory import rewrite
from felis_jax.parts.replay import (
    Batched,
    Replay,
    ReplayState,
    Weights,
    batch_for,
    rehearse,
    replaying,
)
from felis_jax.parts.training import Options, Training
from felis_jax.parts.wrapping import holds_model, wrap

__all__ = ["PlusState", "felis_plus"]

_PAIRS, _FEWEST_PAIRS = 64, 8
_MOST_UNEXPLAINED = 0.5
_REHEARSAL_PASSES = 2  # over the memory
_DEFAULTS: Options = {
    "learning_rate": 0.003,
    "learning_rate_after": 0.003,
    "optimizer": partial(optax.adamw, b2=0.99, weight_decay=0.02),
    "beta": 0.9,
}


@holds_model
class PlusState(NamedTuple):
    """A model and its memory, both for the camera in use, and pairs for the next one."""

    model: ReplayState
    pairs: Pairs
    last_map: CameraMap
    camera: Array  # how many maps have been crossed


def _batched(module: WhitenedNet, shape: tuple[int, int, int]) -> Batched:
    def init(key: Array) -> tuple[Any, int]:
        return module.init(key, jnp.zeros((1, *shape), jnp.float32), jnp.zeros(1, bool)), 1

    def predict(variables: Any, images: Array, mirrored: Array, key: Array) -> Array:
        return jnp.asarray(module.apply(variables, images, mirrored))[:, None]

    def train(variables: Any, images: Array, mirrored: Array, key: Array) -> Any:
        logits, measured = module.apply(variables, images, mirrored, mutable=[STATISTICS])
        return logits[:, None], 0.0, measured

    return Batched(init, predict, train)


def _noise_key(state: PlusState) -> Array:
    return jax.random.fold_in(jax.random.wrap_key_data(state.model.weights.key), 2)


def _proposal(
    state: PlusState, shape: tuple[int, int, int], whiten: bool
) -> tuple[Weights, CameraMap, Array]:
    """The weights for the new camera, the map, and whether the pairs bear it out."""
    weights, used = state.model.weights, jnp.arange(_PAIRS) < state.pairs.seen
    old, new = (x.reshape(-1, *shape) for x in state.pairs[:2])
    fitted, unexplained = fit_camera_map(old, new, used)
    variables, short, long = (
        retarget(v, fitted.backward, new, used, whiten)
        for v in (weights.variables, *weights.averages)
    )
    carried = weights._replace(variables=variables, averages=(short, long))
    return carried, fitted, unexplained < _MOST_UNEXPLAINED


def felis_plus(
    num_classes: int,
    *,
    width: int = 64,
    memory: int = Replay.memory,
    batch: int | None = None,
    rehearsal: int = 2000,
    augment: bool = True,
    average: bool = True,
    whiten: bool = True,
    **options: Unpack[Options],
) -> Learner:
    """Trains on each image with `batch` - 1 of the last `memory`, and predicts with averages.

    A switch with sound overlap pairs converts the model and the memory to the new camera, and
    then rehearses the memory for at most `rehearsal` steps.
    """
    require(rehearsal >= 0, f"rehearsal cannot be negative, got {rehearsal}")
    training = Training(**_DEFAULTS | options)
    replay = Replay(batch_for(width) if batch is None else batch, memory, augment, average)
    network = _batched(WhitenedNet(num_classes, width, whiten), training.shape)
    base = replaying(network, num_classes, training, replay)
    shape = base.image_shape

    def init(key: Array) -> PlusState:
        pairs = no_pairs(_PAIRS, shape)
        return PlusState(base.init(key), pairs, identity_map(shape[2]), jnp.int32(0))

    def prepare(state: PlusState, image: Image) -> View:
        view = as_view(image, shape)
        if view.camera is not None:  # prepared earlier, and perhaps before the last switch
            pixels = jax.lax.cond(
                view.camera == state.camera,
                lambda: view.pixels,
                lambda: convert(state.last_map, view.pixels[None], _noise_key(state))[0],
            )
            view = view._replace(pixels=pixels)
        return view._replace(camera=jnp.copy(state.camera))

    wrapped = wrap(base, init, prepare)

    def overlap_step(
        state: PlusState, old_image: Image, new_image: Image, label: Label
    ) -> tuple[PlusState, Info]:
        old = prepare(state, old_image)
        pairs = add_pair(state.pairs, old, as_view(new_image, shape))
        return wrapped.step(state._replace(pairs=pairs), old, label)

    def switch(state: PlusState) -> PlusState:
        state = state._replace(model=base.switch(state.model))
        weights, fitted, sound = jax.lax.cond(
            state.pairs.seen >= _FEWEST_PAIRS,
            lambda: _proposal(state, shape, whiten),
            lambda: (state.model.weights, state.last_map, jnp.array(False)),
        )
        memory = rewrite(state.model.memory, partial(convert, fitted), _noise_key(state), sound)
        steps = jnp.minimum(rehearsal, _REHEARSAL_PASSES * memory.size // replay.batch)
        # The averages must forget the old camera before the rehearsal ends.
        horizon = jnp.minimum(weights.horizon, 1 + steps.astype(jnp.float32) / 3)
        weights = where(sound, weights._replace(horizon=horizon), state.model.weights)
        model = state.model._replace(weights=weights, memory=memory)
        model = rehearse(network, training, replay, model, jnp.where(sound, steps, 0), False)
        last_map = where(sound, fitted, state.last_map)
        return PlusState(model, no_pairs(_PAIRS, shape), last_map, state.camera + sound)

    return wrapped._replace(overlap_step=overlap_step, switch=switch, prepare=prepare)
