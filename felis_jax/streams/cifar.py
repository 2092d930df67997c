"""The CIFAR training sets (Krizhevsky, 2009), in any form in which their publisher gives them."""

import io
import pickle
import tarfile
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from felis_jax.core.errors import InputError, require
from felis_jax.streams.download import Archive, download
from felis_jax.streams.image_set import ImageSet

__all__ = ["CIFAR", "load_cifar"]

_PIXELS = 3 * 32 * 32


class Source(NamedTuple):
    """Where one data set's training batches are found."""

    stem: str
    num_classes: int
    label_bytes: int  # the last one is the class
    batches: tuple[str, ...]  # the binary version adds ".bin"
    folders: tuple[str, str]
    archive: Archive


CIFAR = {
    "cifar10": Source(
        "cifar-10",
        10,
        1,
        tuple(f"data_batch_{i}" for i in range(1, 6)),
        ("cifar-10-batches-bin", "cifar-10-batches-py"),
        Archive(
            "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz",
            "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
        ),
    ),
    "cifar100": Source(
        "cifar-100",
        100,
        2,
        ("train",),
        ("cifar-100-binary", "cifar-100-python"),
        Archive(
            "https://www.cs.toronto.edu/~kriz/cifar-100-binary.tar.gz",
            "58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec",
        ),
    ),
}


class _ArraysOnly(pickle.Unpickler):
    """Builds arrays and plain values, and refuses every other object."""

    _ALLOWED = frozenset(
        {
            ("_codecs", "encode"),
            ("numpy", "dtype"),
            ("numpy", "ndarray"),
            ("numpy._core.multiarray", "_reconstruct"),
            ("numpy._core.multiarray", "scalar"),
            ("numpy._core.numeric", "_frombuffer"),
        }
    )

    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core.", "numpy._core.")
        if (module, name) not in self._ALLOWED:
            raise pickle.UnpicklingError(f"it holds {module}.{name}, which is not an array")
        return super().find_class(module, name)


def _parse(source: Source, name: str, raw: bytes) -> tuple[np.ndarray, np.ndarray]:
    """One batch's pixel rows and labels."""
    if name.endswith(".bin"):
        record = source.label_bytes + _PIXELS
        if not raw or len(raw) % record:
            raise ValueError(f"{name} has {len(raw)} bytes, not whole records of {record}")
        rows = np.frombuffer(raw, np.uint8).reshape(-1, record)
        return rows[:, source.label_bytes :], rows[:, source.label_bytes - 1]
    loaded = _ArraysOnly(io.BytesIO(raw), encoding="latin1").load()
    batch = {k.decode() if isinstance(k, bytes) else k: v for k, v in dict(loaded).items()}
    labels = batch["fine_labels" if source.label_bytes == 2 else "labels"]
    return np.asarray(batch["data"]), np.asarray(labels)


def _batch_files(source: Source, path: Path) -> dict[str, bytes]:
    """The training batches in a folder or an archive, which is never unpacked to disk."""
    names = {batch + suffix for batch in source.batches for suffix in ("", ".bin")}
    if path.is_dir():
        return {name: (path / name).read_bytes() for name in names if (path / name).is_file()}
    with tarfile.open(path) as archive:
        members = (m for m in archive if m.isfile() and Path(m.name).name in names)
        return {Path(m.name).name: f.read() for m in members if (f := archive.extractfile(m))}


def _read(source: Source, path: Path) -> ImageSet:
    files = _batch_files(source, path)
    suffix = ".bin" if any(name.endswith(".bin") for name in files) else ""
    names = [batch + suffix for batch in source.batches]
    if missing := [name for name in names if name not in files]:
        raise ValueError(f"{', '.join(missing)} missing")
    rows, labels = zip(*(_parse(source, name, files.pop(name)) for name in names), strict=True)
    if len(set(sizes := [len(r) for r in rows])) > 1:
        raise ValueError(f"{names[np.argmin(sizes)]} has fewer images than the other batches")
    images = np.concatenate(rows).reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
    return ImageSet(np.ascontiguousarray(images), np.concatenate(labels), source.num_classes)


def _locate(source: Source, place: Path) -> Path:
    require(place.exists(), f"the data folder {place} does not exist")
    first = source.batches[0]
    if place.is_file() or (place / first).is_file() or (place / f"{first}.bin").is_file():
        return place
    names = [*source.folders, f"{source.stem}-binary.tar.gz", f"{source.stem}-python.tar.gz"]
    found = [place / name for name in names if (place / name).exists()]
    require(found, f"no {source.stem.upper()} in {place}: it has none of {', '.join(names)}")
    return found[0]


def load_cifar(name: str, data_dir: str | Path | None = None) -> ImageSet:
    """The training set of `cifar10` or `cifar100`, from `data_dir` or else downloaded."""
    require(name in CIFAR, f"unknown data set {name!r}; choose from {', '.join(CIFAR)}")
    source = CIFAR[name]
    if data_dir is None:
        path = download(source.archive)
    else:
        path = _locate(source, Path(data_dir).expanduser())
    damage = (ValueError, TypeError, KeyError, EOFError, zlib.error)
    try:
        return _read(source, path)
    except (*damage, tarfile.TarError, pickle.UnpicklingError) as error:
        cause = " ".join(str(error).split())
        raise InputError(f"{path} is truncated or is not {source.stem.upper()}: {cause}") from error
