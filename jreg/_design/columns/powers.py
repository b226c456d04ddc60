"""Find the variables that are whole powers of one another, however they are written."""

import ast
import functools
from collections.abc import Sequence

import numpy as np

from jreg._design.formula.expression import Expression
from jreg._design.variables.variable import Variable, Variables

# Each variable that holds powers maps to a pair. The first item is the variable whose first column
# gives their base, and the second lists the powers.
Powers = dict[Expression, tuple[Expression, Sequence[int]]]


def find_powers(variables: Variables) -> Powers:
    by_base: dict[str, dict[Expression, Sequence[int]]] = {}
    for name, variable in variables.items():
        if variable.raw_powers:
            by_base.setdefault(_first_argument(name), {})[name] = range(1, len(variable.values) + 1)
        elif (found := _as_power(name)) and _is_number(variable):
            by_base.setdefault(found[0], {})[name] = [found[1]]
    for name, variable in variables.items() if by_base else ():
        if name.name in by_base and _is_number(variable) and not _as_power(name):
            by_base[name.name] = {name: [1], **by_base[name.name]}
    powers: Powers = {}
    for own in by_base.values():
        if sum(map(len, own.values())) > 1:
            # Without x itself, a root stands in for it. An odd power also has its sign.
            base = min(own.items(), key=lambda item: (item[1][0] % 2 == 0, item[1][0]))[0]
            powers |= {name: (base, held) for name, held in own.items()}
    return powers


def _is_number(variable: Variable) -> bool:
    return not (variable.is_factor or variable.raw_powers) and len(variable.values) == 1


def highest_powers(powers: Powers) -> dict[Expression, int]:
    degrees = {base: 0 for base, _ in powers.values()}
    for base, own in powers.values():
        degrees[base] = max(degrees[base], *own)
    return degrees


def base_values(base: Expression, values: np.ndarray, side: float = 1.0) -> np.ndarray:
    """Return the x that a base's values are a power of. An even root has the sign of ``side``."""
    _, power = _as_power(base) or ("", 1)
    if power == 1:
        return values
    return np.copysign(np.abs(values) ** (1 / power), values if power % 2 else side)


def _as_power(name: Expression) -> tuple[str, int] | None:
    """Return the name of x and the power k, for ``I(x^k)``, ``I(x * x)`` or ``np.power(x, k)``."""
    return name.power_of or (None if name.code is None else _written_power(name.name))


@functools.lru_cache(maxsize=1024)
def _written_power(code: str) -> tuple[str, int] | None:
    if (tree := _parsed(code)) is None:
        return None
    base, power = _monomial(tree)
    return None if _named(base) == ast.unparse(tree) else (_named(base), power)


def _first_argument(name: Expression) -> str:
    match _parsed(name.name):
        case ast.Call(_, [first, *_]):
            return _named(ast.unparse(first))
    return name.name


def _named(code: str) -> str:
    """Return the name of the variable that holds this code's value."""
    return code if isinstance(_parsed(code), ast.Name | ast.Call) else f"I({code})"


def _parsed(code: str) -> ast.expr | None:
    """Parse the code, or return None for what only R can read, such as a name in backticks."""
    try:
        return ast.parse(code, mode="eval").body
    except SyntaxError:
        return None


def _monomial(tree: ast.expr) -> tuple[str, int]:
    """Return the code of x and the highest k such that the tree is x to the power k."""
    match tree:
        case ast.Call(ast.Name("I"), [inner], []):
            return _monomial(inner)
        case ast.Call(ast.Attribute(ast.Name("np" | "numpy"), "square"), [inner], []):
            return _monomial(ast.BinOp(inner, ast.Pow(), ast.Constant(2)))
        case ast.Call(ast.Attribute(ast.Name("np" | "numpy"), "power"), [inner, power], []):
            return _monomial(ast.BinOp(inner, ast.Pow(), power))
        case ast.BinOp(inner, ast.Pow(), ast.Constant(int() | float() as k)) if (
            k >= 1 and k % 1 == 0
        ):
            base, held = _monomial(inner)
            return base, held * int(k)
        case ast.BinOp(left, ast.Mult(), right):
            (base, held), (other, more) = _monomial(left), _monomial(right)
            if base == other:
                return base, held + more
    return ast.unparse(tree), 1
