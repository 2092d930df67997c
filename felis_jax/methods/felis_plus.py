"""FELIS+, which is not in the paper: replay, and maps that carry it all to the next camera."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Unpack

import jax
import jax.numpy as jnp
import optax
from jax import Array

from felis_jax.core.checks import UNLABELLED
from felis_jax.core.errors import require
from felis_jax.core.inputs import Image, Label, View, as_label, as_view
from felis_jax.core.learner import Cameras, Info, Learner
from felis_jax.maps.pairs import add_pair, no_pairs
from felis_jax.nets.ops.norm import STATISTICS
from felis_jax.nets.whitened import WhitenedNet
from felis_jax.parts.archive import CAMERAS, empty_archive, find, forget, store
from felis_jax.parts.handover import FEWEST_PAIRS, PAIRS, PlusState, hand_over, noise_key
from felis_jax.parts.lineage import as_own, first_lineage, recall_of, visible, without
from felis_jax.parts.replay import Batched, Replay, batch_for, rehearse, replay_heads
from felis_jax.parts.shell import Heads, shell
from felis_jax.parts.training import Options, Training

__all__ = ["DEFAULTS", "PlusState", "felis_plus"]

_PASSES = 2  # of a rehearsal over the memory
_MOST_OWN = 0.2  # a camera that took more than this share of what it recalls keeps its weights
DEFAULTS: Options = {
    "learning_rate": 0.003,
    "learning_rate_after": 0.003,
    "optimizer": partial(optax.adamw, b2=0.99, weight_decay=0.02),
    "beta": 0.9,
}


def _batched(module: WhitenedNet, shape: tuple[int, int, int]) -> Batched:
    def init(key: Array) -> tuple[Any, int]:
        return module.init(key, jnp.zeros((1, *shape), jnp.float32), jnp.zeros(1, bool)), 1

    def predict(variables: Any, images: Array, mirrored: Array, key: Array) -> Array:
        return jnp.asarray(module.apply(variables, images, mirrored))[:, None]

    def train(variables: Any, images: Array, mirrored: Array, key: Array) -> Any:
        logits, measured = module.apply(variables, images, mirrored, mutable=[STATISTICS])
        return logits[:, None], 0.0, measured

    return Batched(init, predict, train)


def _own_images(state: PlusState) -> Array:
    return (state.memory.cameras == state.lineage.camera).sum()


def _claimed(state: PlusState, camera: Array, claim: Array) -> PlusState:
    """If `claim`, it recalls all of that camera's images so far."""
    until = state.lineage.until.at[camera].max(jnp.where(claim, state.memory.stored, 0))
    return state._replace(lineage=state.lineage._replace(until=until))


@dataclass(frozen=True, eq=False)
class _Trainer:
    """Training on what a camera recalls."""

    network: Batched
    training: Training
    replay: Replay
    rehearsal: int
    whiten: bool

    def trained(
        self, state: PlusState, steps: Array, with_newest: bool, evenly: Array | bool
    ) -> PlusState:
        among = visible(state.lineage, state.memory)
        # Another camera may have brought a class in, or given it to an image by a correction.
        classes = jnp.maximum(state.classes, jnp.where(among, state.memory.labels + 1, 0).max())
        state = state._replace(classes=jnp.where(steps > 0, classes, state.classes))
        recalled = recall_of(state.lineage, state.memory, among)
        return rehearse(
            self.network, self.training, self.replay, state, recalled, steps, with_newest, evenly
        )

    def handed_over(
        self, state: PlusState, parent: PlusState, due: Array, adopt: Array, steps: Array
    ) -> PlusState:
        """`hand_over`, and a rehearsal: of the whole memory after a new map, else of `steps`."""
        state, rehearsals = hand_over(state, parent, due, adopt, self.whiten)
        whole = _PASSES * visible(state.lineage, state.memory).sum() // self.replay.batch
        news = rehearsals > 0
        steps = jnp.minimum(self.rehearsal, jnp.where(news, whole, steps))
        steps *= jnp.maximum(rehearsals, 1)
        # The averages must forget the old camera before the rehearsal ends.
        longest = jnp.where(news | (steps > 0), 1 + steps.astype(jnp.float32) / 3, jnp.inf)
        weights = state.weights._replace(horizon=jnp.minimum(state.weights.horizon, longest))
        # After a poor camera, the recent images are the ones with least to teach.
        return self.trained(state._replace(weights=weights), steps, False, evenly=rehearsals > 1)


def _heads(trainer: _Trainer, num_classes: int) -> Heads:
    shape = trainer.training.shape
    plain = replay_heads(trainer.network, num_classes, trainer.training, trainer.replay)

    def init(key: Array) -> PlusState:
        fields = plain.init(key)._asdict() | {"memory": empty_archive(trainer.replay.memory, shape)}
        pairs, mapped = no_pairs(PAIRS, shape), jnp.array(False)
        return PlusState(**fields, lineage=first_lineage(shape[2]), pairs=pairs, mapped=mapped)

    def logits(state: PlusState, view: View) -> Array:
        if view.camera is not None:  # prepared earlier, and perhaps before a switch
            own = as_own(state.lineage, view.pixels[None], view.camera[None], noise_key(state))
            view = view._replace(pixels=own[0])
        return plain.logits(state, view)

    def train(state: PlusState, views: list[View], label: Array) -> tuple[PlusState, Array]:
        view, labelled = views[0], label >= 0
        before = logits(state, view)
        camera = state.lineage.camera if view.camera is None else view.camera
        state = state._replace(memory=store(state.memory, view.pixels, label, camera, labelled))
        state = _claimed(state, camera, labelled)
        return trainer.trained(state, labelled.astype(jnp.int32), True, evenly=False), before

    return Heads(init, logits, train)


