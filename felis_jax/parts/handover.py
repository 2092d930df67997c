"""The state of FELIS+, and what a new camera takes over from its parent through their pairs."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from felis_jax.core.trees import where
from felis_jax.maps.convolutional import CameraMap, Fit, expected, fit_camera_map
from felis_jax.maps.pairs import Pairs
from felis_jax.maps.regression import RIDGE, interior, moment, shares
from felis_jax.nets.whitened import retarget
from felis_jax.parts.archive import Archive
from felis_jax.parts.lineage import Lineage, map_from, tied
from felis_jax.parts.replay import Weights

__all__ = ["FEWEST_PAIRS", "PAIRS", "PlusState", "hand_over", "noise_key"]

PAIRS, FEWEST_PAIRS = 64, 8
_MOST_UNEXPLAINED = 0.5
_POOR = 0.03  # a parent is, if more of the new views' edges than this are left unexplained
_OUTDATED = 2.0  # a map is, once its squared error is this many times that of a fresh one


class PlusState(NamedTuple):
    """One camera's model, and the memory, which cameras share."""

    weights: Weights
    memory: Archive
    lineage: Lineage
    pairs: Pairs
    mapped: Array  # whether it has been handed its parent's learning through a map
    alpha: Array  # [2], for the two averages
    learning_rate: Array
    classes: Array  # how many classes take part


def noise_key(state: PlusState) -> Array:
    """For the noise of conversions outside a training step."""
    return jax.random.fold_in(jax.random.wrap_key_data(state.weights.key), 2)


def _error(camera_map: CameraMap, old: Array, new: Array, used: Array) -> Array:
    errors = interior(new - expected(camera_map, old))
    return jnp.trace(moment(errors, errors, shares(used))) + RIDGE


def _carried(weights: Weights, fit: Fit, new: Array, used: Array, whiten: bool) -> Weights:
    variables, short, long = (
        retarget(v, fit.backward, new, used, whiten) for v in (weights.variables, *weights.averages)
    )
    return weights._replace(variables=variables, averages=(short, long))


def hand_over(
    state: PlusState, parent: PlusState, due: Array, adopt: Array, whiten: bool
) -> tuple[PlusState, Array]:
    """If `due` and the pairs bear out a map, tie the camera to its parent through it.

    Also gives the number of rehearsals to hold. It is 0 unless the map is news: the first, or much
    better than the last. With `adopt` the camera then starts from the parent's weights. It is 2 if
    those lack something that the images of earlier cameras can teach again.
    """
    memory, pairs = state.memory, state.pairs
    parents_map = map_from(state.lineage, parent.lineage.camera)

    def attempt() -> tuple[Weights, Lineage, Array]:
        weights, lineage = state.weights, state.lineage
        old, new = (x.reshape(-1, *memory.images.shape[1:]) for x in (pairs.old, pairs.new))
        used, key = jnp.arange(PAIRS) < pairs.seen, jax.random.wrap_key_data(weights.key)
        fit = fit_camera_map(old, new, used)
        sound = fit.unexplained < _MOST_UNEXPLAINED
        last, fresh = (_error(m, old, new, used) for m in (parents_map, fit.map))
        news = sound & (~state.mapped | (last > _OUTDATED * fresh))
        carried = _carried(parent.weights, fit, new, used, whiten)._replace(key=weights.key)
        lineage = where(sound, tied(lineage, parent.lineage, fit, memory, key), lineage)
        earlier = parent.lineage.until.at[parent.lineage.camera].set(0).any()
        relearn = earlier & (fit.unexplained > _POOR)
        return where(news & adopt, carried, weights), lineage, jnp.int32(news) * (1 + relearn)

    unchanged = (state.weights, state.lineage, jnp.int32(0))
    weights, lineage, rehearsals = jax.lax.cond(due, attempt, lambda: unchanged)
    news = rehearsals > 0
    state = state._replace(
        weights=weights,
        lineage=lineage,
        mapped=state.mapped | news,
        classes=jnp.where(news, jnp.maximum(state.classes, parent.classes), state.classes),
    )
    return state, rehearsals
