"""Who the cameras are, and how each one's frames become pixels."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from felis_jax.app.model.handover import Handover
from felis_jax.app.sources import scale
from felis_jax.app.sources.arrays import is_measurement
from felis_jax.app.sources.crop import Crop
from felis_jax.core.errors import require

__all__ = ["MAX_CAMERAS", "STRETCHED", "Camera", "Roster", "Switch", "kind_of", "pixels_of"]

MAX_CAMERAS = 32
STRETCHED = "stretched"
"""The setting of a camera from format 1, whose model knows each measurement on its own range."""

_PATIENCE = 5  # rows that a camera may miss beside its successor before it is said to be gone
_MOST_BEFORE_PAIRING = 100  # labelled images, past which a camera takes no parent


class Switch(NamedTuple):
    """A camera's replacement. It is only reported: no model depends on it."""

    old: str
    new: str
    rounds_ago: int  # how many earlier rounds were already without the old camera


@dataclass
class Camera:
    """One camera, from its first frame on."""

    name: str
    number: int
    kind: str | None = None  # of its latest frame: "colour", "grey" or "measuring"
    parent: str | None = None  # the camera that its overlap pairs tie it to
    images: int = 0
    labelled: int = 0
    inherited: int = 0  # labelled images behind the model that it started from


def kind_of(frame: np.ndarray) -> str:
    """A rough likeness of cameras, for when no overlap tells which one a new camera follows."""
    if is_measurement(frame):
        return "measuring"
    return "colour" if np.abs(np.diff(frame[::4, ::4].astype(np.int16))).mean() > 1 else "grey"


def pixels_of(frame: np.ndarray, setting: Any) -> np.ndarray:
    """A frame as float32 `[H, W, 3]` on the 0..1 scale."""
    if not is_measurement(frame):
        return frame / np.float32(255)
    if setting == STRETCHED:
        return scale.stretched(frame).repeat(3, axis=2)
    return scale.apply(frame, setting or ())


@dataclass
class Roster:
    """The cameras by name, in order of appearance, and what has passed between them."""

    cameras: dict[str, Camera] = field(default_factory=dict)
    crops: dict[str, Crop] = field(default_factory=dict)
    scales: dict[str, scale.Scale] = field(default_factory=dict)
    stretched: list[str] = field(default_factory=list)
    handovers: dict[tuple[str, str], Handover] = field(default_factory=dict)
    latest: str | None = None  # the first camera of the latest row
    in_use: str | None = None  # as `switches` tells it
    absent: int = 0  # rows in a row without that camera

    def check(self, names: Iterable[Any]) -> None:
        """Refuse what is not a name, or is one too many."""
        known = set(self.cameras)
        for name in names:
            require(isinstance(name, str) and name, f"a camera's name must be text, got {name!r}")
            known.add(name)
            require(len(known) <= MAX_CAMERAS, f"there are more than {MAX_CAMERAS} cameras")

    def measuring(self, name: str) -> bool | None:
        """Whether a camera's frames have been measurements; None before its first."""
        kind = self.cameras[name].kind if name in self.cameras else None
        return None if kind is None else kind == "measuring"

    def setting(self, name: str, frame: np.ndarray) -> Any:
        """How a frame is to become pixels, from the camera's past frames alone."""
        if not is_measurement(frame):
            return None
        return STRETCHED if name in self.stretched else self.scales.get(name, scale.Scale()).setting

    def calibrate(self, name: str, frame: np.ndarray) -> None:
        """Let a measurement shape its camera's scale."""
        if is_measurement(frame):
            self.scales[name] = self.scales.get(name, scale.Scale()).after(frame)

    def likest(self, kind: str | None) -> Camera | None:
        """The camera that a new one starts from, if it comes alone: the best taught of its kind."""
        return max(
            self.cameras.values(),
            key=lambda camera: (camera.kind == kind, camera.inherited + camera.labelled),
            default=None,
        )

    def add(self, name: str, start: Camera | None) -> Camera:
        """A new camera, whose model starts from another's."""
        inherited = start.inherited + start.labelled if start else 0
        self.cameras[name] = Camera(name, len(self.cameras), inherited=inherited)
        return self.cameras[name]

    def ordered(self, names: Sequence[str]) -> list[str]:
        """A row's cameras with the most established first, whose prediction is the row's."""

        def rank(name: str) -> tuple[bool, int, int]:
            camera = self.cameras.get(name, Camera(name, MAX_CAMERAS))
            return camera.parent in names, -camera.labelled, camera.number

        return sorted(names, key=rank)

    def handover(self, old: Camera, new: Camera) -> Handover:
        """That of two cameras in one row. A camera that is still new takes the other for parent."""
        if new.parent is None and old.number < new.number and new.labelled < _MOST_BEFORE_PAIRING:
            new.parent = old.name
        return self.handovers.setdefault((old.name, new.name), Handover(old.name, new.name))

    def switches(self, names: Sequence[str]) -> list[Switch]:
        """Note a row's cameras, in their order, and say whether the one in use has gone."""
        self.latest, self.in_use = names[0], self.in_use or names[0]
        self.absent = 0 if self.in_use in names else self.absent + 1
        if self.absent <= (_PATIENCE if (self.in_use, names[0]) in self.handovers else 0):
            return []
        switch = Switch(self.in_use, names[0], self.absent - 1)
        self.in_use, self.absent = names[0], 0
        return [switch]

    def describe(self) -> dict[str, Any]:
        """All of it, as JSON can hold it."""
        return vars(self) | {
            "cameras": [asdict(camera) for camera in self.cameras.values()],
            "handovers": [vars(handover) for handover in self.handovers.values()],
        }

    @classmethod
    def described_by(cls, notes: dict[str, Any]) -> Self:
        """The inverse of `describe`."""
        return cls(
            {camera["name"]: Camera(**camera) for camera in notes["cameras"]},
            {name: Crop(*crop) for name, crop in notes["crops"].items()},
            {name: scale.Scale(*kept) for name, kept in notes["scales"].items()},
            notes["stretched"],
            {(h["old"], h["new"]): Handover(**h) for h in notes["handovers"]},
            notes["latest"],
            notes["in_use"],
            notes["absent"],
        )
