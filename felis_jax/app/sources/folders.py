"""Folders of media, and class folders as rows."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

import xxhash

from felis_jax.app.sources.rows import MEDIA_SUFFIXES, Row, Shot, Tally, tidy
from felis_jax.core.errors import InputError, require

__all__ = ["ClassFolders", "media_files"]

_SPLITS = {"train", "training", "test", "testing", "val", "valid", "validation"}


def _hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def media_files(folder: Path, tally: Tally) -> Iterator[str]:
    """The images and clips under a folder, by their relative names. `tally` counts all else."""
    require(folder.is_dir(), f"{folder} is not a folder")

    def walk(relative: str, trees: tuple[Path, ...]) -> Iterator[str]:
        """`trees` are the real folders that are being read: the first, and each link's target."""
        for entry in sorted(os.scandir(folder / relative), key=lambda entry: entry.name):
            name = relative + entry.name
            if _hidden(entry.name):
                tally.add("Hidden files and folders, passed over", name)
            elif not os.path.isdir(entry):
                if os.path.splitext(name)[1].lower() in MEDIA_SUFFIXES:
                    yield name
                else:
                    tally.add("Files that are neither images nor clips, passed over", name)
            elif not entry.is_symlink():
                yield from walk(f"{name}/", trees)
            elif _leads_back(target := Path(entry).resolve(), trees):
                tally.add("Links back into the folder, passed over", name)
            else:
                yield from walk(f"{name}/", (*trees, target))

    return walk("", (folder.resolve(),))


def _leads_back(target: Path, trees: tuple[Path, ...]) -> bool:
    """Whether a link's files are read anyway. Those in a hidden folder are not."""
    for tree in trees:
        if tree.is_relative_to(target):
            return True
        if target.is_relative_to(tree) and not any(map(_hidden, target.relative_to(tree).parts)):
            return True
    return False


def _check_level(folder: Path, names: list[str]) -> None:
    """Refuse a folder whose classes look to be one level further down."""
    below: dict[str, set[str]] = {}
    for top, *rest in (name.split("/") for name in names if "/" in name):
        below.setdefault(top, set()).add(rest[0] if len(rest) > 1 else "")
    nested = {top: inner for top, inner in below.items() if "" not in inner}
    suspects = [top for top in nested if top.lower() in _SPLITS]
    if nested and len(nested) == len(below):
        shared = set.intersection(*nested.values())
        words = [name for name in shared if not any(map(str.isdigit, name))]
        if len(shared if len(nested) == 1 else words) > 1:  # dates and batches are not classes
            suspects += list(nested)
    if suspects:
        top = suspects[0]
        raise InputError(
            f"{folder / top} holds folders ({', '.join(sorted(nested[top])[:3])}) and no images; "
            f"if those are the classes, give {folder / top} or --class-level 2, "
            f"and if {top!r} is one, --class-level 1"
        )


class ClassFolders:
    """The class folders of one camera, or of an old and a new one.

    With two, the old one's own files come first, then those whose names both have, as pairs,
    then the new one's. Each part is in the order of a seeded hash of the names, so that a file
    that comes or goes leaves the others in their order.
    """

    def __init__(
        self, folders: Mapping[str, Path], seed: int, level: int | None, pairs: bool, tally: Tally
    ) -> None:
        require(seed >= 0, f"the seed cannot be negative, got {seed}")
        self._folders, self._level = folders, level or 1
        files = {camera: self._files(path, level, tally) for camera, path in folders.items()}
        first, *others = files.values()
        shared = first.keys() & others[0].keys() if others and pairs else set()
        parts = [([camera], names.keys() - shared) for camera, names in files.items()]
        parts.insert(1, (list(files), shared))

        def place(name: str) -> int:
            return xxhash.xxh3_64_intdigest(os.fsencode(name), seed)

        self._names = files
        self._parts = [(cameras, sorted(names, key=place)) for cameras, names in parts]

    def _files(self, folder: Path, level: int | None, tally: Tally) -> dict[str, str]:
        """Each file's name as the disk has it, under its name with the class tidied."""
        names = list(media_files(folder, tally))
        require(names, f"{folder} has no images")
        if level is None:
            _check_level(folder, names)
        files = {}
        for name in names:
            if name.count("/") < self._level:
                tally.add("Images in no class folder, passed over", name)
            else:
                files[name if tidy(name) in files else tidy(name)] = name
        require(files, f"{folder / names[0]} is not in a class folder, nor is any other image")
        return files

    def rows(self) -> Iterator[Row]:
        """A row for each file, or pair of files."""
        names = ((cameras, name) for cameras, part in self._parts for name in part)
        for cameras, name in names:
            shots = {c: Shot(self._folders[c] / self._names[c][name]) for c in cameras}
            label = tidy(name.split("/")[self._level - 1])
            yield Row(shots, label or None, str(shots[cameras[0]]))
