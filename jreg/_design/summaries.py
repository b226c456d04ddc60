"""Keep a summary of the training rows, such as ``min(x)`` or ``x.std()``, for prediction."""

import ast
import functools
from collections.abc import Callable
from types import CodeType
from typing import Any

import numpy as np
import pandas as pd


def run(code: str, namespace: dict[str, Any], remembered: dict[int, Any], rows: int | None) -> Any:
    """Evaluate code. In training, on this many ``rows``, remember each call that sums them up."""

    def call(number: int, compute: Callable[[], Any]) -> Any:
        if number in remembered:
            return remembered[number]
        value = compute()
        short = isinstance(value, np.ndarray | pd.Series) and value.shape[:1] != (rows,)
        if rows is not None and (short or np.isscalar(value)):
            remembered[number] = value
        return value

    return eval(_compiled(code), namespace | {"_call": call})


@functools.lru_cache(maxsize=256)
def _compiled(code: str) -> CodeType:
    return compile(ast.unparse(_Numbering().visit(ast.parse(code))), "<formula>", "eval")


class _Numbering(ast.NodeTransformer):
    """Turn each call into ``_call(number, lambda: call)``."""

    count = 0

    def visit_Call(self, node: ast.Call) -> ast.AST:
        inner = ast.unparse(self.generic_visit(node))
        self.count += 1
        return ast.parse(f"_call({self.count}, lambda: {inner})", mode="eval").body
