import json

import pytest

from experiments import table3


@pytest.fixture
def flags():
    """A tiny run of the methods that compile quickly."""
    return "--preset demo --rounds 40 --overlap 10 --width 2 --methods odl fesl-s --seeds 3".split()


@pytest.fixture
def table(tmp_path, flags):
    """Run table3 in this process, and return its output folder."""

    def run(*more, out="out"):
        table3.main([*flags, "--out", str(tmp_path / out), *map(str, more)])
        return tmp_path / out

    return run


@pytest.fixture
def stored():
    """What a folder's cell files say, apart from the machine."""

    def read(out):
        runs = {path.name: json.loads(path.read_text()) for path in out.glob("cells/*/*.json")}
        assert runs
        return {name: run | {"hardware": None} for name, run in runs.items()}

    return read
