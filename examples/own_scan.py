"""The pure step inside your own `scan`, for several seeds under `vmap`."""

import jax
import jax.numpy as jnp

import felis_jax as fj

data = fj.streams.coloured_shapes(400)
learner = fj.ern_lrm(data.num_classes, width=8)


def one_round(state: fj.State, example: tuple[jax.Array, jax.Array]) -> tuple[fj.State, jax.Array]:
    image, label = example
    state, info = learner.step(state, image, label)
    return state, info.probs.argmax() == label


def late_accuracy(key: jax.Array) -> jax.Array:
    stream = (jnp.asarray(data.images), jnp.asarray(data.labels))
    _, correct = jax.lax.scan(one_round, learner.init(key), stream)
    return correct[-100:].mean()


for accuracy in jax.jit(jax.vmap(late_accuracy))(jax.random.split(jax.random.key(0), 2)):
    print(f"accuracy over the last 100 rounds: {accuracy:.2f}")
