"""Runs that span devices and hosts, or are killed, give the cells of a plain run."""

import signal
import socket

import pytest

# Dies inside a save, when the arrays are written and the checkpoint is about to be committed.
KILLED = """
import os, signal, sys
from orbax.checkpoint._src.path import atomicity
from experiments import table3

saves = []
for kind in (atomicity.AtomicRenameTemporaryPath, atomicity.CommitFileTemporaryPath):
    def finalize(self, *args, original=kind.finalize, **kwargs):
        if self.get_final().name.isdigit():
            saves.append(self)
            if len(saves) == int(sys.argv[1]):
                os.kill(os.getpid(), signal.SIGKILL)
        return original(self, *args, **kwargs)
    kind.finalize = finalize
table3.main(sys.argv[2:])
"""

ALL_GPUS = """
import jax
from experiments import table3

table3.main()
assert jax.config.values["jax_cuda_visible_devices"] == "all"
"""


def finish(process):
    output = process.communicate(timeout=240)[0]
    assert process.returncode == 0, output


def test_seeds_spread_over_devices_that_do_not_divide_them(python, table, flags, stored, tmp_path):
    finish(python("-m", "experiments.table3", *flags, "--out", tmp_path, JAX_NUM_CPU_DEVICES="4"))
    assert '"devices": 4' in (tmp_path / "results.json").read_text()
    assert stored(tmp_path) == stored(table())


def test_two_hosts(python, table, flags, stored, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    command = ["-c", ALL_GPUS, *flags, "--out", tmp_path, "--checkpoint-seconds", 0]
    command += ["--methods", "fesl-s", "--coordinator", address, "--hosts", 2]
    env = {"JAX_NUM_CPU_DEVICES": "2", "no_proxy": "127.0.0.1"}
    env["JAX_COORDINATOR_BIND_ADDRESS"] = address
    # What SLURM sets, under which JAX would by itself keep one GPU for this process.
    env |= {"SLURM_JOB_ID": "1", "SLURM_STEP_NODELIST": "localhost", "SLURM_NTASKS": "2"}
    env |= {"SLURM_PROCID": "0", "SLURM_LOCALID": "0"}
    hosts = [python(*command, "--host-index", index, **env) for index in range(2)]
    try:
        for host in hosts:
            finish(host)
    finally:
        for host in hosts:
            host.kill()
    assert '"hosts": 2' in (tmp_path / "results.json").read_text()
    assert stored(tmp_path) == stored(table("--methods", "fesl-s"))


@pytest.mark.parametrize(("save", "rounds_left"), [(2, 950), (6, 350)], ids=["trunk", "branch"])
def test_a_kill_during_a_save(
    python, table, flags, stored, tmp_path, monkeypatch, save, rounds_left
):
    from felis_jax import Driver

    more = ["--rounds", 600, "--methods", "fesl-s", "--seeds", 1, "--datasets", "shapes-gn"]
    command = [*flags, *more, "--out", tmp_path / "killed", "--checkpoint-seconds", 0]
    process = python("-c", KILLED, save, *command, JAX_NUM_CPU_DEVICES="1")
    output = process.communicate(timeout=240)[0]
    assert process.returncode == -signal.SIGKILL, output
    # Where release 0.1.0 keeps, and looks for, this trunk's checkpoint.
    assert (tmp_path / "killed/checkpoints/shapes_fesl-c_79f8e6d99f3c").exists()
    whole, advance, ran = stored(table(*more)), Driver.advance, []

    def counting(*args):
        for state, trace in advance(*args):
            ran.append(trace.loss.size)
            yield state, trace

    monkeypatch.setattr(Driver, "advance", counting)
    assert stored(table(*more, out="killed")) == whole
    assert sum(ran) == rounds_left
    assert not list(tmp_path.glob("killed/checkpoints/*"))
