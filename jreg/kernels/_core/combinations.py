"""Score listed combinations of a few columns, for nodes that may take only a few more terms."""

from jreg.kernels._core.arrays import Array, Count, namespace
from jreg.kernels._core.crossproducts import UNUSABLE, State, corner, margin, take

# Wider combinations are stacked, because unrolling them would take long to compile.
MOST_UNROLLED = 6
# This is e rounded up. The k eigenvalues of a scaled G sum to at most k, so all but the least
# multiply to at most (k / (k - 1))^(k - 1) < e. Hence the norm of G⁻¹ is under e / det G.
_ABOVE_E = 2.72


def lower_bounds(columns: Array, state: State[Array], last: Count) -> Array:
    """Bound from below the squared error of each combination, or return 0 where nothing is known.

    The state's matrices are (nodes, m, m), scaled as `margin` asks, with y at position ``last``.
    ``columns`` is (combinations, width), and the result (combinations, nodes).
    """
    xp = namespace(*state)
    columns = columns.T
    width = len(columns)
    # The matrices are stacked or unrolled, by width.
    own: State = tuple(xp.moveaxis(matrix, 0, -1).copy() for matrix in state)
    if width <= MOST_UNROLLED:
        picks = [*columns, xp.full(1, last)]
        own = tuple([[m[i, j] for j in picks[k:]] for k, i in enumerate(picks)] for m in own)
        diagonals = [[row[0] for row in matrix] for matrix in own]
    else:
        picks = xp.concatenate([columns, xp.full_like(columns[:1], last)])
        own = tuple(matrix[picks[:, None], picks[None]] for matrix in own)
        diagonals = [[matrix[k, k] for k in range(width + 1)] for matrix in own]

    determinant = 1.0
    for _ in range(width):
        determinant = determinant * xp.maximum(corner(own[0]), 0)
        own = take(own)
    inverse_bound = _ABOVE_E / determinant
    held = (sum(diagonals[1][:-1]), diagonals[1][-1]) if len(own) == 2 else None
    bound = corner(own[-1]) - margin(inverse_bound, diagonals[0][-1], held)
    return xp.where((inverse_bound < UNUSABLE) & (bound > 0), bound, 0)
