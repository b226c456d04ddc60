"""Sum a sample up in a few numbers, by which a checkpoint or another host recognises the data."""

import numpy as np

from jreg._engine.linear.sample import Sample


def sketch(sample: Sample) -> tuple[np.ndarray, float]:
    """Return numbers that depend on every cross-product of every fold, and their tolerance.

    Checkpoints store these numbers, so they must not change.
    """
    triangle = sample.triangle

    def probe(length: int) -> np.ndarray:
        return np.cos(np.arange(length)) / np.sqrt(length)

    def products(rows: np.ndarray) -> np.ndarray:
        return rows @ probe(rows.shape[1]) @ rows

    folds = [*sample.parts, *(rows for pair in sample.pairs for rows in pair)]
    pieces = [
        np.array([sample.n, sample.weight]),
        np.log(triangle.scale),
        triangle.mean / triangle.scale,
        products(triangle.rows),
        *(products(sample.centred(rows) / triangle.scale) for rows in folds),
    ]
    if sample.rows is not None:
        pieces.append(probe(len(sample.rows)) @ sample.loose_rows[0])
    return np.concatenate(pieces), 1e-12 + 100 * triangle.noise.max()
