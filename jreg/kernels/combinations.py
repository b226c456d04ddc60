"""Score listed combinations of a few columns, for searches whose size limit is near."""

from jreg.kernels._namespace import Array, namespace
from jreg.kernels.crossproducts import UNUSABLE, State, corner, margin, take

MOST_UNROLLED = 6


def lower_bounds(columns: Array, state: State, last: Array) -> Array:
    """Bound from below the squared error of each combination, or return 0 where nothing is known.

    The state's matrices are (nodes, m, m), scaled as `margin` asks, with y at position ``last``.
    ``columns`` is (combinations, width), and the result (combinations, nodes).
    """
    xp = namespace(*state)
    columns = columns.T
    width = len(columns)
    state = tuple(xp.moveaxis(matrix, 0, -1).copy() for matrix in state)
    if width <= MOST_UNROLLED:
        picks = [*columns, xp.full(1, last)]
        state = tuple([[m[i, j] for j in picks[k:]] for k, i in enumerate(picks)] for m in state)
        diagonals = [[row[0] for row in matrix] for matrix in state]
    else:
        picks = xp.concatenate([columns, xp.full_like(columns[:1], last)])
        state = tuple(matrix[picks[:, None], picks[None]] for matrix in state)
        diagonals = [[matrix[k, k] for k in range(width + 1)] for matrix in state]

    determinant = 1.0
    for _ in range(width):
        determinant = determinant * xp.maximum(corner(state[0]), 0)
        state = take(state)
    # The other eigenvalues multiply to less than e, because they sum to at most the width.
    inverse_bound = 2.72 / determinant
    held = (sum(diagonals[1][:-1]), diagonals[1][-1]) if len(state) == 2 else None
    bound = corner(state[-1]) - margin(inverse_bound, diagonals[0][-1], held)
    return xp.where((inverse_bound < UNUSABLE) & (bound > 0), bound, 0)
