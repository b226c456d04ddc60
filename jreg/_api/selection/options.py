"""The options that the searching verbs share, read and checked once."""

import math
import os
import time
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

from jreg._api.arguments import read_hardware, whole_number
from jreg._api.statistics import read_criterion
from jreg._engine.runtime.hardware import Run
from jreg.errors import InputError, TooLargeError
from jreg.kernels._core.criteria import Criterion


@dataclass(frozen=True)
class Options:
    """`subsets` describes each of these. A verb that lacks an option gets its default here."""

    criterion: Criterion
    run: Run
    top: int | None = 1
    per_size: bool = False
    include: Any = ()
    exclude: Any = ()
    min_size: Any = 0
    max_size: Any = None
    hierarchy: bool = True
    lower_powers: bool = True
    exclusive: Any = ()
    max_vif: Any = None
    candidates: Any = None
    folds: Any = None
    seed: Any = 0
    weights: Any = None
    intercept: bool = True
    method: str | None = None
    time_limit: Any = None
    checkpoint: Any = None

    @classmethod
    def read(cls, arguments: Mapping[str, Any], *other_criteria: str) -> "Options":
        """Pick the options out of a verb's ``locals()``, and start the clock of its time limit."""
        given = {name: arguments[name] for name in cls.__dataclass_fields__ if name in arguments}
        given["criterion"] = read_criterion(given["criterion"], *other_criteria)
        if given.get("top") is not None:
            whole_number("top", given["top"], 1)
        seconds = given.get("time_limit")
        if seconds is not None and not (isinstance(seconds, Real) and float(seconds) > 0):
            raise InputError(f"time_limit must be a positive number of seconds; found {seconds!r}.")
        if not isinstance(path := given.get("checkpoint"), str | os.PathLike | None):
            raise InputError(f"checkpoint must be a file's path; found {path!r}.")
        deadline = time.monotonic() + (math.inf if seconds is None else float(seconds))
        hardware = read_hardware(arguments.get("devices"), arguments.get("dtype"))
        return cls(run=Run(hardware, arguments.get("progress"), deadline), **given)

    def interrupt(self) -> None:
        """Stop reading the data if the time limit has passed."""
        # A host that stopped alone would leave the others waiting for it.
        if self.time_limit and self.run.hosts.count == 1 and self.run.seconds_with_grace() < 0:
            raise TooLargeError(
                "time_limit passed before the data had been read. Raise it, or use fewer rows or "
                "columns."
            )
