"""The labelled features that a kernel head rests on, and the kernel between images.

Which examples are held never depends on their labels, so that a label can be corrected exactly.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from felis_jax.parts.features import Features, no_features

__all__ = ["Examples", "drop", "find", "free_slot", "hold", "no_examples", "similarities"]

_EDGE_SHARE = 0.07  # of the kernel; the network has the rest
_OWN_SHARE = 0.03  # of the kernel, which holds only between images of one camera
_SAME_IMAGE = 1e-5  # a squared distance that rounding does not reach
_CAMERA_GROUPS = 64  # cameras whose numbers differ by this share one allowance of slots


class Examples(NamedTuple):
    """Arrays of `[slots, ...]`, and a count."""

    features: Features
    lengths: Features  # squared
    labels: Array
    cameras: Array
    arrivals: Array  # the value of `seen` after each came; 0 in an empty slot
    seen: Array

    @property
    def used(self) -> Array:
        """Which slots hold an example."""
        return self.arrivals > 0

    @property
    def recent(self) -> Array:
        """Which slots hold the latest examples: a quarter of them, which are never given up."""
        return self.used & (self.arrivals > self.seen - len(self.arrivals) // 4)


def no_examples(slots: int, sizes: tuple[int, int, int]) -> Examples:
    """Room for `slots` examples."""
    lengths = Features(*(jnp.zeros(slots, jnp.float32) for _ in sizes))
    labels, cameras, arrivals = (jnp.zeros(slots, jnp.int32) for _ in range(3))
    return Examples(no_features(slots, sizes), lengths, labels, cameras, arrivals, jnp.int32(0))


def similarities(examples: Examples, features: Features, camera: Array) -> Array:
    """`[slots]`: a Gaussian kernel on the network's features plus one on the edges."""
    edges, inner, last = (
        lengths + x @ x - 2 * (held @ x)
        for held, lengths, x in zip(examples.features, examples.lengths, features, strict=True)
    )
    alike = (1 - _EDGE_SHARE) * jnp.exp(-(inner + last) / 2) + _EDGE_SHARE * jnp.exp(-edges / 2)
    return alike * jnp.where(examples.cameras == camera, 1, 1 - _OWN_SHARE)


def free_slot(examples: Examples, redundancy: Array) -> Array:
    """An empty slot, or else the most redundant older example of the camera that has the most."""
    older, groups = ~examples.recent, examples.cameras % _CAMERA_GROUPS
    fullest = jnp.zeros(_CAMERA_GROUPS, jnp.int32).at[groups].add(older).argmax()
    spare = jnp.where(older & (groups == fullest), redundancy, 0)
    return jnp.where(examples.used, spare, jnp.inf).argmax()


def hold(
    examples: Examples, slot: Array, features: Features, label: Array, camera: Array
) -> Examples:
    """Put an example in `slot`."""
    seen, lengths = examples.seen + 1, Features(*(x @ x for x in features))
    new = (features, lengths, label, camera, seen)
    columns = jax.tree.map(lambda column, x: column.at[slot].set(x), examples[:-1], new)
    return Examples._make([*columns, seen])


def drop(examples: Examples, slot: Array) -> Examples:
    """Empty `slot`."""
    return examples._replace(arrivals=examples.arrivals.at[slot].set(0))


def find(
    examples: Examples, features: Features, label: Array, camera: Array
) -> tuple[Array, Array]:
    """The slot of this very example, and whether it is still held."""
    pairs = zip(examples.features[1:], features[1:], strict=True)
    distances = sum(jnp.square(held - x).sum(axis=1) for held, x in pairs)
    fits = examples.used & (examples.labels == label) & (examples.cameras == camera)
    distances = jnp.where(fits, distances, jnp.inf)
    return distances.argmin(), distances.min() < _SAME_IMAGE
