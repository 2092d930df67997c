"""What can be checked without the GPU's compiler. `.ci/run` runs the command with it."""

import jax
import pytest

from experiments import accelerators
from experiments.speed import absent

HLO = """
%inside (a: f32[4]) -> f32[4] {
  ROOT %c = f32[4]{0} copy(%a)
}

%body (t: (f32[4])) -> (f32[4]) {
  %x = f32[4]{0} get-tuple-element(%t), index=0
  %f = f32[4]{0} fusion(%x), kind=kLoop, calls=%inside
  %g = (f32[4]{0}, s8[8]{0}) custom-call(%f), custom_call_target="gemm"
}

ENTRY %main (p: f32[4]) -> f32[4] {
  %c = f32[4]{0} copy(%p)
  %w = (f32[4]{0}) while(%c), condition=%test, body=%body
}
"""


def test_kernels_are_counted_once_and_only_outside_other_kernels():
    assert absent.count_kernels(HLO, per_round=True) == 2
    assert absent.count_kernels(HLO, per_round=False) == 3


def test_a_lane_past_its_allowance_fails_the_command(tmp_path, monkeypatch):
    monkeypatch.setattr(accelerators, "absent_h100", lambda: jax.devices()[0])
    flags = ["--methods", "odl", "--seeds", "2", "--out", str(tmp_path)]
    accelerators.main(flags)
    row = (tmp_path / "accelerators.md").read_text().splitlines()[-1].split("|")
    weights = 4 * (3072 * 100 + 7 * 100 * 100) / 1e6
    assert row[1].strip() == "ODL" and 2 * weights < float(row[-3]) < float(row[-2])
    monkeypatch.setattr(accelerators, "lane_bytes", lambda learner: 1e6)
    with pytest.raises(SystemExit, match="more memory than the trainer allows: odl"):
        accelerators.main(flags)
