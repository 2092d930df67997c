"""The paper's stream: an old camera, an overlap, then a new camera."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from felis_jax.errors import require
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

    Under the `paper` protocol period 2 shows period 1's images again in another order; under
    `disjoint` it shows unseen ones.
    """

    data: ImageSet
    shift: str | Shift
    rounds: int = 50_000
    overlap: int = 1000
    protocol: str = "paper"

    def __post_init__(self) -> None:
        require(
            callable(self.shift) or self.shift in SHIFTS,
            f"unknown shift {self.shift!r}; choose from {', '.join(SHIFTS)}",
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
        needed = self.rounds * (2 if self.protocol == "disjoint" else 1)
        require(
            needed <= len(self.data.images),
            f"more rounds than images: periods of {self.rounds} rounds need {needed} images under "
            f"the {self.protocol} protocol, and the data has {len(self.data.images)}",
        )

    def order(self, seed: int) -> np.ndarray:
        """The index of each round's image."""
        rng = np.random.default_rng([seed, 0])
        shuffled = rng.permutation(len(self.data.images))
        if self.protocol == "disjoint":
            return shuffled[: 2 * self.rounds]
        return np.concatenate([shuffled[: self.rounds], rng.permutation(shuffled[: self.rounds])])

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
        stop = 2 * self.rounds if stop is None else min(stop, 2 * self.rounds)
        while start < stop:
            ends = (self.rounds - self.overlap, self.rounds, start + size, stop)
            end = min(e for e in ends if e > start)
            lanes = zip(seeds, orders, strict=True)
            yield stack_lanes([self._lane(seed, order, start, end) for seed, order in lanes])
            start = end

    def _lane(self, seed: int, order: np.ndarray, start: int, end: int) -> Chunk:
        labels = self.data.labels[None, order[start:end]].astype(np.int32)
        if start >= self.rounds:
            return Chunk(self._shifted(seed, order, start, end), labels, None, start == self.rounds)
        both = start >= self.rounds - self.overlap
        new = self._shifted(seed, order, start, end) if both else None
        return Chunk(self.data.images[None, order[start:end]], labels, new)

    def _shifted(self, seed: int, order: np.ndarray, start: int, end: int) -> np.ndarray:
        shift = self.shift if callable(self.shift) else SHIFTS[self.shift]
        blocks = [
            shift(
                _on_unit_scale(self.data.images[order[first : first + _BLOCK]]),
                np.random.default_rng([seed, 1, first]),
            )
            for first in range(start - start % _BLOCK, end, _BLOCK)
        ]
        return np.concatenate(blocks)[None, start % _BLOCK :][:, : end - start]
