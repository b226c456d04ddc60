"""Where and for how long a call runs, and what it shows and saves."""

import math
from dataclasses import dataclass, replace

from jreg._engine.runtime.checkpoint import Checkpoint, Saved
from jreg._engine.runtime.hardware import Hardware
from jreg._engine.runtime.hosts import Hosts
from jreg._engine.runtime.scheduler import seconds_left
from jreg._engine.runtime.tuning import Tuning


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
