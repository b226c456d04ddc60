"""Tell whether two runs are of one problem, though their machines round differently."""

import hashlib
import json
from typing import Any, NamedTuple

import numpy as np

from jreg._engine.linear.sample import Sample

_ROUNDING = 1e-12


class Identity(NamedTuple):
    """Checkpoints store this, so what goes into it is part of their format."""

    options: dict[str, str]  # a digest of each
    sketch: np.ndarray
    tolerance: float

    @classmethod
    def of(cls, options: dict[str, Any], sample: Sample | None = None) -> "Identity":
        digests = {name: digest(value) for name, value in options.items()}
        if sample is None:
            return cls(digests, np.zeros(0), 0.0)
        return cls(digests, _sketch(sample), _ROUNDING + 100 * sample.triangle.noise.max())

    def difference(self, other: "Identity") -> str:
        """What differs, or nothing."""
        names = [name for name in self.options if self.options[name] != other.options.get(name)]
        if names:
            return ", ".join(names)
        same = self.sketch.shape == other.sketch.shape and np.allclose(
            self.sketch, other.sketch, rtol=self.tolerance, atol=self.tolerance
        )
        return "" if same else "the data, weights or folds"


def digest(value: Any) -> str:
    """Of bytes, or of anything that JSON can hold, with arrays as lists."""
    if not isinstance(value, bytes):
        value = json.dumps(value, default=lambda array: array.tolist()).encode()
    return hashlib.sha256(value).hexdigest()


def _sketch(sample: Sample) -> np.ndarray:
    """A few numbers that depend on every cross-product, of the whole and of each fold."""
    triangle = sample.triangle

    def probe(length: int) -> np.ndarray:
        return np.cos(np.arange(length)) / np.sqrt(length)

    def products(rows: np.ndarray) -> np.ndarray:
        return rows @ probe(rows.shape[1]) @ rows

    def standardized(rows: np.ndarray) -> np.ndarray:
        if sample.intercept:
            rows = rows[:, 1:] - rows[:, :1] * triangle.centre
        return rows / triangle.scale

    folds = [*sample.parts, *(rows for pair in sample.pairs for rows in pair)]
    pieces = [
        np.array([sample.n, sample.weight]),
        np.log(triangle.scale),
        (triangle.shift + triangle.centre) / triangle.scale,
        products(triangle.rows),
        *(products(standardized(rows)) for rows in folds),
    ]
    if sample.rows is not None:
        pieces.append(probe(len(sample.rows)) @ standardized(sample.rows))
    return np.concatenate(pieces)
