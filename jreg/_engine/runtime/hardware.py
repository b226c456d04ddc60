"""The devices that a call may use, and which of them runs a kernel of each precision."""

import copy
import functools
from collections.abc import Sequence

import jax
import numpy as np

from jreg._engine.runtime import runner
from jreg._engine.runtime.hosts import Hosts
from jreg._engine.runtime.runner import NUMPY, Runner


class Hardware:
    """Devices are looked up only when a job is large enough, since starting a GPU takes seconds."""

    def __init__(self, devices: Sequence[jax.Device] = (), dtype: np.dtype | None = None) -> None:
        """Without ``devices``, JAX's default. Without ``dtype``, whichever suits each kernel."""
        self.dtype = dtype
        self.hosts = Hosts(len({device.process_index for device in devices}) > 1)
        self._given = [device for device in devices if device.process_index == jax.process_index()]
        # Local to the caller's thread, so it is read now.
        self._default = jax.config.jax_default_device  # type: ignore[attr-defined]

    @functools.cached_property
    def single(self) -> Runner:
        """For float32 kernels."""
        if self._given or isinstance(self._default, jax.Device):
            return Runner(self._given or [self._default])
        return Runner(jax.local_devices(backend=self._default)[:1])

    @functools.cached_property
    def double(self) -> Runner:
        """For float64 kernels."""
        return self.single if has_float64(self.single.devices[0]) else self.host

    @functools.cached_property
    def host(self) -> Runner:
        """For kernels too short to repay a transfer."""
        if self._given and not runner.is_accelerator(self._given[0]):
            return self.single
        # JAX_PLATFORMS=cuda leaves JAX without a CPU.
        if "cpu" not in (jax.config.jax_platforms or "cpu"):  # type: ignore[attr-defined]
            return NUMPY
        return Runner(jax.local_devices(backend="cpu")[:1])

    def alone(self) -> "Hardware":
        """This host's part, for work that the others do not share."""
        alone = copy.copy(self)
        alone.hosts = Hosts(False)
        return alone

    def describe(self) -> str:
        """Where the kernels ran. Every host calls this."""
        runner = vars(self).get("single")
        used = [device.platform for device in runner.devices] if runner and runner.used else []
        everywhere = [platform for own in self.hosts.gather(used) for platform in own] or ["cpu"]
        return f"{len(everywhere)} × " * (len(everywhere) > 1) + everywhere[0]


def has_float64(device: jax.Device) -> bool:
    return device.platform != "tpu"
