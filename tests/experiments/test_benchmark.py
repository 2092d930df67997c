import json

import pytest

import felis_jax as fj
from experiments import benchmark
from experiments.speed.timing import random_rounds


def test_the_peer_computes_the_same_update_and_the_check_notices_another():
    pytest.importorskip("torch")
    from experiments.speed import peers

    learner, (images, _) = fj.ern_lrm(10, width=4), random_rounds(1, 2)
    error, start = peers.update_error(learner, images[0, 0], 3), peers.starting_state(learner)
    assert error(peers.TorchRound(start, "cpu", channels_last=True, compiled=False)) < 0.01
    wrong = peers.TorchRound(start, "cpu", channels_last=False, compiled=False)
    wrong.params["decoder/kernel"].register_hook(lambda grad: 1.2 * grad)
    assert error(wrong) > 0.1


def test_the_interfaces_are_timed(tmp_path, monkeypatch, three_blocks):
    monkeypatch.setattr(benchmark, "turn_rounds", lambda width: 1)
    benchmark.main(
        ["--parts", "interfaces", "--widths", "2", "--turns", "1", "--out", str(tmp_path)]
    )
    rows = json.loads((tmp_path / "interfaces.json").read_text())["rows"]
    assert len(rows) == 6 and all(row["µs a round"] > 0 for row in rows)
