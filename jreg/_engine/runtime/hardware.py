"""The devices that a call may use, and which of them runs a kernel of each precision."""

import copy
import functools
from collections.abc import Sequence

import jax
import numpy as np

from jreg._engine.runtime.hosts import Hosts
from jreg._engine.runtime.runner import NUMPY, PROGRAMS, Programs, Runner
from jreg._engine.runtime.tuning import Tuning


class Hardware:
    """Devices are looked up only when a job is large enough, since starting a GPU takes seconds."""

    def __init__(
        self,
        devices: Sequence[jax.Device] = (),
        dtype: np.dtype | None = None,
        tuning: Tuning = Tuning(),  # noqa: B008
        programs: Programs = PROGRAMS,
    ) -> None:
        """The defaults are JAX's default device, and whichever dtype suits each kernel."""
        self.dtype, self.tuning, self.programs = dtype, tuning, programs
        several = len({device.process_index for device in devices}) > 1
        self.hosts = Hosts(jax.process_index(), jax.process_count()) if several else Hosts()
        self._given = [device for device in devices if device.process_index == jax.process_index()]
        # The default device is local to the caller's thread, so it must be read now.
        self._default = jax.config.jax_default_device  # type: ignore[attr-defined]

    @functools.cached_property
    def single(self) -> Runner:
        """The runner of float32 kernels."""
        if self._given or isinstance(self._default, jax.Device):
            return Runner(self._given or [self._default], self.tuning, self.programs)
        return Runner(jax.local_devices(backend=self._default)[:1], self.tuning, self.programs)

    @functools.cached_property
    def double(self) -> Runner:
        """The runner of float64 kernels, which is the host's if the devices lack that type."""
        lacking = self.tuning.without_float64 or self.single.devices[0].platform == "tpu"
        return self.host if lacking else self.single

    @functools.cached_property
    def host(self) -> Runner:
        """The runner of kernels that are too short to repay a transfer to an accelerator."""
        if self._given and not self.single.wide:
            return self.single
        # JAX_PLATFORMS=cuda leaves JAX without a CPU.
        if "cpu" not in (jax.config.jax_platforms or "cpu"):  # type: ignore[attr-defined]
            return NUMPY
        return Runner(jax.local_devices(backend="cpu")[:1], programs=self.programs)

    def alone(self) -> "Hardware":
        """Return this host's hardware, for work that the other hosts do not share."""
        alone = copy.copy(self)
        alone.hosts = Hosts()
        return alone

    def describe(self) -> str:
        """Say where the kernels ran. Every host must call this."""
        runner = vars(self).get("single")
        used = [device.platform for device in runner.devices] if runner and runner.used else []
        everywhere = [platform for own in self.hosts.gather(used) for platform in own] or ["cpu"]
        return f"{len(everywhere)} × " * (len(everywhere) > 1) + everywhere[0]
