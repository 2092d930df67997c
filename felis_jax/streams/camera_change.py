"""The paper's stream: an old camera, an overlap, then a new camera."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from felis_jax.core.errors import require
from felis_jax.streams.chunks import CHUNK_ROUNDS, Chunk, stack_lanes
from felis_jax.streams.image_set import ImageSet
from felis_jax.streams.shifts import SHIFTS, Shift

__all__ = ["PROTOCOLS", "CameraChange"]

PROTOCOLS = ("paper", "disjoint")
_BLOCK = 50  # rounds that share a generator, which makes the stream independent of the chunk size


def _on_unit_scale(images: np.ndarray) -> np.ndarray:
    return images.astype(np.float32) / (255 if images.dtype == np.uint8 else 1)


@dataclass(frozen=True)
class CameraChange:
    """`rounds` of `data`, the last `overlap` of them seen by both cameras, then `rounds` shifted.

    Several shifts make as many cycles; each is applied to `data`, not to the camera before it.
    Under the `paper` protocol a later period shows period 1's images again in another order; under
    `disjoint` it shows unseen ones.
    """

    data: ImageSet
    shift: str | Shift | Sequence[str | Shift]
    rounds: int = 50_000
    overlap: int = 1000
    protocol: str = "paper"

    def __post_init__(self) -> None:
        require(self._shifts, "there must be at least one shift")
        for shift in self._shifts:
            require(
                callable(shift) or shift in SHIFTS,
                f"unknown shift {shift!r}; choose from {', '.join(SHIFTS)}",
            )
        require(
            self.protocol in PROTOCOLS,
            f"unknown protocol {self.protocol!r}; choose from {', '.join(PROTOCOLS)}",
        )
        require(self.rounds >= 1, f"rounds must be positive, got {self.rounds}")
        require(self.overlap >= 0, f"the overlap cannot be negative, got {self.overlap}")
        require(
            self.overlap <= self.rounds,
            f"the overlap of {self.overlap} rounds is longer than the period of {self.rounds}",
        )
        needed = self._length if self.protocol == "disjoint" else self.rounds
        require(
            needed <= len(self.data.images),
            f"more rounds than images: periods of {self.rounds} rounds need {needed} images under "
            f"the {self.protocol} protocol, and the data has {len(self.data.images)}",
        )

    @property
    def _shifts(self) -> Sequence[str | Shift]:
        several = isinstance(self.shift, Sequence) and not isinstance(self.shift, str)
        return cast(Sequence[str | Shift], self.shift if several else [self.shift])

    @property
    def _length(self) -> int:
        return self.rounds * (1 + len(self._shifts))

    def order(self, seed: int) -> np.ndarray:
        """The index of each round's image."""
        rng = np.random.default_rng([seed, 0])
        shuffled = rng.permutation(len(self.data.images))
        if self.protocol == "disjoint":
            return shuffled[: self._length]
        first = shuffled[: self.rounds]
        return np.concatenate([first, *(rng.permutation(first) for _ in self._shifts)])

    def chunks(
        self,
        seeds: Sequence[int],
        size: int = CHUNK_ROUNDS,
        start: int = 0,
        stop: int | None = None,
    ) -> Iterator[Chunk]:
        """Rounds `start` to `stop`, at most `size` at a time, never across a period's end."""
        require(size >= 1, f"the chunk size must be positive, got {size}")
        orders = [self.order(seed) for seed in seeds]
        stop = self._length if stop is None else min(stop, self._length)
        while start < stop:
            switch = (start // self.rounds + 1) * self.rounds
            ends = (switch - self.overlap * (switch < self._length), switch, start + size, stop)
            end = min(e for e in ends if e > start)
            lanes = zip(seeds, orders, strict=True)
            yield stack_lanes([self._lane(seed, order, start, end) for seed, order in lanes])
            start = end

    def _lane(self, seed: int, order: np.ndarray, start: int, end: int) -> Chunk:
        labels = self.data.labels[None, order[start:end]].astype(np.int32)
        period, into = divmod(start, self.rounds)
        both = into >= self.rounds - self.overlap and period < len(self._shifts)
        new = self._seen_by(period + 1, seed, order, start, end) if both else None
        images = self._seen_by(period, seed, order, start, end)
        return Chunk(images, labels, new, period > 0 and into == 0)

    def _seen_by(
        self, camera: int, seed: int, order: np.ndarray, start: int, end: int
    ) -> np.ndarray:
        if camera == 0:
            return self.data.images[None, order[start:end]]
        shift = self._shifts[camera - 1]
        blocks = [
            (shift if callable(shift) else SHIFTS[shift])(
                _on_unit_scale(self.data.images[order[first : first + _BLOCK]]),
                np.random.default_rng([seed, camera, first]),
            )
            for first in range(start - start % _BLOCK, end, _BLOCK)
        ]
        return np.concatenate(blocks)[None, start % _BLOCK :][:, : end - start]
