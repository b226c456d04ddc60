"""Save and resume a search, and recognise it again. docs/devices.md gives the file's format."""

import hashlib
import io
import json
import os
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jreg.errors import CheckpointError

VERSION = 1
_MAGIC = b"jreg checkpoint "


class Fingerprint(NamedTuple):
    """Checkpoints store a fingerprint, so whatever goes into one is part of their format."""

    options: dict[str, str]  # a digest of each option, by the name that errors give it
    sketch: np.ndarray = np.zeros(0)  # a few numbers that depend on all of the data
    tolerance: float = 0.0  # how far rounding may move those numbers

    @classmethod
    def of(cls, options: dict[str, Any], *sketch_and_tolerance: Any) -> "Fingerprint":
        return cls({name: digest(value) for name, value in options.items()}, *sketch_and_tolerance)

    def difference(self, other: "Fingerprint") -> str:
        """Name what differs, or return an empty string."""
        names = self.options | other.options
        if changed := [name for name in names if self.options.get(name) != other.options.get(name)]:
            return ", ".join(changed)
        same = self.sketch.shape == other.sketch.shape and np.allclose(
            self.sketch, other.sketch, rtol=self.tolerance, atol=self.tolerance
        )
        return "" if same else "the data, weights or folds"


def digest(value: Any) -> str:
    """Hash bytes, or anything that JSON can hold once arrays are written as lists."""
    if not isinstance(value, bytes):
        value = json.dumps(value, default=lambda array: array.tolist()).encode()
    return hashlib.sha256(value).hexdigest()


class Saved(NamedTuple):
    stage: str  # the method at work, which says how to read ``regions``
    seconds: float  # the time spent in that stage
    settled: float  # the share of that stage that is done
    regions: np.ndarray  # a row for each piece of work that is left
    results: dict[str, np.ndarray]  # what the finished work has given, by the arrays' names


class Checkpoint:
    def __init__(self, path: Path, fingerprint: Fingerprint) -> None:
        self.path, self.fingerprint = path, fingerprint

    def load(self) -> Saved | None:
        """Return what was saved, or None if there is no file."""
        try:
            with self.path.open("rb") as file:
                first = file.readline(64)
                if not first.startswith(_MAGIC):
                    raise self._refused("is not a jreg checkpoint, or is damaged")
                checksum, payload = file.readline(128).strip(), file.read()
        except FileNotFoundError:
            return None
        except OSError as error:
            raise self._refused(f"cannot be read ({error.strerror})") from error
        if hashlib.sha256(first + payload).hexdigest().encode() != checksum:
            raise self._refused("is damaged")
        if (version := first.removeprefix(_MAGIC).strip().decode()) != str(VERSION):
            raise self._refused(f"has format {version}, which needs a later release of jreg")
        with np.load(io.BytesIO(payload), allow_pickle=False) as archive:
            arrays = dict(archive)
        header = json.loads(arrays.pop("header").tobytes())
        stored = Fingerprint(header["options"], arrays.pop("sketch"), header["tolerance"])
        if difference := stored.difference(self.fingerprint):
            raise self._refused(f"is from a search that differs in {difference}")
        regions = arrays.pop("parts")
        return Saved(header["stage"], header["seconds"], header["settled"], regions, arrays)

    def save(self, saved: Saved) -> None:
        """Replace the file in one step, so that a kill leaves either the old one or the new."""
        options, sketch, tolerance = self.fingerprint
        header = {"options": options, "tolerance": tolerance}
        header |= {"stage": saved.stage, "seconds": saved.seconds, "settled": saved.settled}
        arrays: dict[str, Any] = {"sketch": sketch, "parts": saved.regions, **saved.results}
        archive, text = io.BytesIO(), json.dumps(header).encode()
        np.savez_compressed(archive, header=np.frombuffer(text, dtype=np.uint8), **arrays)
        first, payload = _MAGIC + b"%d\n" % VERSION, archive.getvalue()
        checksum = hashlib.sha256(first + payload).hexdigest().encode()
        try:
            with tempfile.TemporaryDirectory(prefix=".jreg-", dir=self.path.parent) as folder:
                with Path(folder, "new").open("wb") as file:
                    file.write(first + checksum + b"\n" + payload)
                    file.flush()
                    os.fsync(file.fileno())
                os.replace(file.name, self.path)
        except OSError as error:
            raise CheckpointError(
                f"The checkpoint {str(self.path)!r} cannot be written ({error.strerror}). "
                "Name a file in a folder that exists and has room."
            ) from error

    def _refused(self, reason: str) -> CheckpointError:
        return CheckpointError(
            f"The checkpoint {str(self.path)!r} {reason}. It was left as it is; to start afresh, "
            "delete it or name another file."
        )
