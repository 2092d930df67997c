"""The code that the README and the examples show runs, and learns."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def test_the_readmes_example():
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)
    exec(code, scope := {})
    assert scope["probs"].shape == (6,)
    assert scope["trace"].accuracy(start=300).min() > 0.35  # chance is 1/6


@pytest.mark.parametrize("name", ["own_scan", "live_source"])
def test_examples(name, capsys):
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
    assert min(map(float, re.findall(r": (\S+)", capsys.readouterr().out))) > 0.35
