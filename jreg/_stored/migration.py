"""Bring the fields that an earlier release stored up to those of today's classes.

Releases 0.1.0 and 0.2.0 pickled their classes directly, which counts as version 0.
"""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from jreg._api.fit.covariance import Classical
from jreg._design.columns.coding import CodedTerm, ContrastMatrix
from jreg._design.variables.rows import Rows
from jreg._engine.linear.sample import FoldRows
from jreg._stored.old_code import OldSource
from jreg._tolerances import EXACT_TOL

Fields = dict[str, Any]

# Version 0 names a class by one of these modules of jreg, most of which are gone.
OLD_MODULES = """
    _api.average _api.bootstrap _api.collinearity _api.degrees _api.estimates _api.fit
    _api.polynomial_result _api.ridge _api.simulate _api.stepwise _api.subsets_result _compensated
    _design.basis _design.chunks _design.coding _design.design _design.expression _design.formula
    _design.rows _design.span _design.stream _design.surface _design.variable _engine.ridge
    _engine.running _engine.sample _report.page _report.regression_table _report.summary
    kernels.regression kernels.solve kernels.triangle
""".split()
# Version 0 stored these cached properties and fields, which are not needed.
_DROPPED = {
    "basis": "to_raw raw_columns",
    "coded term": "columns",
    "design": "index widths",
    "estimates": "names kept term_of triangle to_raw working_root _working_root root raw_factor",
    "expression": "opaque",
    "fit": "_statistics",
    "formula": "_positions",
    "recurrence": "monomials",
    "sample": "_fold_pairs folds uncentred loose_rows rows parts pairs",
}
# Version 0 lacks these fields. Its results keep the tolerance that decided their rank.
_ADDED: dict[str, Fields] = {
    "average": {"_has_full_rank": False, "omitted": 0.0},
    "design": {"tol": None},
    "polynomial regressor": {"_linear": None},
    "sample": {"tol": EXACT_TOL, "fold_rows": FoldRows()},
    "span": {"_logicals": frozenset(), "most_widening": {}},
    "variable": {"logical": False, "memory": None, "only_on": None, "probe": None},
}


def old_kind(class_name: str) -> str:
    """Return the kind of a class of version 0, which is its name then, in words."""
    return " ".join(re.findall("[A-Z][a-z]*", class_name)).lower()


def _from_version_0(kind: str, stored: Fields) -> tuple[str, Fields]:
    dropped = _DROPPED.get(kind, "").split()
    fields = _ADDED.get(kind, {}) | {name: stored[name] for name in stored if name not in dropped}
    match kind:
        case "expression" if fields["code"] is not None:
            return "old expression", fields
        case "expression":
            del fields["fills_gaps"], fields["makes_gaps"]
        case "variable" if fields["expression"].code is not None:
            return "old variable", fields
        case "variable":
            del fields["state"], fields["probe"]
        case "fold triangles":
            fields["fold_rows"] = fields.pop("parts")
        case "fit":
            fields["_covariance"] = Classical(fields["_estimates"])
        case "polynomial":
            fields["_source"] = OldSource(*fields["_source"])
        case "design" if "source" not in fields:
            # Release 0.1.0 kept the rows in the design itself, and a coding as a bare matrix.
            names = ("response", "offset", "weights", "complete", "table_index")
            fields["source"] = Rows(*map(fields.pop, names))
            fields["coded"] = list(map(_with_typed_codings, fields["coded"]))
    return kind, fields


def _with_typed_codings(term: CodedTerm) -> CodedTerm:
    codings: Any = term.codings
    return replace(term, codings=tuple(c if c is None else ContrastMatrix(c) for c in codings))


def _from_version_1(kind: str, fields: Fields) -> tuple[str, Fields]:
    """Two kernels' results gained fields, which the data would be needed to work out."""
    added = {"subset fits": "std_error vif condition", "degree fits": "cv max_vif coef"}
    return kind, dict.fromkeys(added.get(kind, "").split()) | fields


# Step i takes the kind and fields of one object from version i to the next. The objects that it
# holds have been through every step already.
STEPS: list[Callable[[str, Fields], tuple[str, Fields]]] = [_from_version_0, _from_version_1]
