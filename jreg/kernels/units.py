"""Carry a fit from standardized columns back to the data's units."""

from jreg.kernels._namespace import Array, namespace, times
from jreg.kernels.solve import Solution
from jreg.kernels.triangle import Triangle


def coefficients(triangle: Triangle, standardized: Array, intercept: bool) -> Array:
    """The intercept, if any, then each column's coefficient."""
    xp = namespace(standardized)
    ratio = triangle.scale[-1] / triangle.scale[:-1]
    slopes = standardized * xp.broadcast_to(ratio, standardized.shape)
    if not intercept:
        return slopes
    constant = sum(
        part[-1] - times(slopes, part[:-1]) for part in (triangle.shift, triangle.centre)
    )
    return xp.concatenate([xp.asarray(constant)[..., None], slopes], axis=-1)


def covariance_root(
    triangle: Triangle, solution: Solution, weight: float, intercept: bool
) -> Array:
    """A matrix A with A Aᵀ = (XᵀWX)⁻¹, and zero rows for aliased columns.

    ``weight`` is the sum of the weights, or the number of rows.
    """
    xp = namespace(solution.coef)
    root = xp.where(solution.kept[:, None], solution.inverse / triangle.scale[:-1, None], 0)
    if not intercept:
        return root
    mean = (triangle.shift + triangle.centre)[:-1]
    first = xp.concatenate([xp.full(1, weight**-0.5, dtype=root.dtype), -times(mean, root)])
    return xp.concatenate([first[None], xp.pad(root, ((0, 0), (1, 0)))])
