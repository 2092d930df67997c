"""Streams and their data, in numpy alone."""

from felis_jax.streams.camera_change import PROTOCOLS, CameraChange
from felis_jax.streams.chunks import Chunk, Stream
from felis_jax.streams.cifar import load_cifar
from felis_jax.streams.image_set import ImageSet
from felis_jax.streams.iterables import SWITCH, Rounds, prepared_dataset
from felis_jax.streams.shapes import coloured_shapes
from felis_jax.streams.shifts import SHIFTS

__all__ = [
    "PROTOCOLS",
    "SHIFTS",
    "SWITCH",
    "CameraChange",
    "Chunk",
    "ImageSet",
    "Rounds",
    "Stream",
    "coloured_shapes",
    "load_cifar",
    "prepared_dataset",
]
