"""Fetch, verify and cache an archive through tensorflow-datasets, which needs no TensorFlow."""

import os
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from felis_jax.core.errors import InputError

__all__ = ["Archive", "download"]


class Archive(NamedTuple):
    """A published file."""

    url: str
    size: int
    sha256: str


def download(archive: Archive) -> Path:
    """The file's path under `$TFDS_DATA_DIR/downloads`, fetched if it is not there yet."""
    from tensorflow_datasets.core.download import (
        checksums,
        download_manager,
        downloader,
        util,
    )
    from tensorflow_datasets.core.utils import Size

    cache = Path(os.environ.get("TFDS_DATA_DIR", "~/tensorflow_datasets")).expanduser()
    info = checksums.UrlInfo(Size(archive.size), archive.sha256, archive.url.rsplit("/", 1)[-1])
    manager = download_manager.DownloadManager(
        download_dir=cache / "downloads",
        url_infos={archive.url: info},
        force_checksums_validation=True,
    )
    try:
        # Its own ten retries keep a user who has no network waiting for minutes.
        with mock.patch.object(downloader, "MAX_RETRIES", 2):
            return Path(manager.download(archive.url))
    except download_manager.NonMatchingChecksumError as error:
        raise InputError(f"{archive.url} arrived with a wrong checksum; try again") from error
    except (OSError, util.DownloadError) as error:
        raise InputError(
            f"could not download {archive.url} ({type(error).__name__}); "
            "check the network, or pass a copy with --data-dir"
        ) from error
