"""Build the design of a polynomial from the design of its predictors."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jreg._design.binding import bind
from jreg._design.design import Design
from jreg._design.formula.expression import Expression
from jreg._design.formula.formula import Formula, parse, variables_of
from jreg._design.tables.table import Table
from jreg._design.variables.evaluation import borrow
from jreg._design.variables.variable import Variable, evaluate
from jreg.errors import JregError


class Source(NamedTuple):
    """A source copies all that a formula read, so that other formulas can be built from it."""

    formula: Formula
    frame: pd.DataFrame
    scope: Mapping[str, Any]
    weights: np.ndarray | None
    rows: np.ndarray  # These are the positions of the complete rows.

    @classmethod
    def of(cls, design: Design, table: Table, scope: Mapping[str, Any]) -> "Source":
        expressions = variables_of(design.formula)
        names = dict.fromkeys(name for expression in expressions for name in expression.columns)
        frame = pd.DataFrame({name: table.column(name).array.copy() for name in names}, table.index)
        borrowed = {
            expression.references[place][1]: value
            for expression in expressions
            for place, value in borrow(expression, table, scope).items()
        }
        weights = None
        if design.weights is not None:
            weights = np.zeros(len(frame))
            weights[design.complete] = design.weights
        return cls(design.formula, frame, borrowed, weights, np.flatnonzero(design.complete))

    def computed(self) -> list[Expression]:
        """Return the formula's variables that are computed by code, and are not plain columns."""
        return [each for each in variables_of(self.formula) if each.code is not None]


def surface(source: Source, rows: np.ndarray, exponents: np.ndarray, basis: str) -> Design:
    """Bind the model with a column for each row of ``exponents``, on some of the complete rows."""
    formula = source.formula
    predictors = [term.variables[0].text for term in formula.terms]
    if basis == "standardized":
        predictors = [f"scale({text})" for text in predictors]
    tops = exponents.max(axis=0, initial=0)
    products = (np.count_nonzero(exponents, axis=1) > 1).any()

    def power(text: str, k: int, top: int) -> str:
        if basis == "orthogonal":
            return f"poly({text}, {top})[{k}]"
        return text if k == 1 else f"I({text}^{k})"

    if basis == "orthogonal" and not products:
        terms = [f"poly({text}, {top})" for text, top in zip(predictors, tops, strict=True) if top]
    else:
        terms = [
            ":".join(power(*own) for own in zip(predictors, each, tops, strict=True) if own[1])
            for each in exponents
        ]
    right = " + ".join(["1", *terms, *(offset.text for offset in formula.offsets)])
    among = np.isin(np.arange(len(source.frame)), source.rows[rows])
    parsed = parse(f"{formula.response.text} ~ {right}", tuple(source.frame.columns))
    computed = source.computed()

    def is_the_same_alone(expression: Expression) -> bool:
        whole = evaluate(expression, Table(source.frame), source.scope)
        try:
            alone = evaluate(expression, Table(source.frame[among]), source.scope)
        except JregError:
            return False
        return agree(alone, whole.values, slice(None), among)

    # scale() and poly() should see these rows alone, but lag() and its like need the others too.
    seen = among if among.all() or all(map(is_the_same_alone, computed)) else slice(None)
    weights = None if source.weights is None else source.weights[seen]
    return bind(parsed, Table(source.frame[seen]), weights, source.scope, among=among[seen])


def agree(variable: Variable, values: np.ndarray, own_rows: Any, rows: Any) -> bool:
    """Tell whether numbers are equal but for rounding, which can vary with the number of rows."""
    if variable.levels is not None:
        return False
    return np.allclose(variable.values[:, own_rows], values[:, rows], rtol=1e-12, atol=0)
