"""Compare several fits: by nested tests, by criteria, or side by side in a table."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from jreg._api.arguments import whole_number
from jreg._api.comparison.cross_validation import held_out_summary
from jreg._api.fit.estimates import Estimates
from jreg._api.fit.lm import Fit, covariance_of, estimates_of
from jreg._api.statistics import distances, read_criterion
from jreg._design.chunks.source import needs_rows
from jreg._design.chunks.stream import Reduced
from jreg._design.design import Design
from jreg._design.folds import DEFAULT_FOLDS, read_folds
from jreg._design.tables.table import Table
from jreg._report.page import PrintedFrame
from jreg._report.regression_table import RegressionTable
from jreg.errors import InputError
from jreg.kernels._core import criteria

_STARS = (0.05, 0.01, 0.001)
_LABELS = {"r2": "R²", "adj_r2": "Adjusted R²", "sigma": "Residual std. error"}


def in_one_order(models: list[Estimates], paired: bool = False) -> list[Estimates]:
    """Return the models with their rows in the order of the first one's.

    Rows are matched by their labels or, where the labels only number them, by their values. With
    ``paired``, rows that those values cannot tell apart are refused.
    """
    first, ordered = models[0].design, models[:1]
    for model in models[1:]:
        other = model.design
        pair = f"{str(first.formula)!r} and {str(other.formula)!r}"
        if not (first.has_rows and other.has_rows):
            _require_same_chunks(first, other, pair)
        elif not first.index.equals(other.index) or _difference(first, other, slice(None)):
            order = _matching_rows(first, other, pair, paired)
            model = replace(model, design=_reordered(other, order, first))
        ordered.append(model)
    return ordered


def _matching_rows(first: Design, other: Design, pair: str, paired: bool) -> np.ndarray:
    """For each row of ``first``, return the place of the same row in ``other``."""
    codes = pd.factorize(first.index.append(other.index).to_flat_index())[0]
    labels = np.split(codes, [len(first.index)])
    if not np.array_equal(np.sort(labels[0]), np.sort(labels[1])):
        raise InputError(
            f"{pair} are fitted to different rows ({len(first.index):,} and "
            f"{len(other.index):,}). Fit both to the rows complete in every variable, for "
            "example after data.dropna()."
        )
    shared = [name for name in first.variables if name in other.variables]
    own, theirs = (
        np.vstack([each.response, each.row_weights, *(each.variables[n].values for n in shared)])
        for each in (first, other)
    )
    order = _order_like(np.vstack([labels[0], own]), np.vstack([labels[1], theirs]))
    if difference := _difference(first, other, order):
        order = _order_like(own, theirs)
        if _difference(first, other, order) or not np.allclose(own, theirs[:, order]):
            raise InputError(
                f"{pair} have different {difference}, so their errors cannot be compared."
            )
    if paired and (difference or not first.index.is_unique):
        keys = own if difference else np.vstack([own, labels[0]])
        if np.unique(keys, axis=1).shape != keys.shape:
            raise InputError(
                f"{pair} have their rows in different orders, and no labels by which to give them "
                "the same folds. Fit both to one table."
            )
    return order


def _order_like(wanted: np.ndarray, given: np.ndarray) -> np.ndarray:
    """Order the given columns so that they rank as the wanted ones do, first by their top row."""
    ranked, ranked_given = (np.lexsort(keys[::-1]) for keys in (wanted, given))
    return ranked_given[np.argsort(ranked)]


def _difference(first: Design, other: Design, order: np.ndarray | slice) -> str:
    if not np.array_equal(first.response, other.response[order]):
        return "responses"
    return "" if np.array_equal(first.row_weights, other.row_weights[order]) else "weights"


def _reordered(design: Design, order: np.ndarray, like: Design) -> Design:
    variables = {name: replace(v, values=v.at(order)) for name, v in design.variables.items()}
    offset = None if design.offset is None else design.offset[order]
    return replace(design, variables=variables, source=replace(like.require_rows(), offset=offset))


def _require_same_chunks(first: Design, other: Design, pair: str) -> None:
    if not (isinstance(first.source, Reduced) and isinstance(other.source, Reduced)):
        raise InputError(f"Only one of {pair} was fitted to chunks. Fit both in the same way.")
    sums = zip(first.source.checksums, other.source.checksums, strict=True)
    for what, (one, two) in zip(("rows", "responses", "weights"), sums, strict=True):
        if one != two:
            raise InputError(
                f"{pair} have different {what}, or the same in another order. Fit both to the "
                "same chunks."
            )


_LABELS |= {"f_statistic": "F statistic", "aic": "AIC", "bic": "BIC"}


def anova(*fits: Fit) -> pd.DataFrame:
    """Test nested models, each against the next smaller, by F and by likelihood ratio.

    The rows run from the smallest model to the largest, whatever the order of the arguments. One
    fit alone gives its Type I table.
    """
    models = _read_fits(fits)
    if len(models) == 1:
        return models[0].anova()
    models.sort(key=lambda fit: fit.rank)
    for small, big in itertools.pairwise(in_one_order(list(map(estimates_of, models)))):
        if not _is_nested(small, big):
            raise InputError(
                f"{str(small.design.formula)!r} is not nested in {str(big.design.formula)!r}, so "
                "neither test applies. Use jreg.compare for models that are not nested."
            )
    df_resid, rss, loglik = _figures(models, "df_resid", "rss", "loglik").values()
    df, sum_sq = -np.diff(df_resid, prepend=np.nan), -np.diff(rss, prepend=np.nan)
    f, p = covariance_of(models[-1]).f_test(sum_sq, df, None)
    with np.errstate(invalid="ignore"):
        lr = np.where(df > 0, np.maximum(2 * np.diff(loglik, prepend=np.nan), 0), np.nan)
    columns = {"df_resid": df_resid, "rss": rss, "df": df, "sum_sq": sum_sq, "f": f, "p": p}
    return _by_model(models, columns | {"lr": lr, "lr_p": special.chdtrc(df, lr)})


def compare(
    *fits: Fit, criterion: str | float = "aic", folds: Any = DEFAULT_FOLDS, seed: int = 0
) -> pd.DataFrame:
    """Tabulate the criteria of models on the same rows, in the order given.

    ``delta`` is each model's distance from the best. For a criterion built on the likelihood,
    ``likelihood`` is exp(-delta / 2), ``weight`` is its share of the total, and ``evidence_ratio``
    is how many times more weight the best model has. Cp uses the largest model's variance.
    Every R² is against one total, even if only some models have an intercept or an offset.
    """
    ranked_by = read_criterion(criterion)
    models = _read_fits(fits)
    estimates = in_one_order(list(map(estimates_of, models)), paired=ranked_by.cross_validated)
    columns = _figures(models, "rank", "rss", "r2", "adj_r2", "loglik", "aic", "aicc", "bic")
    columns |= _on_one_baseline(models)
    n, largest = models[0].nobs, max(models, key=lambda fit: fit.rank)
    variance = largest.sigma**2 or np.nan
    columns["cp"] = criteria.mallows_cp(columns["rss"], columns["rank"], n, variance)
    if ranked_by.cross_validated:
        design = estimates[0].design
        design.require_rows("compare by 'cv'", "Pass the formulas to cross_validate.")
        row_folds = read_folds(folds, seed, design, Table(pd.DataFrame(index=design.table_index)))
        summaries = [held_out_summary(each.design, row_folds) for each in estimates]
        columns["cv"] = np.array([summary["cv"] for summary in summaries])
    elif ranked_by.column not in columns:
        columns[ranked_by.column] = ranked_by.information(columns["loglik"], columns["rank"], n)

    values = columns[ranked_by.column] * ranked_by.sign
    delta = distances(values, np.fmin.reduce(values))
    likelihood = np.exp(-delta / 2) * (1 if ranked_by.penalty else np.nan)
    with np.errstate(divide="ignore", over="ignore"):
        weights = {"weight": likelihood / likelihood.sum(), "evidence_ratio": 1 / likelihood}
    return _by_model(models, columns | {"delta": delta, "likelihood": likelihood, **weights})


def regression_table(
    *fits: Fit, names: Sequence[str] | None = None, digits: int = 3
) -> RegressionTable:
    """Set fits side by side. The result converts to text, HTML, LaTeX and Markdown."""
    models, digits = _read_fits(fits), whole_number("digits", digits, 0)
    names = [f"({place + 1})" for place in range(len(models))] if names is None else names
    if isinstance(names, str) or len(names) != len(models):
        raise InputError(
            f"names must have one name for each of the {len(models)} fits; found {names!r}."
        )

    def figure(value: float) -> str:
        # Fixed decimals would show a small coefficient as zero.
        return f"{value:.{digits}f}" if not 0 < abs(value) < 10**-digits else f"{value:.2g}"

    def cells(table: pd.DataFrame, name: str) -> tuple[str, str]:
        if name not in table.index:
            return "", ""
        estimate, std_error, _, p = table.loc[name]
        if np.isnan(estimate):
            return "aliased", ""
        return figure(estimate) + "*" * sum(p < level for level in _STARS), f"({figure(std_error)})"

    tables = [fit.table for fit in models]
    labels: list[str] = []
    rows: list[tuple[str, ...]] = []
    for name in dict.fromkeys(name for table in tables for name in table.index):
        labels += [name, ""]
        rows += zip(*(cells(table, name) for table in tables), strict=True)
    statistics = {
        "Response": [estimates_of(fit).design.formula.response.name for fit in models],
        "Observations": [f"{fit.nobs:,}" for fit in models],
    }
    for name, values in _figures(models, *_LABELS).items():
        statistics[_LABELS[name]] = [f"{value:.{digits}f}" for value in values]
    headings = list(map(str, names))
    table = pd.DataFrame([*rows, *statistics.values()], [*labels, *statistics], headings)
    note = "; ".join(f"{'*' * count} p < {level}" for count, level in enumerate(_STARS, 1))
    return RegressionTable(table, len(statistics), f"Standard errors in parentheses. {note}")


def _read_fits(fits: Sequence[Any]) -> list[Fit]:
    models = list(fits[0] if len(fits) == 1 and isinstance(fits[0], list | tuple) else fits)
    if not models or not all(isinstance(fit, Fit) for fit in models):
        found = ", ".join(type(fit).__name__ for fit in models) or "none"
        raise InputError(f"Expected fits from jreg.lm, or a search's .best; found {found}.")
    return models


def _figures(models: list[Fit], *names: str) -> dict[str, np.ndarray]:
    return {name: np.array([getattr(fit, name) for fit in models]) for name in names}


def _by_model(models: list[Fit], columns: dict[str, Any]) -> PrintedFrame:
    return PrintedFrame(columns, index=pd.Index([fit.formula for fit in models], name="model"))


def _on_one_baseline(models: list[Fit]) -> dict[str, np.ndarray]:
    """Return R² and adjusted R² against one total, if the fits' own have different totals."""
    formulas = [estimates_of(fit).design.formula for fit in models]
    if len({(formula.intercept, formula.offsets) for formula in formulas}) == 1:
        return {}
    usual = [(not formula.intercept, len(formula.offsets)) for formula in formulas]
    sample = estimates_of(models[usual.index(min(usual))]).sample
    total = sample.total or np.nan
    rss, sigma = _figures(models, "rss", "sigma").values()
    return {"r2": 1 - rss / total, "adj_r2": 1 - sigma**2 * (sample.n - sample.intercept) / total}


