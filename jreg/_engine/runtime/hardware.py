"""Where a call runs and for how long: its devices and hosts, its deadline and its checkpoint."""

import copy
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import jax
import numpy as np

from jreg._engine.runtime.checkpoint import Checkpoint, Saved
from jreg._engine.runtime.hosts import Hosts
from jreg._engine.runtime.runner import NUMPY, PROGRAMS, Programs, Runner
from jreg._engine.runtime.scheduler import seconds_left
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


@dataclass(frozen=True)
class Run:
    hardware: Hardware
    progress: bool | None
    deadline: float = math.inf
    checkpoint: Checkpoint | None = None
    resumed: Saved | None = None  # what the checkpoint held when the call began

    @property
    def hosts(self) -> Hosts:
        return self.hardware.hosts

    @property
    def tuning(self) -> Tuning:
        return self.hardware.tuning

    def seconds_with_grace(self) -> float:
        """Return the time that is left, counting what a call may run over its limit by."""
        return seconds_left(self.deadline) + self.tuning.grace_seconds

    def saving(self, checkpoint: Checkpoint) -> "Run":
        """Go on from what the checkpoint holds. Only the first host reads and writes it."""
        saved = self.hosts.from_first(checkpoint.load)
        return replace(self, checkpoint=checkpoint, resumed=saved and Saved(*saved))
