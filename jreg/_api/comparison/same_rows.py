"""Check that fits are to the same rows, response and weights, in whatever order."""

from dataclasses import replace

import numpy as np
import pandas as pd

from jreg._api.fit.estimates import Estimates
from jreg._design.chunks.stream import Reduced
from jreg._design.design import Design
from jreg.errors import InputError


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
