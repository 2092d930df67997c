"""A state of FELIS+ from format 1, whose memory held every image as the latest camera's."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np

from felis_jax.app.model.programs import filled
from felis_jax.core.errors import require
from felis_jax.maps.convolutional import CameraMap, convert
from felis_jax.parts.archive import NOBODY
from felis_jax.parts.handover import PlusState
from felis_jax.running.checkpoints import by_name

__all__ = ["plus_state", "waiting_pixels"]

_NEW_FIELDS = ("lineage-camera", "lineage-maps", "mapped")  # which start as `init` has them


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
    new = {name: x for name, x in by_name(fresh).items() if name.startswith(_NEW_FIELDS)}
    state = filled(fresh, arrays | new)
    return jax.tree.map(lambda x, like: jnp.array(x, like.dtype), state, fresh)


def waiting_pixels(stored: Mapping[str, np.ndarray], pixels: np.ndarray, camera: int) -> np.ndarray:
    """The pixels of a view that waited for its label, converted if a switch came in between."""
    if camera == stored["camera"]:
        return pixels
    last_map = CameraMap(*(jnp.asarray(stored[f"last_map-{name}"]) for name in CameraMap._fields))
    return np.asarray(convert(last_map, jnp.asarray(pixels), jax.random.key(0)))
