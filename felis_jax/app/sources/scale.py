"""A measuring camera's scale, which turns its readings into pixels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

__all__ = ["Scale", "apply", "stretched"]

_KEPT = 128  # frames whose ranges a scale holds
_DARKEST = 0.1  # of a reading, so that holes stand apart in black


class Scale(NamedTuple):
    """The ranges of some past frames, evenly spread over all of them. JSON holds it as a list."""

    frames: int = 0
    every: int = 1  # one frame in this many is kept
    ranges: Sequence[Sequence[float]] = ()

    def after(self, frame: np.ndarray) -> "Scale":
        """The scale that has also seen this measurement."""
        if np.isnan(frame).all():
            return self
        every, ranges = self.every, list(self.ranges)
        if self.frames % every == 0:
            ranges.append(np.percentile(frame[~np.isnan(frame)], [2, 98]).tolist())
        if len(ranges) > _KEPT:
            every, ranges = 2 * every, ranges[::2]
        return Scale(self.frames + 1, every, ranges)

    @property
    def setting(self) -> tuple[float, ...]:
        """The low and the high end of the usual readings; empty before the first frame.

        One frame in twenty may pass each end, so that a glitch does not set it.
        """
        if not self.ranges:
            return ()
        lows, highs = (sorted(ends) for ends in zip(*self.ranges, strict=True))
        return lows[len(lows) // 20], highs[-1 - len(highs) // 20]


def stretched(frame: np.ndarray) -> np.ndarray:
    """A measurement on the 0..1 scale of its own range, with holes at 0."""
    if np.isnan(frame).all():
        return np.zeros_like(frame)
    low, high = np.nanmin(frame), np.nanmax(frame)
    noise = 1e-6 * max(abs(low), abs(high))  # of float32, which must not become contrast
    return np.nan_to_num((frame - low) / (high - low if high - low > noise else np.inf))


def apply(frame: np.ndarray, setting: Sequence[float]) -> np.ndarray:
    """A measurement as float32 `[H, W, 3]` on the 0..1 scale, with holes in black.

    Red is the level: the reading on the camera's scale, which bends past its ends and never
    clips. Green and blue are the contrast: the reading's rank within the frame, which shows a
    near object before a far wall, and its place in the frame's range, which shows a hot spot.
    """
    valid = ~np.isnan(frame[..., 0])
    pixels = np.zeros((*valid.shape, 3), np.float32)
    if not valid.any():
        return pixels
    readings = frame[..., 0][valid]
    low, high = setting or Scale().after(frame).setting
    span = max(high - low, 1e-3 * abs(high), 1e-12)
    level = 0.5 + np.arctan(3 * (readings - (low + high) / 2) / span) / np.pi
    place = stretched(readings)
    _, which, counts = np.unique(np.round(place, 4), return_inverse=True, return_counts=True)
    rank = (np.cumsum(counts) - counts / 2)[which] / len(readings)
    pixels[valid] = _DARKEST + (1 - _DARKEST) * np.stack([level, rank, place], axis=1)
    return pixels
