"""A state of FELIS+ from format 1, whose memory held every image as the latest camera's."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np

from felis_jax.core.errors import require
from felis_jax.maps.convolutional import CameraMap, convert
from felis_jax.parts.archive import NOBODY
from felis_jax.parts.handover import PlusState

__all__ = ["plus_state", "waiting_pixels"]


def _renamed(stored: Mapping[str, np.ndarray], cameras: int) -> dict[str, np.ndarray]:
    arrays = {name.removeprefix("model-"): array for name, array in stored.items()}
    size, cursor = arrays["memory-size"], arrays["memory-cursor"]
    capacity = len(arrays["memory-labels"])
    age = (cursor - 1 - np.arange(capacity)) % capacity
    return arrays | {
        "memory-cameras": np.where(age < size, 0, NOBODY),
        "memory-serials": np.where(age < size, size - 1 - age, 0),
        "memory-stored": size,
        "lineage-until": np.where(np.arange(cameras) == 0, size, 0),
    }


def plus_state(stored: Mapping[str, np.ndarray], fresh: PlusState) -> PlusState:
    """The stored state as that of camera 0. `fresh` is what `init` gives under its settings."""
    require("model-memory-size" in stored, "the saved arrays are not those of FELIS+")
    arrays = _renamed(stored, len(fresh.lineage.until))

    def filled(path: jax.tree_util.KeyPath, like: jax.Array) -> jax.Array:
        name = jax.tree_util.keystr(path, simple=True, separator="-")
        if name.startswith(("lineage-camera", "lineage-maps", "mapped")):
            return like
        fits = name in arrays and arrays[name].shape == like.shape
        require(fits, f"the saved array {name} does not fit the saved settings")
        return jnp.array(arrays[name], like.dtype)

    return jax.tree.map_with_path(filled, fresh)


def waiting_pixels(stored: Mapping[str, np.ndarray], pixels: np.ndarray, camera: int) -> np.ndarray:
    """The pixels of a view that waited for its label, converted if a switch came in between."""
    if camera == stored["camera"]:
        return pixels
    last_map = CameraMap(*(jnp.asarray(stored[f"last_map-{name}"]) for name in CameraMap._fields))
    return np.asarray(convert(last_map, jnp.asarray(pixels), jax.random.key(0)))
