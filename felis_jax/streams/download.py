"""Fetch, verify and cache an archive."""

import os
import sys
from pathlib import Path
from typing import NamedTuple

from felis_jax.core.errors import InputError

__all__ = ["Archive", "download"]

STALL_SECONDS = 30.0


class Archive(NamedTuple):
    """A published file."""

    url: str
    sha256: str


def download(archive: Archive) -> Path:
    """The file's path, fetched if it is not there yet.

    It is kept where tensorflow-datasets would keep it, so that the two share one copy.
    """
    import pooch
    from tensorflow_datasets.core.download.resource import get_dl_fname

    cache = Path(os.environ.get("TFDS_DATA_DIR", "~/tensorflow_datasets")).expanduser()
    name = get_dl_fname(archive.url, archive.sha256)
    fetch = pooch.HTTPDownloader(sys.stderr.isatty(), chunk_size=2**16, timeout=STALL_SECONDS)
    try:
        path = pooch.retrieve(
            archive.url, archive.sha256, name, cache / "downloads", downloader=fetch
        )
    except OSError as error:
        raise InputError(
            f"could not download {archive.url} ({error.strerror or type(error).__name__}); "
            "check the network, or pass a copy with --data-dir"
        ) from error
    except ValueError as error:
        raise InputError(f"{archive.url} arrived with a wrong checksum; try again") from error
    return Path(path)
