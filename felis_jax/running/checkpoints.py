"""Atomic, versioned checkpoints of a pytree and some notes, through orbax."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import numpy as np

from felis_jax.core.errors import InputError, require

__all__ = ["FORMAT_VERSION", "Checkpoints", "by_name"]

FORMAT_VERSION = 1


def by_name(tree: Any, prefix: str = "") -> dict[str, Any]:
    """A tree's arrays under the names that they are stored by."""
    leaves = jax.tree.leaves_with_path(tree)
    return {
        prefix + jax.tree_util.keystr(path, simple=True, separator="-"): x for path, x in leaves
    }


def _worth_logging(record: logging.LogRecord) -> bool:
    """Orbax warns at each save that it has no OCDBT files to merge, also when told to use none."""
    return "Skipping merge of OCDBT" not in str(record.msg)


class Checkpoints:
    """The latest checkpoint in a folder. The one before goes only when the new one is whole."""

    def __init__(self, folder: str | Path) -> None:
        import orbax.checkpoint as ocp

        logging.getLogger("absl").addFilter(_worth_logging)
        self._args, self._folder = ocp.args, Path(folder).resolve()
        options = ocp.CheckpointManagerOptions(
            max_to_keep=1, create=False, enable_async_checkpointing=False
        )
        handlers = {
            # OCDBT's reader takes a [ in the folder's name for a pattern, and finds nothing.
            "arrays": ocp.StandardCheckpointHandler(use_ocdbt=False),
            "notes": ocp.JsonCheckpointHandler(),
        }
        self._manager = ocp.CheckpointManager(self._folder, options=options, item_handlers=handlers)

    @property
    def exists(self) -> bool:
        """Whether there is a whole checkpoint."""
        return self._manager.latest_step() is not None

    def save(self, tree: Any, notes: dict[str, Any]) -> None:
        """Store arrays, and notes that JSON can hold."""
        self._folder.mkdir(parents=True, exist_ok=True)
        items = self._args.Composite(
            arrays=self._args.StandardSave(by_name(tree)),
            notes=self._args.JsonSave({"format_version": FORMAT_VERSION, **notes}),
        )
        self._manager.save((self._manager.latest_step() or 0) + 1, args=items)

    def notes(self) -> dict[str, Any]:
        """The stored notes."""
        notes = self._restore("notes", self._args.JsonRestore())
        require(
            (version := notes.pop("format_version", None)) == FORMAT_VERSION,
            f"{self._folder} has format version {version}; this release reads {FORMAT_VERSION}",
        )
        return notes

    def restore(self, like: Any) -> Any:
        """The stored arrays, in the structure, shapes and placement of `like`."""
        names = by_name(like)
        stored = self._restore("arrays", self._args.StandardRestore(names))
        return jax.tree.unflatten(jax.tree.structure(like), [stored[name] for name in names])

    def arrays(self) -> dict[str, Any]:
        """The stored arrays by name, on the host."""
        with self._reading():
            stored = self._manager.item_metadata(self._manager.latest_step())["arrays"].tree
        return self.restore({name: np.empty(x.shape, x.dtype) for name, x in stored.items()})

    def _restore(self, item: str, how: Any) -> Any:
        with self._reading():
            return self._manager.restore(None, args=self._args.Composite(**{item: how}))[item]

    @contextmanager
    def _reading(self) -> Iterator[None]:
        require(self.exists, f"there is no checkpoint in {self._folder}")
        try:
            yield
        except Exception as error:  # orbax reports a damaged array as a bare Exception
            cause = " ".join(str(error).split())[:200]
            raise InputError(f"the checkpoint in {self._folder} does not open: {cause}") from error
