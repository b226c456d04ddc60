"""Do a polynomial's two costly steps for many curves at once, on NumPy.

LAPACK spends most of its time on small matrices in its own overhead. These functions work from
cross-products instead, and mark the results that the caller must find by orthogonal steps.
"""

import numpy as np

# A fold's cross-products err by about eps times this, which leaves 12 digits.
_MOST_INFLATION = 2e3
# An eigenvalue is found to within this share of itself.
_EIGENVALUE_ERROR = 1e-14


def downdated_errors(fold_rows: np.ndarray, coef: np.ndarray) -> np.ndarray:
    """Return held-out errors by curve, fold and degree. They are NaN where too few digits are left.

    ``fold_rows`` is (curves, folds, rows, degrees and the response), and ``coef`` is the whole fit.
    The basis is orthonormal, so a training fold's cross-products are the identity less its held-out
    rows'. Gram-Schmidt in the training fold therefore needs those rows alone.
    """
    own = np.ascontiguousarray(fold_rows.T)
    left = own.copy()
    errors, inflation = np.empty((len(own) - 1, *own.shape[2:])), np.ones(own.shape[2:])
    for degree, column in enumerate(own[:-1]):
        shared = np.einsum("rfc,drfc->dfc", column, left[degree:])
        pivot, later = np.abs(1 - shared[0]), shared[1:]
        later[-1] -= coef[:, degree]
        left[degree + 1 :] += (later / pivot)[:, None] * left[degree]
        inflation += np.einsum("rfc,rfc->fc", left[degree], left[degree]) / pivot
        errors[degree] = np.einsum("rfc,rfc->fc", left[-1], left[-1])
    return np.where(inflation < _MOST_INFLATION, errors, np.nan).T


def leading_norms(upper: np.ndarray) -> np.ndarray:
    """Return the spectral norm of each leading block of triangles, or NaN if squares overflow."""
    flat = upper.reshape(-1, *upper.shape[-2:])
    gram = flat.mT @ flat.copy()  # NumPy takes a slower way with two views of one array
    sizes = range(1, gram.shape[-1] + 1)
    squares = np.stack([largest_eigenvalues(gram[:, :size, :size]) for size in sizes], axis=-1)
    return np.sqrt(squares).reshape(upper.shape[:-1])


def largest_eigenvalues(gram: np.ndarray) -> np.ndarray:
    """Square each matrix of cross-products, (count, k, k), until one eigenvalue is all of it.

    At a trace of 1, let t be the sum of the squared eigenvalues. Then (1 + √(2t - 1)) / 2 is the
    largest if only two are positive, and in any case is within (1 - t)² of it if t > 0.9. Each
    squaring halves what an error costs, so the loop ends on tied eigenvalues too.
    """
    found = np.empty(len(gram))
    left: np.ndarray = np.arange(len(gram))
    log: np.ndarray = np.zeros(len(gram))
    trace = np.einsum("mii->m", gram)
    power, root = gram * (1 / trace)[:, None, None], 1.0
    while len(left):
        flat = power.reshape(len(left), -1)
        squares = np.vecdot(flat, flat)
        going = np.where(squares <= 0.9, 1, (1 - squares) ** 2) * root > _EIGENVALUE_ERROR
        # Setting the finished ones aside costs as much as squaring them.
        if 4 * np.count_nonzero(going) <= 3 * len(going):
            found[left] = log + root * np.log((1 + np.sqrt(np.maximum(2 * squares - 1, 0))) / 2)
            left, power, squares, log = (each[going] for each in (left, power, squares, log))
        power, root = power @ power, root / 2
        power *= (1 / squares)[:, None, None]
        log += root * np.log(squares)
    return trace * np.exp(found)
