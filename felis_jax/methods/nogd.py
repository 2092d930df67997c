"""NOGD, naive online gradient descent on ResNet-18."""

from typing import NamedTuple, Unpack

import flax.linen as nn
import jax
from jax import Array

from felis_jax.core.learner import Learner
from felis_jax.core.trees import own_key
from felis_jax.nets.ern import ERN
from felis_jax.parts.hedged import HedgeState, hedged
from felis_jax.parts.replay import Replay, batch_for
from felis_jax.parts.replayed import replayed
from felis_jax.parts.training import Options, Training
from felis_jax.parts.wrapping import with_model_alpha, wrap

__all__ = ["REPLAY_RATES", "nogd", "nogd_replay"]

REPLAY_RATES: Options = {"learning_rate": 0.02, "learning_rate_after": 0.02}


@with_model_alpha
class RestartState(NamedTuple):
    """A model, and the raw key data from which its successors are drawn."""

    model: HedgeState
    key: Array


def _restarting(base: Learner) -> Learner:
    def init(key: Array) -> RestartState:
        return RestartState(base.init(key), own_key(key))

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
    gain = Training(**options).head_gain(num_classes)
    network = ERN(num_classes, gain, width, block, last_head_only=True)
    learner = hedged(network, num_classes, **options)
    return _restarting(learner) if restart else learner


class _Nested(nn.Module):
    """ERN under the name that its weights have in saved models of NOGD with replay."""

    network: ERN

    def __call__(self, pixels: Array) -> Array:
        return self.network(pixels)


def nogd_replay(
    num_classes: int, *, width: int = 64, memory: int = Replay.memory, **options: Unpack[Options]
) -> Learner:
    """NOGD's network and SGD, with the replay, augmentation and averaging of FELIS+."""
    options = REPLAY_RATES | options
    gain = Training(**options).head_gain(num_classes)
    network = _Nested(ERN(num_classes, gain, width, last_head_only=True))
    return replayed(
        network, num_classes, memory=memory, batch=batch_for(width), mirror=True, **options
    )