def _has_terms_of(small: Estimates, big: Estimates) -> bool:
    """Without rows, nesting shows only in the formulas and in the fit of the terms they share."""
    inner, outer = small.design.formula, big.design.formula
    places = {frozenset(term.variables): place for place, term in enumerate(outer.terms)}
    shared = [places.get(frozenset(term.variables), -1) for term in inner.terms]
    if -1 not in shared and (inner.intercept, inner.offsets) == (outer.intercept, outer.offsets):
        same = Estimates.of(big.design.keeping(sorted(shared)))
        # Two fits of one model differ by rounding alone, which is far below this share.
        return same.rank == small.rank and abs(same.rss - small.rss) <= 1e-9 * small.sample.total
    raise needs_rows(
        f"Telling whether {str(inner)!r} is nested in {str(outer)!r}",
        "Write the larger model with every term of the smaller, or use jreg.compare.",
    )


def _has_columns_of(small: Design, big: Design) -> bool:
    return (
        small.formula.offsets == big.formula.offsets == ()
        and set(small.coefficient_names) <= set(big.coefficient_names)
        and all(
            name in big.variables
            and np.array_equal(own.values, big.variables[name].values)
            and not own.borrowed
            for name, own in small.variables.items()
        )
    )


def _is_nested(small: Estimates, big: Estimates) -> bool:
    """Test that the big model can reproduce a random member of the small one, and its offset."""
    design = big.design
    if not design.has_rows:
        return _has_terms_of(small, big)
    if _has_columns_of(small.design, design):
        return True
    weights = design.row_weights
    offsets = [0 if model.design.offset is None else model.design.offset for model in (small, big)]
    member = small.combination(np.random.default_rng(0).normal(size=small.rank))
    probes = np.stack([member, np.zeros_like(member) + offsets[0] - offsets[1]])
    coordinates, start = np.zeros((big.rank, 2)), 0
    for rows in big.whitened(design):
        block = slice(start, start := start + len(rows))
        coordinates += rows.T @ (probes[:, block] * weights[block]).T
    left = probes - big.combination(coordinates).T
    rounding = max(1e-9, *map(_rounding, (small, big)))
    return bool((left**2 @ weights <= rounding**2 * (probes**2 @ weights)).all())


def _rounding(model: Estimates) -> float:
    """Return how far the model's orthonormal basis may be off, by rounding and by aliasing.

    The factors are by judgement: smaller ones refuse some nested models, and larger ones accept
    some that are only nearly nested.
    """
    sample = model.sample

    def carried(errors: np.ndarray) -> float:
        return float(np.linalg.norm(errors[:, None] * sample.full_model.inverse))

    # Without the cap, an ill-conditioned model would seem to hold any other.
    by_rank = min(10 * carried(sample.tolerance[:-1][sample.kept]), 1e-3)
    return max(100 * carried(model.triangle.noise[:-1]), by_rank)
