"""The figures that follow from a model's RSS and rank, for one fit or a whole table."""

from typing import Any

import numpy as np

from jreg._engine.sample import Sample
from jreg.kernels import criteria


def fit_statistics(sample: Sample, rss: Any, rank: Any) -> dict[str, Any]:
    """``rss`` is a share of the response's sum of squares, and ``rank`` counts the intercept."""
    n = sample.n
    r2 = np.where(rank == sample.intercept, 0, 1 - rss) if sample.total else rss * np.nan
    loglik = criteria.log_likelihood(rss * sample.total, n, sample.log_weights)
    return {
        "rss": rss * sample.total,
        "r2": r2,
        "adj_r2": criteria.adjusted_r2(r2, rank, n, sample.intercept),
        **{name: criteria.information(name, loglik, rank, n) for name in ("aic", "aicc", "bic")},
        "loglik": loglik,
    }
