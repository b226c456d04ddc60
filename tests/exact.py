"""Least squares in rational arithmetic."""

from fractions import Fraction

import numpy as np


def rational(values):
    return np.array([Fraction(float(value)) for value in values], dtype=object)


def sweep(products, k):
    """Bring column k into the regression that a matrix of cross-products describes."""
    pivot, row = products[k, k], products[k].copy()
    swept = products - np.outer(row, row) / pivot
    swept[k] = swept[:, k] = row / pivot
    swept[k, k] = -1 / pivot
    return swept


def exactly(columns, y, weights):
    """Coefficients, RSS and the diagonal of (XᵀWX)⁻¹."""
    rows = np.array([*columns, y], dtype=object)
    swept = (rows * rational(weights)) @ rows.T
    for k in range(len(columns)):
        swept = sweep(swept, k)
    return swept[-1, :-1].astype(float), float(swept[-1, -1]), -np.diag(swept)[:-1].astype(float)


def every_subset(columns, y):
    """By subset of the named columns, with an intercept: its swept cross-products."""
    rows = np.array([y * 0 + 1, *columns.values(), y], dtype=object)
    found = {(): sweep(rows @ rows.T, 0)}
    for place, name in enumerate(columns, 1):
        found |= {(*terms, name): sweep(swept, place) for terms, swept in found.items()}
    return found
