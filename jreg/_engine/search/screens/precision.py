"""Screen in float32 for as long as its margin leaves little for float64 to confirm."""

from typing import NamedTuple

import numpy as np

from jreg._engine.runtime.hardware import Hardware
from jreg._engine.search.screens.products import Products, diagonal
from jreg.kernels._core import crossproducts

# Past this bound on G's inverse, float32's margin is a tenth of all that the terms explain.
_UNUSABLE = 0.1 / crossproducts.margin(1.0, 1.0, dtype=np.float32)
# Unless the caller asks for float32, it is tried only under these bounds, where it is likely to
# last. They are for a search without cross-validation and with it.
_PROMISING = (1000.0, 50.0)
# A branch that only the margin let through costs what float32 saves on about this many nodes. The
# first few such branches are forgiven.
_DOUBT_COST, _FREE_DOUBTS = 2, 2048
# Limits are clipped here, so that their products with pivots stay finite in float32.
_VAST = 1e30


class Narrowed(NamedTuple):
    state: tuple[np.ndarray, ...]
    limits: np.ndarray  # these include the margin
    margin: np.ndarray
    unit: np.ndarray  # each node's errors are in multiples of this


class Precision:
    def __init__(self, hardware: Hardware, inverse_bound: float, cross_validated: bool) -> None:
        if hardware.dtype is not None:
            self.single = hardware.dtype == np.float32
        else:
            lacks_double = hardware.double is not hardware.single
            self.single = lacks_double or inverse_bound < _PROMISING[cross_validated]
        self._credit = _FREE_DOUBTS

    def suits(self, inverse_bounds: np.ndarray) -> bool:
        return self.single and inverse_bounds.max() < _UNUSABLE

    def trusts(self, slack: np.ndarray, margin: np.ndarray) -> bool:
        """Count the branches that float64 might have ruled out, and give up if they are many."""
        near = slack.min(axis=1) <= 0
        doubts = np.count_nonzero((slack[near] <= 0) & (slack[near] > -2 * margin[near, None]))
        self._credit += len(slack) - _DOUBT_COST * int(doubts)
        self.single &= self._credit > 0
        return self.single


def narrow(
    products: Products, limits: np.ndarray, inverse_bounds: np.ndarray, least_rss: np.ndarray
) -> Narrowed:
    """Round to float32 only what the terms can change.

    y's own entries just add to every subset's error, so they move into the limits in float64.
    What is left scales with the part of y that the terms explain, which is usually far smaller,
    and at most y's sum of squares less each fold's ``least_rss``.
    """
    gram, held = products.gram, products.held
    explained = np.maximum(gram[..., -1, -1] - least_rss, 0) + 1e-12 * products.response + 1e-300
    sizes = None
    if held is not None:
        # A held-out error moves with the root of itself, and matters only while within a limit.
        traces = diagonal(held)[..., :-1].sum(axis=-1)
        most = np.clip(limits.max(axis=1), 0, _VAST) * (traces * explained).sum(axis=1)
        sizes = traces, 2 * np.sqrt(most)[:, None] / held.shape[1]
    margin = crossproducts.margin(
        inverse_bounds.max(axis=1, keepdims=True), explained, sizes, np.float32
    ).sum(axis=1)
    unit = np.maximum(explained.max(axis=1), margin)
    limits = limits - (products.state[-1][..., -1, -1].sum(axis=1) - margin)[:, None]
    state = []
    for matrix in products.state:
        border = matrix[..., -1, :-1] / np.sqrt(unit)[:, None, None]
        state.append(narrowed := matrix.astype(np.float32))
        narrowed[..., -1, :-1] = narrowed[..., :-1, -1] = border
        narrowed[..., -1, -1] = 0
    with np.errstate(over="ignore"):
        limits = np.clip(limits / unit[:, None], -_VAST, _VAST).astype(np.float32)
    return Narrowed(tuple(state), limits, margin / unit, unit)
