"""Plot jreg's results with Matplotlib.

A function that draws one panel takes ``ax=`` and returns the Axes. One that draws several returns
the Figure.
"""

from jreg._extras import needs_extra

with needs_extra("plot"):
    from jreg.plot._coefficients import ellipse, partial, ridge, vif
    from jreg.plot._diagnostics import diagnostics
    from jreg.plot._pairs import pairs
    from jreg.plot._polynomials import conditioning, polynomial
    from jreg.plot._searches import criterion, inclusion, subsets
    from jreg.plot._simulation import simulation

__all__ = [
    "conditioning",
    "criterion",
    "diagnostics",
    "ellipse",
    "inclusion",
    "pairs",
    "partial",
    "polynomial",
    "ridge",
    "simulation",
    "subsets",
    "vif",
]
