"""Carry a fit from standardized columns back to the data's units."""

from jreg.kernels._core.arrays import Array, namespace, times
from jreg.kernels._core.solve import Solution
from jreg.kernels._core.triangle import Triangle


def coefficients(triangle: Triangle[Array], standardized: Array, intercept: bool) -> Array:
    """Return the intercept, if there is one, and then each column's coefficient."""
    xp = namespace(standardized)
    ratio = triangle.scale[-1] / triangle.scale[:-1]
    slopes = standardized * xp.broadcast_to(ratio, standardized.shape)
    if not intercept:
        return slopes
    constant = sum(
        mean[-1] - times(slopes, mean[:-1]) for mean in (triangle.shift, triangle.centre)
    )
    return xp.concatenate([xp.asarray(constant)[..., None], slopes], axis=-1)


def covariance_root(
    triangle: Triangle[Array], solution: Solution[Array], weight: float, intercept: bool
) -> Array:
    """Return A with A Aᵀ = (XᵀWX)⁻¹, and zero rows if aliased. W's diagonal sums to ``weight``."""
    xp = namespace(solution.coef)
    root = xp.where(solution.kept[:, None], solution.inverse / triangle.scale[:-1, None], 0)
    if not intercept:
        return root
    mean = triangle.mean[:-1]
    first = xp.concatenate([xp.full(1, weight**-0.5, dtype=root.dtype), -times(mean, root)])
    return xp.concatenate([first[None], xp.concatenate([xp.zeros_like(mean)[:, None], root], 1)])
