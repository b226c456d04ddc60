"""The file from which a search resumes. docs/devices.md gives its format."""

import hashlib
import io
import json
import os
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jreg._engine.runtime.fingerprint import Identity
from jreg.errors import CheckpointError

VERSION = 1
_MAGIC = b"jreg checkpoint "


class Progress(NamedTuple):
    stage: str  # the method at work, which says how to read ``parts``
    seconds: float  # spent in that stage
    settled: float  # the share of it that is done
    parts: np.ndarray  # a row for each piece of work left
    models: np.ndarray  # the best so far, each as the packed bits of its terms


class Checkpoint:
    def __init__(self, path: Path, identity: Identity) -> None:
        self.path, self.identity = path, identity

    def load(self) -> Progress | None:
        """What was saved, or None if there is no file."""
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
        with np.load(io.BytesIO(payload), allow_pickle=False) as arrays:
            header = json.loads(arrays["header"].tobytes())
            stored = Identity(header["options"], arrays["sketch"], header["tolerance"])
            if difference := stored.difference(self.identity):
                raise self._refused(f"is from a search that differs in {difference}")
            return Progress(
                header["stage"],
                header["seconds"],
                header["settled"],
                arrays["parts"],
                arrays["models"],
            )

    def save(self, progress: Progress) -> None:
        """A kill at any moment leaves either the old file or the new one."""
        header = {
            "options": self.identity.options,
            "tolerance": self.identity.tolerance,
            "stage": progress.stage,
            "seconds": progress.seconds,
            "settled": progress.settled,
        }
        archive = io.BytesIO()
        np.savez_compressed(
            archive,
            header=np.frombuffer(json.dumps(header).encode(), dtype=np.uint8),
            sketch=self.identity.sketch,
            parts=progress.parts,
            models=progress.models,
        )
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
