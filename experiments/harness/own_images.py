"""A user's own labelled images, from class folders or an .npz file."""

import re
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from felis_jax import read_image
from felis_jax.app.sources.folders import ClassFolders
from felis_jax.app.sources.images import is_picture
from felis_jax.app.sources.rows import Tally
from felis_jax.core.errors import InputError, require
from felis_jax.streams import ImageSet

__all__ = ["load_images", "source_name"]

MOST_PIXELS = 256 * 256  # an image's; every image is held in memory
Size = tuple[int, int]
Arrays = tuple[np.ndarray, np.ndarray]  # images, and their labels of any type


def source_name(path: Path) -> str:
    """The file's or folder's name, in characters that mean nothing to a table or a spreadsheet."""
    return re.sub(r"^\W|[^\w.-]", "_", path.resolve().name)


def _check_size(size: Size) -> None:
    require(
        size[0] * size[1] <= MOST_PIXELS,
        f"images of {size[0]} x {size[1]} are past the limit of {MOST_PIXELS:,} pixels",
    )


def _common_size(files: list[Path]) -> Size:
    """The upright height and width that all the files have."""
    sizes: dict[Size, Path] = {}
    for path in files:
        require(is_picture(path), f"{path} is damaged, or is not an image")
        with Image.open(path) as image:
            width, height = image.size
            if image.getexif().get(ExifTags.Base.Orientation, 1) > 4:  # stored on its side
                width, height = height, width
        sizes[height, width] = path
        require(
            len(sizes) == 1 and height * width <= MOST_PIXELS,
            f"{path} is {height} x {width}; images must have one size of at most {MOST_PIXELS:,} "
            "pixels, so choose one with --image-size HEIGHT WIDTH",
        )
    return height, width


def _from_folders(folder: Path, size: Size | None, level: int | None) -> Arrays:
    tally = Tally()
    rows = ClassFolders({"": folder}, seed=0, level=level, pairs=False, tally=tally).rows()
    labels = {row.shots[""].path: row.label for row in rows if row.label}
    for sentence in tally.sentences():
        print(sentence, file=sys.stderr)
    files = sorted(labels)
    size = size or _common_size(files)
    _check_size(size)
    images = np.empty((len(files), *size, 3), np.uint8)

    def read(index: int) -> None:
        images[index] = np.round(255 * read_image(files[index], images.shape[1:]).clip(0, 1))

    with ThreadPoolExecutor() as pool:
        list(pool.map(read, range(len(files))))
    return images, np.array([labels[path] for path in files])


def _from_npz(path: Path) -> Arrays:
    require(zipfile.is_zipfile(path), "it is neither a folder nor an .npz file")
    with np.load(path) as arrays:
        require(
            "images" in arrays and "labels" in arrays,
            f"it needs the arrays images and labels, and has {', '.join(arrays.files)}",
        )
        images, labels = arrays["images"], arrays["labels"]
    if images.ndim == 3:
        images = images[..., None]
    if labels.shape[1:] == (1,):
        labels = labels[:, 0]
    require(images.ndim == 4, f"images must be [N, H, W, C], got {images.shape}")
    require(labels.ndim == 1, f"labels must be one class an image, got {labels.shape}")
    require(
        labels.dtype.kind not in "if" or (labels >= 0).all(),
        "a label is negative or missing; every image needs its class",
    )
    _check_size(images.shape[1:3])
    return images, labels


def load_images(path: Path, size: Size | None = None, level: int | None = None) -> ImageSet:
    """The images at their own size, or a folder's at `size`. Classes are numbered in order.

    `level` is how many folders down the classes are, if that is not plain.
    """
    require(path.exists(), f"{path} does not exist")
    try:
        require(path.is_dir() or size is None, "--image-size is for folders, not for arrays")
        images, labels = _from_folders(path, size, level) if path.is_dir() else _from_npz(path)
        classes, numbers = np.unique(labels, return_inverse=True)
        require(len(classes) >= 2, f"it needs two classes or more, and has {classes.tolist()}")
        return ImageSet(images, numbers.astype(np.int32), len(classes))
    except (OSError, ValueError, zipfile.BadZipFile) as error:
        raise InputError(f"cannot use {path}: {error}") from error
