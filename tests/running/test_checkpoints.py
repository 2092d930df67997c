import numpy as np

from felis_jax.running.checkpoints import Checkpoints


def test_a_folder_with_brackets_round_trips_quietly(tmp_path, caplog):
    Checkpoints(tmp_path / "Site [2]").save({"x": np.arange(3)}, {"note": 1})
    again = Checkpoints(tmp_path / "Site [2]")
    assert again.notes() == {"note": 1} and again.arrays()["x"].tolist() == [0, 1, 2]
    assert "OCDBT" not in caplog.text
