"""Decide, from past and present rounds alone, when a camera has been replaced."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from felis_jax.core.errors import require

__all__ = ["PATIENCE", "CameraTracker", "Switch"]

PATIENCE = 5
"""In an overlap, this many frames in a row may be missing from the old camera before it is gone."""


class Switch(NamedTuple):
    """A camera's replacement."""

    old: str
    new: str
    rounds_ago: int  # how many earlier rounds were already without the old camera


@dataclass
class CameraTracker:
    """The camera in use, and the one that overlaps with it."""

    current: str | None = None
    incoming: str | None = None
    absent: int = 0  # rounds in a row with the incoming camera alone

    def see(self, cameras: Sequence[str]) -> tuple[list[str], list[Switch]]:
        """This round's cameras with the old one first, and the switches that precede the round."""
        require(1 <= len(cameras) <= 2, f"a round has one or two cameras, got {list(cameras)}")
        switches = []
        self.current = self.current or cameras[0]
        if self.current not in cameras:
            if list(cameras) == [self.incoming] and self.absent < PATIENCE:
                self.absent += 1
                return list(cameras), []
            if self.incoming and (self.incoming in cameras or self.absent):
                switches.append(self._replace(self.current, self.incoming))
            if self.current not in cameras:
                switches.append(self._replace(self.current, cameras[0]))
        ordered = sorted(cameras, key=lambda camera: camera != self.current)
        self.incoming, self.absent = ordered[1] if len(ordered) > 1 else self.incoming, 0
        return ordered, switches

    def _replace(self, old: str, new: str) -> Switch:
        switch = Switch(old, new, self.absent)
        self.current, self.incoming, self.absent = new, None, 0
        return switch
