"""Lanes, which are independent runs on a leading axis, laid over devices and hosts."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

__all__ = ["Lanes"]


class Lanes:
    """Each device holds an equal block of lanes; spare lanes at the end fill the blocks."""

    def __init__(self, devices: Sequence[Any] | None = None, vectorize: bool | None = None) -> None:
        self.devices = list(devices or jax.devices())
        # A CPU is faster one lane after another, with that lane's weights in its cache.
        self.vectorize = self.devices[0].platform != "cpu" if vectorize is None else vectorize
        self.mesh = Mesh(np.array(self.devices), ("lanes",))
        self.sharding = NamedSharding(self.mesh, PartitionSpec("lanes"))
        self._take = jax.jit(
            lambda tree, lanes: jax.tree.map(lambda x: x[lanes], tree), out_shardings=self.sharding
        )

    def padded(self, count: int) -> int:
        """`count`, rounded up to whole blocks."""
        return math.ceil(count / len(self.devices)) * len(self.devices)

    def put(self, array: np.ndarray) -> Array:
        """A host array, which every host has, over the devices. Spare lanes hold zeros."""
        if spare := self.padded(len(array)) - len(array):
            array = np.pad(array, [(0, spare)] + [(0, 0)] * (array.ndim - 1))
        return jax.make_array_from_callback(array.shape, self.sharding, lambda index: array[index])

    def get(self, tree: Any) -> Any:
        """All lanes as numpy arrays, on every host."""
        if self.sharding.is_fully_addressable:
            return jax.device_get(tree)
        return multihost_utils.process_allgather(tree, tiled=True)

    def take(self, tree: Any, lanes: Sequence[int]) -> Any:
        """A copy that holds the given lanes, repeats allowed, and then spare ones."""
        return self._take(tree, np.resize(np.asarray(lanes, np.int32), self.padded(len(lanes))))

    def compile_with(self, function: Callable[[Any, Any], Any], common: Any) -> Callable[..., Any]:
        """Jit `function(common, lane)` over all lanes. Each device holds `common` once."""

        def on_device(common: Any, lanes: Any) -> Any:
            one = partial(function, common)
            return jax.vmap(one)(lanes) if self.vectorize else jax.lax.map(one, lanes)

        whole, spec = PartitionSpec(), self.sharding.spec
        spread = jax.shard_map(
            on_device, mesh=self.mesh, in_specs=(whole, spec), out_specs=spec, check_vma=False
        )
        held = jax.device_put(common, NamedSharding(self.mesh, whole))
        return partial(jax.jit(spread, out_shardings=self.sharding), held)

    def compile(self, function: Callable[..., Any], counted: bool = False) -> Callable[..., Any]:
        """Jit a function of one lane over all lanes, donating its first argument if `counted`.

        `counted` marks the last argument as a loop's length. Vectorised lanes share their longest.
        """

        def on_device(*args: Any) -> Any:
            if not self.vectorize:
                return jax.lax.map(lambda lane: function(*lane), args)
            if not counted:
                return jax.vmap(function)(*args)
            return jax.vmap(lambda *lane: function(*lane, args[-1].max()))(*args[:-1])

        spec = self.sharding.spec
        spread = jax.shard_map(
            on_device, mesh=self.mesh, in_specs=spec, out_specs=spec, check_vma=False
        )
        return jax.jit(spread, donate_argnums=0 if counted else (), out_shardings=self.sharding)
