"""The unit in which streams reach the driver."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

__all__ = ["CHUNK_ROUNDS", "Chunk", "Stream", "stack_lanes"]

CHUNK_ROUNDS = 250


class Chunk(NamedTuple):
    """Consecutive rounds of one kind, for every lane. A lane is one independent run."""

    images: np.ndarray  # [lanes, rounds, H, W, C]; the old camera's in an overlap
    labels: np.ndarray  # [lanes, rounds]
    new_images: np.ndarray | None = None  # the new camera's, in an overlap only
    switch: bool = False  # the old camera went just before these rounds, which may be none

    @property
    def cameras(self) -> list[np.ndarray]:
        """The images of one camera, or of both."""
        return [self.images] if self.new_images is None else [self.images, self.new_images]


@runtime_checkable
class Stream(Protocol):
    """Anything that yields chunks with one lane a seed."""

    def chunks(self, seeds: Sequence[int]) -> Iterator[Chunk]:
        """The whole stream, in order."""


def stack_lanes(chunks: Sequence[Chunk]) -> Chunk:
    """Join chunks of the same rounds side by side. Grey images are broadcast among colour ones."""

    def join(arrays: list[np.ndarray]) -> np.ndarray:
        shape = np.broadcast_shapes(*(a.shape[1:] for a in arrays))
        return np.concatenate([np.broadcast_to(a, (len(a), *shape)) for a in arrays])

    new = [c.new_images for c in chunks if c.new_images is not None]
    images, labels = join([c.images for c in chunks]), join([c.labels for c in chunks])
    return Chunk(images, labels, join(new) if new else None, chunks[0].switch)
