"""NOGD, naive online gradient descent on ResNet-18."""

from typing import NamedTuple, Unpack

import flax.linen as nn
import jax
from jax import Array

from felis_jax.core.learner import Learner
from felis_jax.nets.ern import ERN
from felis_jax.parts.hedged import HedgeState, Options, Training, hedged
from felis_jax.parts.replay import Replay, batch_for, replaying
from felis_jax.parts.wrapping import wrap

__all__ = ["nogd", "nogd_replay"]

_REPLAY_RATES: Options = {"learning_rate": 0.02, "learning_rate_after": 0.02}


class RestartState(NamedTuple):
    """A model, and the raw key data from which its successors are drawn."""

    model: HedgeState
    key: Array

    @property
    def alpha(self) -> Array:
        """The model's hedge weights."""
        return self.model.alpha


def _restarting(base: Learner) -> Learner:
    def init(key: Array) -> RestartState:
        return RestartState(base.init(key), jax.random.key_data(jax.random.fold_in(key, 1)))

    def switch(state: RestartState) -> RestartState:
        model, key = init(jax.random.wrap_key_data(state.key))
        return RestartState(base.switch(model)._replace(classes=state.model.classes), key)

    return wrap(base, init)._replace(switch=switch)


def nogd(
    num_classes: int,
    *,
    width: int = 64,
    block: str = "resnet",
    restart: bool = False,
    **options: Unpack[Options],
) -> Learner:
    """ERN's blocks with its last head only. It carries on across a switch, unless `restart`."""
    training = Training(**options)
    network = ERN(num_classes, training.head_gain(num_classes), width, block, last_head_only=True)
    learner = hedged(network, num_classes, training)
    return _restarting(learner) if restart else learner


class _EachImage(nn.Module):
    """The last head of ERN over a batch."""

    network: ERN

    def __call__(self, images: Array, mirrored: Array) -> Array:
        each = nn.vmap(ERN.__call__, variable_axes={"params": None}, split_rngs={"params": False})
        return each(self.network, images)[:, -1]


def nogd_replay(
    num_classes: int, *, width: int = 64, memory: int = Replay.memory, **options: Unpack[Options]
) -> Learner:
    """NOGD's network and SGD, with the replay, augmentation and averaging of FELIS+."""
    training = Training(**_REPLAY_RATES | options)
    network = ERN(num_classes, training.head_gain(num_classes), width, last_head_only=True)
    return replaying(_EachImage(network), num_classes, training, Replay(batch_for(width), memory))
