"""The machine that a figure was measured on."""

import os
import platform
import time
from importlib.metadata import version

import jax
import numpy as np
import psutil

import felis_jax

__all__ = ["cores", "describe_machine", "matmul_rate"]


def cores() -> int:
    """The processor cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def describe_machine() -> dict[str, dict[str, str | int]]:
    """Hardware and library versions."""
    hardware: dict[str, str | int] = {
        "device": jax.devices()[0].device_kind,
        "devices": jax.device_count(),
        "hosts": jax.process_count(),
        "architecture": platform.machine(),
        "cores": cores(),
        "memory_gb": round(psutil.virtual_memory().total / 2**30),
    }
    versions: dict[str, str | int] = {
        "python": platform.python_version(),
        "felis-jax": felis_jax.__version__,
        **{name: version(name) for name in ("jax", "flax", "optax", "numpy")},
    }
    return {"hardware": hardware, "versions": versions}


def matmul_rate(size: int = 1024) -> float:
    """Floating-point operations a second in a large matrix product on the default device."""
    matrix, product = jax.device_put(np.ones((size, size), np.float32)), jax.jit(lambda a: a @ a)
    times = []
    for _ in range(8):
        start = time.perf_counter()
        product(matrix).block_until_ready()
        times.append(time.perf_counter() - start)
    return 2 * size**3 / min(times)
