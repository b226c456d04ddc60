"""Read the numbers, lists, choices, devices and results that many verbs and plots take."""

from collections.abc import Collection, Iterable
from numbers import Integral, Real
from typing import Any

import jax
import numpy as np

from jreg._design.tables.conversion import unmasked
from jreg._design.wording import suggestion
from jreg._engine.runtime.hardware import Hardware
from jreg.errors import InputError


def whole_number(argument: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or value < least:
        raise InputError(f"{argument} must be a whole number, {least} or more; found {value!r}.")
    return int(value)


def require_choice(argument: str, given: Any, *choices: Any) -> None:
    if isinstance(given, bool) or given not in choices:
        others = ", ".join(map(repr, choices[:-1]))
        raise InputError(f"{argument} must be {others} or {choices[-1]!r}; found {given!r}.")


def read_level(argument: str, level: Any) -> float:
    if not (isinstance(level, Real) and 0 < float(level) < 1):
        raise InputError(f"{argument} must lie between 0 and 1; found {level!r}.")
    return float(level)


def read_numbers(argument: str, given: Any) -> np.ndarray:
    values = np.atleast_1d(np.array(unmasked(given)))
    is_list = values.dtype.kind in "fiu" and values.ndim == 1 and len(values)
    if not (is_list and np.isfinite(values).all()):
        raise InputError(f"{argument} must be a finite number or a list of them; found {given!r}.")
    return values.astype(np.float64)


def several(given: Any) -> list[Any]:
    if given is None:
        return []
    return [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)


def require_result(function: str, given: Any, *kinds: type) -> None:
    if not isinstance(given, kinds):
        names = " or ".join(f"jreg.{kind.__name__}" for kind in kinds)
        raise InputError(f"{function} takes a {names}; found {type(given).__name__}.")


def one_of(argument: str, given: Any, choices: Collection[str]) -> str:
    if not isinstance(given, str) or given not in choices:
        raise InputError(f"{argument} cannot be {given!r}. {suggestion(str(given), choices)}")
    return given


def read_hardware(devices: Any, dtype: Any) -> Hardware:
    if isinstance(devices, Hardware):  # from a test or a benchmark, with its own tuning
        return devices
    return Hardware(() if devices is None else _read_devices(devices), _read_dtype(dtype))


def _read_dtype(dtype: Any) -> np.dtype | None:
    if dtype is None:
        return None
    for known in map(np.dtype, ("float32", "float64")):
        if known == dtype:
            return known
    raise InputError(f"dtype must be 'float32', 'float64' or None; found {dtype!r}.")


def _read_devices(given: Any) -> list[jax.Device]:
    if isinstance(given, str):
        try:
            return jax.devices(None if given == "all" else given)
        except RuntimeError as error:
            raise InputError(
                f"devices is {given!r}, but JAX has only {jax.default_backend()!r} to offer "
                f"({error}). For an accelerator, install jreg's cuda12, cuda13 or tpu extra."
            ) from error
    devices = list(given) if isinstance(given, Iterable) else [given]
    if not devices or not all(isinstance(device, jax.Device) for device in devices):
        raise InputError(
            "devices must be 'all', 'cpu', 'gpu', 'tpu', a JAX device or a list of them, such as "
            f"jax.devices()[:2]; found {given!r}."
        )
    if len({device.platform for device in devices}) > 1:
        raise InputError(f"devices must all be of one kind; found {devices}.")
    processes = sorted({device.process_index for device in devices})
    if processes not in ([jax.process_index()], list(range(jax.process_count()))):
        raise InputError(
            f"devices has some from processes {processes}. Use this process's alone, as in "
            "jax.local_devices(), or some from every process, as in jax.devices()."
        )
    return list(dict.fromkeys(devices))
