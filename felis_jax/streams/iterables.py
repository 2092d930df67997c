"""Any iterable of images and labels as a stream, endless ones too."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import numpy as np

from felis_jax.core.checks import UNLABELLED
from felis_jax.core.errors import require
from felis_jax.streams.chunks import CHUNK_ROUNDS, Chunk

__all__ = ["SWITCH", "Rounds", "prepared_dataset"]

SWITCH = "switch"
"""The item that says the old camera is gone."""

_CHUNK_BYTES = 2**26


def _copied(item: Any) -> tuple[np.ndarray, ...] | None:
    """A round as arrays of its own (a camera may reuse its buffer), or None for a switch."""
    if isinstance(item, str) and item == SWITCH:
        return None
    require(
        isinstance(item, tuple | list) and len(item) in (2, 3),
        "a round must be (image, label), (old_image, new_image, label) or SWITCH",
    )
    *images, label = item
    label = np.asarray(UNLABELLED if label is None else label)
    require(label.dtype.kind in "iu" and not label.ndim, f"a label must be one integer: {label!r}")
    return (*(np.array(image) for image in images), label.astype(np.int64))


def _kind(arrays: tuple[np.ndarray, ...] | None) -> list[tuple[Any, ...]]:
    return [(a.shape, a.dtype) for a in arrays or ()]


def _switch_alone(lanes: int) -> Chunk:
    images, labels = np.zeros((lanes, 0, 1, 1, 1), np.uint8), np.zeros((lanes, 0), np.int64)
    return Chunk(images, labels, switch=True)


@dataclass(frozen=True)
class Rounds:
    """Items `(image, label)`, `(old_image, new_image, label)` or `SWITCH`; a label may be None.

    Every seed sees the same rounds.
    """

    items: Iterable[Any]
    limit: int | None = None  # stop after this many rounds

    def _limited(self) -> Iterator[tuple[np.ndarray, ...] | None]:
        if self.limit == 0:
            return
        count = 0
        for item in self.items:
            arrays = _copied(item)
            yield arrays
            count += arrays is not None
            if count == self.limit:
                return

    def chunks(self, seeds: Sequence[int]) -> Iterator[Chunk]:
        """Runs of rounds of one kind and shape."""
        switch = False
        for kind, run in groupby(self._limited(), _kind):
            if not kind:
                for _ in run:
                    if switch:
                        yield _switch_alone(len(seeds))
                    switch = True
                continue
            size = len(seeds) * sum(int(np.prod(shape)) * dtype.itemsize for shape, dtype in kind)
            while rounds := list(islice(run, np.clip(_CHUNK_BYTES // size, 1, CHUNK_ROUNDS))):
                columns = (np.stack(column) for column in zip(*rounds, strict=True))
                old, *new, labels = (np.broadcast_to(c, (len(seeds), *c.shape)) for c in columns)
                yield Chunk(old, labels, new[0] if new else None, switch)
                switch = False
        if switch:
            yield _switch_alone(len(seeds))


def prepared_dataset(
    folder: str | Path, split: str = "train", seed: int = 0
) -> Iterator[tuple[np.ndarray, int | None]]:
    """The shuffled `(image, label)` rounds of a data set that tensorflow-datasets has prepared.

    `folder` holds its `dataset_info.json`.
    """
    import tensorflow_datasets as tfds

    folder = Path(folder).expanduser()
    require((folder / "dataset_info.json").is_file(), f"{folder} has no dataset_info.json")
    builder = tfds.builder_from_directory(folder)
    image, label = builder.info.supervised_keys or ("image", "label")
    source = builder.as_data_source(split=split)
    examples = (source[int(i)] for i in np.random.default_rng(seed).permutation(len(source)))
    return ((e[image], None if e[label] == -1 else int(e[label])) for e in examples)
