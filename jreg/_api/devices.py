"""Read the ``devices`` and ``dtype`` arguments."""

from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

from jreg._engine.runtime.hardware import Hardware
from jreg.errors import InputError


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
