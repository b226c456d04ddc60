"""Brute force in extended precision. It shares no code with jreg."""

import itertools
import math

import numpy as np
import pandas as pd

WIDE = np.longdouble


def term_columns(frame, term):
    """All the indicator columns of a term, which span what any coding of it adds."""
    columns = np.ones((len(frame), 1), dtype=WIDE)
    for name in term.split(":"):
        values = frame[name]
        part = values.to_numpy()[:, None] if values.dtype.kind == "f" else pd.get_dummies(values)
        columns = (np.asarray(part, WIDE)[:, :, None] * columns[:, None]).reshape(len(frame), -1)
    return columns


def orthogonalize(X, fitted):
    """Gram-Schmidt, twice over, on the ``fitted`` rows. Aliased columns are passed over."""
    basis, kept = np.zeros((len(X), 0), dtype=WIDE), []
    for j, column in enumerate(X.T):
        length = np.linalg.norm(column[fitted])
        for _ in range(2):
            column = column - basis @ (basis[fitted].T @ column[fitted])
        if np.linalg.norm(column[fitted]) > 1e-7 * length:
            basis = np.column_stack([basis, column / np.linalg.norm(column[fitted])])
            kept.append(j)
    return basis, kept


def residual(X, y, fitted=slice(None)):
    basis, _ = orthogonalize(X, fitted)
    return y - basis @ (basis[fitted].T @ y[fitted])


class Oracle:
    def __init__(self, frame, terms, weights=None, intercept=True, folds=None):
        self.terms, self.intercept, self.folds, self.n = terms, intercept, folds, len(frame)
        self.weights = np.ones(self.n) if weights is None else np.asarray(weights)
        root = np.sqrt(self.weights.astype(WIDE))
        self.one = root[:, None][:, : int(intercept)]
        self.y = frame["y"].to_numpy(WIDE) * root
        self.columns = {}
        for term in terms:
            columns = term_columns(frame, term)
            baseline = intercept and ":" not in term and columns.shape[1] > 1
            self.columns[term] = columns[:, int(baseline) :] * root[:, None]
        self.total = self.rss(())
        spare = self.n - self.rank(terms)
        self.full_variance = self.rss(terms) / spare if spare > 0 else np.nan

    def matrix(self, terms):
        return np.column_stack([self.one, *(self.columns[term] for term in terms)])

    def rank(self, terms):
        return len(orthogonalize(self.matrix(terms), slice(None))[1])

    def rss(self, terms):
        return float((residual(self.matrix(terms), self.y) ** 2).sum())

    def cv(self, terms):
        X, masks = self.matrix(terms), [self.folds == label for label in np.unique(self.folds)]
        return float(sum((residual(X, self.y, ~held)[held] ** 2).sum() for held in masks) / self.n)

    def max_vif(self, terms):
        """The largest GVIF^(1/df): how much more volume a term has alone than beside the others."""
        vifs = [1.0]
        for term in terms:
            alone, beside = (
                self._log_volume(others, term) for others in ((), [t for t in terms if t != term])
            )
            vifs.append(math.exp(2 * (alone - beside) / self.columns[term].shape[1]))
        return max(vifs)

    def _log_volume(self, others, term):
        X, total = self.matrix(others), 0.0
        for column in self.columns[term].T:
            total += float(np.log(np.linalg.norm(residual(X, column))))
            X = np.column_stack([X, column])
        return total

    def condition(self, terms):
        if not terms:
            return 1.0
        centred = np.column_stack([residual(self.one, c) for t in terms for c in self.columns[t].T])
        return np.linalg.cond((centred / np.linalg.norm(centred, axis=0)).astype(float))

    def criteria(self, terms):
        n, rank, rss = self.n, self.rank(terms), self.rss(terms)
        deviance = n * (math.log(2 * math.pi * rss / n) + 1) - np.log(self.weights).sum()
        k = rank + 1
        return {
            "rss": rss,
            "r2": 1 - rss / self.total,
            "adj_r2": 1 - rss / (n - rank) / (self.total / (n - self.intercept)),
            "aic": deviance + 2 * k,
            "aicc": deviance + 2 * k + 2 * k * (k + 1) / (n - k - 1) if n > k + 1 else math.inf,
            "bic": deviance + math.log(n) * k,
            "cp": rss / self.full_variance - n + 2 * rank,
            4.5: deviance + 4.5 * k,
        }

    def score(self, terms, criterion):
        """Lower is better."""
        value = self.cv(terms) if criterion == "cv" else self.criteria(terms)[criterion]
        return -value if criterion == "adj_r2" else value

    def admissible(self, include=(), min_size=0, max_size=None, exclusive=(), hierarchy=True):
        """The subsets that meet the constraints on terms."""
        for size in range(min_size, (len(self.terms) if max_size is None else max_size) + 1):
            for terms in itertools.combinations(self.terms, size):
                needed = {n for t in terms for n in t.split(":") if n in self.terms and hierarchy}
                if (needed | set(include)) <= set(terms) and all(
                    len(set(group) & set(terms)) <= 1 for group in exclusive
                ):
                    yield terms

    def is_ranked(self, terms, include=(), hierarchy=True):
        """Whether a model leaves a residual and repeats no smaller one."""
        rank = self.rank(terms)
        for term in set(terms) - set(include):
            # Under the hierarchy, an interaction stands for what it adds to its margins.
            above = [t for t in terms if hierarchy and t != term and term in t.split(":")]
            base = [t for t in terms if t not in above]
            if self.rank([t for t in base if t != term]) == self.rank(base):
                return False
        return rank < self.n
