"""The models of a learner whose cameras share what they know; see `core.learner.Cameras`."""

from collections.abc import Callable, Collection, Iterator
from typing import Any, cast

import jax
import numpy as np

from felis_jax.app.model.programs import Guess, Programs, Sight, copied, filled
from felis_jax.app.model.shelf import Shelf
from felis_jax.core.learner import Cameras, State
from felis_jax.running.checkpoints import by_name

__all__ = ["SharedModels"]


class SharedModels:
    """A state for each camera, by its number, with the shared fields held once."""

    def __init__(self, programs: Programs) -> None:
        self.programs = programs
        self._fields = cast(Cameras, programs.learner.cameras).shared
        self._shared: dict[str, Any] = {}
        self._own = Shelf()

    def state(self, camera: int) -> State:
        """The camera's whole state, which is void after the next step."""
        return self._own[camera]._replace(**self._shared)

    def put(self, camera: int, state: State) -> None:
        """Make this the camera's state, and its shared fields those of all."""
        self._shared = {name: getattr(state, name) for name in self._fields}
        self._own[camera] = self._own_part(state)

    def add(self, camera: int, parent: int) -> None:
        """Start a new camera from a known one."""
        start = copied(self._own[parent])._replace(**self._shared)
        self.put(camera, self.programs.join(start, np.int32(camera)))

    def learns_overlap(self, camera: int, labelled: bool) -> bool:
        """Whether the camera's view of another's row is a training example."""
        return True

    def step(self, camera: int, sight: Sight, label: Any, paired: Collection[int] = ()) -> Guess:
        """Predict, then learn."""
        state, guess = self.programs.step(self.state(camera), sight, label)
        self.put(camera, state)
        return guess

    def pair(self, camera: int, sight: Sight, parent: int, its_sight: Sight, label: Any) -> None:
        """Tie a camera to its parent by two views of one scene."""
        self.put(
            camera, self.programs.pair(self.state(camera), sight, self._own[parent], its_sight)
        )

    def relabel(self, camera: int, sight: Sight, wrong: Any, right: Any) -> None:
        """Replace the label under which an image was learned."""
        self.put(camera, self.programs.relabel(self.state(camera), sight, wrong, right))

    def widen(self, programs: Programs) -> None:
        """Move to programs with room for more classes."""
        self.programs, whole = programs, programs.widened(self.state(0))
        for camera in self._own:
            self._own[camera] = programs.widened(self._own[camera])
        self.put(0, whole)

    def describe(self) -> dict[str, Any]:
        """What `restore` needs beside the arrays."""
        return {"cameras": len(self._own)}

    def arrays(self) -> Iterator[tuple[str, Any]]:
        """All arrays, by name. The shared ones stand with the first camera's."""
        for camera in self._own:
            state = self._own[camera] if camera else self.state(0)
            yield from by_name(state, f"state/{camera}/").items()

    def restore(self, notes: dict[str, Any], arrays: Callable[[str], dict[str, Any]]) -> None:
        """The inverse of `describe` and `arrays`."""
        layout = self.programs.layout(set())
        self.put(0, jax.device_put(filled(layout, arrays("state/0/"))))
        for camera in range(1, notes["cameras"]):
            own = filled(self._own_part(layout), arrays(f"state/{camera}/"))
            self._own[camera] = jax.device_put(own)

    def _own_part(self, state: State) -> State:
        return state._replace(**dict.fromkeys(self._fields))