def _side_by_side(base: Learner, trainer: _Trainer) -> Cameras:
    shape = base.image_shape

    def join(known: PlusState, number: Array) -> PlusState:
        state = jax.tree.map(jnp.copy, base.switch(known)._replace(memory=None))
        key = jax.random.key_data(jax.random.fold_in(noise_key(known), number))
        return state._replace(
            weights=state.weights._replace(key=key),
            memory=known.memory,
            lineage=state.lineage._replace(camera=jnp.asarray(number, jnp.int32)),
            pairs=no_pairs(PAIRS, shape),
            mapped=jnp.array(False),
        )

    def pair(state: PlusState, image: Image, parent: PlusState, parents: Image) -> PlusState:
        pairs = add_pair(state.pairs, as_view(parents, shape), as_view(image, shape))
        doubled = (pairs.seen > state.pairs.seen) & (jnp.bitwise_count(pairs.seen) == 1)
        own, inherited = _own_images(state), visible(parent.lineage, state.memory).sum()
        adopt = own <= _MOST_OWN * (own + inherited)
        due = doubled & (pairs.seen >= FEWEST_PAIRS)
        return trainer.handed_over(state._replace(pairs=pairs), parent, due, adopt, jnp.int32(0))

    def relabel(state: PlusState, image: Image, wrong: Label, right: Label) -> PlusState:
        view, memory = as_view(image, shape), state.memory
        was, label = (as_label(x, base.num_classes) for x in (wrong, right))
        among = (memory.cameras == state.lineage.camera) & (memory.labels == was)
        place, found = find(memory, among & view.valid, view.pixels)
        marked = found & (jnp.arange(len(among)) == place)
        memory = memory._replace(labels=jnp.where(marked & (label >= 0), label, memory.labels))
        classes = jnp.maximum(state.classes, jnp.where(found, label + 1, 0))
        state = state._replace(memory=forget(memory, marked & (label < 0)), classes=classes)
        return base.step(state, view, jnp.where(found, UNLABELLED, label))[0]

    return Cameras(("memory",), join, pair, relabel)


def _in_turn(base: Learner, trainer: _Trainer) -> Learner:
    """One state for camera after camera. Their numbers go round, and the next is kept free."""
    shape = base.image_shape

    def prepare(state: PlusState, image: Image) -> View:
        view = as_view(image, shape)
        return view._replace(camera=jnp.copy(state.lineage.camera)) if view.camera is None else view

    def overlap_step(
        state: PlusState, old_image: Image, new_image: Image, label: Label
    ) -> tuple[PlusState, Info]:
        old, new = as_view(old_image, shape), as_view(new_image, shape)
        state, info = base.step(state._replace(pairs=add_pair(state.pairs, old, new)), old, label)
        given = as_label(label, base.num_classes)
        taught = jnp.where(given >= 0, given, info.probs.argmax().astype(jnp.int32))
        keep = old.valid & new.valid & (state.classes > 0)
        coming = (state.lineage.camera + 1) % CAMERAS
        return state._replace(memory=store(state.memory, new.pixels, taught, coming, keep)), info

    def switch(parent: PlusState) -> PlusState:
        arrived = parent.pairs.seen > 0  # without a pair, nothing tells the two cameras apart
        camera = (parent.lineage.camera + arrived) % CAMERAS
        lineage = parent.lineage._replace(camera=camera)
        state = base.switch(parent)._replace(lineage=lineage, mapped=parent.mapped & ~arrived)
        state = _claimed(state, camera, arrived)
        unlearned = jnp.where(arrived, _own_images(state), 0)
        due = parent.pairs.seen >= FEWEST_PAIRS
        state = trainer.handed_over(state, parent, due, jnp.array(True), _PASSES * unlearned)
        coming = (camera + 1) % CAMERAS
        return state._replace(
            memory=forget(state.memory, state.memory.cameras == coming),
            lineage=without(state.lineage, coming),
            pairs=no_pairs(PAIRS, shape),
        )

    return base._replace(overlap_step=overlap_step, switch=switch, prepare=prepare)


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

    Overlap pairs give a map to the new camera. It converts the model, and past images as they are
    recalled, and the model then rehearses them for at most `rehearsal` steps, or twice as many
    after a poor camera.
    """
    require(rehearsal >= 0, f"rehearsal cannot be negative, got {rehearsal}")
    training = Training(**DEFAULTS | options)
    replay = Replay(batch_for(width) if batch is None else batch, memory, augment, average)
    network = _batched(WhitenedNet(num_classes, width, whiten), training.shape)
    trainer = _Trainer(network, training, replay, rehearsal, whiten)
    base = shell(_heads(trainer, num_classes), num_classes, training)
    return _in_turn(base, trainer)._replace(cameras=_side_by_side(base, trainer))
