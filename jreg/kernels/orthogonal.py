"""Add one column to a batch of models by a Gram-Schmidt step, which keeps every digit."""

from jreg.kernels._namespace import Array, namespace, times


def project_out(pivot: Array, others: Array, fitted: int, floor: Array) -> tuple[Array, Array]:
    """Replace ``others`` (..., columns, rows) by their residuals on ``pivot`` (..., rows).

    Only the first ``fitted`` rows decide the coefficients. Later rows are updated with them:
    held-out rows become prediction errors, and unit vectors become coefficients. The second result
    is 1 / |pivot|², or 0 where |pivot|² is within ``floor`` and the pivot is passed over as
    aliased.
    """
    xp = namespace(pivot, others)
    length = (pivot[..., :fitted] ** 2).sum(axis=-1)
    weight = xp.where(length > floor, 1 / xp.where(length > floor, length, 1), 0)
    coef = times(others[..., :fitted], pivot[..., :fitted, None]) * weight[..., None, None]
    return others - coef * pivot[..., None, :], weight
