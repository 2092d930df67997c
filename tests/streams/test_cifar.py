import hashlib
import pickle
import shutil
import signal
import socket
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest

from felis_jax import InputError
from felis_jax.streams import cifar, download, load_cifar
from felis_jax.streams.download import Archive

IMAGES = np.random.default_rng(0).integers(0, 256, (10, 32, 32, 3), np.uint8)
LABELS = np.arange(10, dtype=np.uint8)[::-1]
FOLDERS = {
    ("cifar-10", "binary"): "cifar-10-batches-bin",
    ("cifar-10", "python"): "cifar-10-batches-py",
    ("cifar-100", "binary"): "cifar-100-binary",
    ("cifar-100", "python"): "cifar-100-python",
}


def publish(root, stem="cifar-10", version="binary", archive=False):
    """Ten images in one of the publisher's layouts."""
    folder, ten = root / FOLDERS[stem, version], stem == "cifar-10"
    folder.mkdir()
    parts = {f"data_batch_{i + 1}": slice(2 * i, 2 * i + 2) for i in range(5)}
    for name, part in (parts if ten else {"train": slice(None)}).items():
        rows, labels = IMAGES[part].transpose(0, 3, 1, 2).reshape(-1, 3072), LABELS[part]
        if version == "binary":
            columns = [labels, rows] if ten else [labels // 5, labels, rows]
            np.column_stack(columns).tofile(folder / f"{name}.bin")
        else:
            batch = {"data": rows, "labels" if ten else "fine_labels": labels.tolist()}
            (folder / name).write_bytes(pickle.dumps(batch, protocol=2))
    if not archive:
        return folder
    packed = shutil.make_archive(root / f"{stem}-{version}", "gztar", root, folder.name)
    shutil.rmtree(folder)
    return Path(packed)


@pytest.mark.parametrize("archive", [False, True])
@pytest.mark.parametrize(("stem", "version"), FOLDERS)
def test_every_official_layout(tmp_path, stem, version, archive):
    for place in (publish(tmp_path, stem, version, archive), tmp_path):
        data = load_cifar(stem.replace("-", ""), place)
        np.testing.assert_array_equal(data.images, IMAGES)
        np.testing.assert_array_equal(data.labels, LABELS)


@pytest.mark.parametrize("size", [0, 3073, 5000])
@pytest.mark.parametrize("form", ["binary", "python", "archive"])
def test_truncated_data(tmp_path, form, size):
    path = publish(tmp_path, version=form.replace("archive", "binary"), archive=form == "archive")
    path = path if form == "archive" else next(path.glob("data_batch_3*"))
    path.write_bytes(path.read_bytes()[:size])
    with pytest.raises(InputError, match="truncated") as error:
        load_cifar("cifar10", tmp_path)
    assert "\n" not in str(error.value)


def test_missing_data(tmp_path):
    (publish(tmp_path) / "data_batch_2.bin").unlink()
    for name, place, cause in [
        ("cifar10", tmp_path, "data_batch_2.bin missing"),
        ("cifar100", tmp_path, "no CIFAR-100 in"),
        ("cifar10", tmp_path / "nowhere", "does not exist"),
    ]:
        with pytest.raises(InputError, match=cause):
            load_cifar(name, place)


def test_a_pickle_cannot_run_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    (publish(tmp_path, version="python") / "data_batch_1").write_bytes(pickle.dumps(Payload()))
    with pytest.raises(InputError, match="not an array"):
        load_cifar("cifar10", tmp_path)
    assert not (tmp_path / "ran").exists()


def test_download_verifies_and_caches(tmp_path, monkeypatch):
    raw = publish(tmp_path, archive=True).read_bytes()
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    url = f"http://127.0.0.1:{server.server_port}/cifar-10-binary.tar.gz"
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def load(cache, sha256=None):
        archive = Archive(url, sha256 or hashlib.sha256(raw).hexdigest())
        monkeypatch.setitem(
            cifar.CIFAR, "cifar10", cifar.CIFAR["cifar10"]._replace(archive=archive)
        )
        monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / cache))
        return load_cifar("cifar10").images

    with server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with pytest.raises(InputError, match="wrong checksum"):
            load("other", "0" * 64)
        np.testing.assert_array_equal(load("cache"), IMAGES)
        server.shutdown()
    np.testing.assert_array_equal(load("cache"), IMAGES)
    with pytest.raises(InputError, match=r"could not download.*--data-dir"):
        load("empty")


def test_a_stall_ends_the_download_and_so_does_ctrl_c(tmp_path, monkeypatch, python):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(120)
        archive = Archive(f"http://127.0.0.1:{server.getsockname()[1]}/a.tar.gz", "0" * 64)
        process = python("-c", f"from {download.__name__} import *; download({archive})")
        with server.accept()[0] as connection:
            connection.recv(4096)
            connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 1000000\r\n\r\nthe start")
            process.send_signal(signal.SIGINT)
            assert "KeyboardInterrupt" in process.communicate(timeout=20)[0]
        monkeypatch.setattr(download, "STALL_SECONDS", 0.1)
        with pytest.raises(InputError, match=r"could not download.*Timeout"):
            download.download(archive)
    assert not list(tmp_path.glob("downloads/*"))
