"""Make a case from one line: a call, the shape of its data, and peers that give its numbers."""

import functools
import pkgutil
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

from benchmarks import r
from benchmarks.case import Case, topped_up
from benchmarks.workloads import synthetic

SEEDS = (201, 202, 203)
# Every case has a process of its own, and most need none of the libraries that are slow to import.
lazy = functools.cache(pkgutil.resolve_name)


@dataclass(frozen=True)
class Shape:
    """``p`` terms. With ``levels`` the first is a factor, and with ``ill`` two are nearly equal."""

    n: int
    p: int
    levels: int = 0
    folds: int = 10
    ill: bool = False

    def __str__(self):
        factor = f", a factor of {self.levels:,} levels" * bool(self.levels)
        folds = f", {self.folds} folds" * (self.folds != 10)
        return f"{self.n:,} × {self.p:,}{factor}{folds}" + ", VIFs of 1e8" * self.ill

    def draw(self, seed):
        """The frame with its formula written out, and ready arrays: ``A`` is ``X`` after a 1."""
        frame = synthetic("collinear", self.p, seed, self.n)
        if self.ill:
            frame["x3"] = frame.x2 + frame.x3 / 6e3
        if self.levels:
            frame["x1"] = [f"g{row % self.levels:04}" for row in range(self.n)]
        terms = frame.columns[:-1]
        columns = [pd.get_dummies(frame.x1).iloc[:, 1:] if self.levels else frame.x1]
        X = np.column_stack([*columns, frame[terms[1:]]])
        return SimpleNamespace(
            frame=frame,
            formula=f"y ~ {' + '.join(terms)}",
            X=X,
            A=np.column_stack([np.ones(self.n), X]),
            y=frame.y.to_numpy(),
            term_of=np.maximum(np.arange(self.p - X.shape[1], self.p), 0),
            fold=np.random.default_rng(seed).permutation(self.n) % self.folds,
        )


@dataclass(frozen=True)
class R:
    """A peer in R: `benchmarks.r.run`'s arguments."""

    call: str
    answer: str = "result"
    package: str = "stats"
    setup: str = ""


def versus(name, shapes, call, peers, ready=lambda data: {}, rtol=1e-7):
    """Yield a case for each shape. ``ready`` adds to the data what is made before the clock starts.

    ``call`` and each peer give the same numbers, a matrix's column by column as R does.
    """

    def draw(shape, seed):
        data = shape.draw(seed)
        return SimpleNamespace(**vars(data), **ready(data))

    for shape in shapes:
        compare = functools.partial(_compare, peers, max(rtol, 1e-5 * shape.ill))
        yield Case(f"{name}, {shape}", functools.partial(draw, shape), call, compare, seeds=SEEDS)


def _compare(peers, rtol, data, ours):
    ours, times = _numbers(ours), {}
    for name, peer in peers.items():
        if not isinstance(peer, R):
            theirs = peer(data)
            times[name] = min(topped_up([], peer, [data]))
        elif r.has(peer.package):
            setup = f"library({peer.package}); {peer.setup}"
            times[name], theirs = r.run(data.frame, peer.call, peer.answer, setup)
        else:
            continue
        floor = 1e-3 * rtol * np.median(np.abs(ours))
        assert_allclose(ours, _numbers(theirs), rtol, floor, equal_nan=False, err_msg=name)
    return times


def _numbers(values):
    return np.asarray(values, dtype=float).ravel(order="F")
