"""Peers in NumPy for jobs that no library has: every model at once, from cross-products."""

import numpy as np


def every_mask(p):
    return (np.arange(2**p)[:, None] >> np.arange(p) & 1).astype(bool)


def _solve(gram, masks):
    """The masked inverses, and vectors that turn a row of ``[X y]`` into each model's residual."""
    both = masks[:, :, None] & masks[:, None]
    inverse = np.linalg.inv(np.where(both, gram[:-1, :-1], np.eye(masks.shape[1]))) * both
    return inverse, np.column_stack([-inverse @ gram[:-1, -1], np.ones(len(masks))])


def _centred(X, y):
    rows = np.column_stack([X, y])
    return rows - rows.mean(axis=0)


def fits(X, y, masks):
    """Each model's RSS and largest VIF."""
    rows = _centred(X, y)
    gram = rows.T @ rows
    inverse, signed = _solve(gram, masks)
    return signed @ gram[-1], (np.linalg.diagonal(inverse) * np.diag(gram)[:-1]).max(axis=1)


def information(X, y, masks, penalty, max_vif=np.inf):
    """R's AIC at this ``penalty``, or infinity for a model past ``max_vif``."""
    n, (rss, vif) = len(y), fits(X, y, masks)
    values = n * np.log(2 * np.pi * np.e * rss / n) + penalty * (masks.sum(axis=1) + 2)
    return np.where(vif <= max_vif, values, np.inf)


def k_fold(X, y, masks, fold):
    rows = np.column_stack([np.ones(len(y)), X, y])
    masks, gram = np.pad(masks, ((0, 0), (1, 0)), constant_values=True), rows.T @ rows
    total = 0
    for label in np.unique(fold):
        held = rows[fold == label].T @ rows[fold == label]
        signed = _solve(gram - held, masks)[1]
        total += np.vecdot(signed @ held, signed)
    return total / len(y)


def leave_one_out(X, y, masks):
    rows = _centred(X, y)
    inverse, signed = _solve(rows.T @ rows, masks)
    products = (rows[:, :-1, None] * rows[:, None, :-1]).reshape(len(y), -1)
    leverage = 1 / len(y) + inverse.reshape(len(masks), -1) @ products.T
    return ((signed @ rows.T / (1 - leverage)) ** 2).mean(axis=1)


def refitted(A, y, fold):
    """One model's cross-validated error, by least squares on each fold's rows."""
    held_out = (fold == label for label in np.unique(fold))
    errors = [y[held] - A[held] @ np.linalg.lstsq(A[~held], y[~held])[0] for held in held_out]
    return np.mean(np.concatenate(errors) ** 2)
