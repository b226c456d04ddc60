"""Tell whether two runs are of the same problem, although their machines round differently."""

import hashlib
import json
from typing import Any, NamedTuple

import numpy as np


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
