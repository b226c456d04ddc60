"""The shares of a column's length that may be error, below which it adds no rank."""

# For data, as in R's lm.
DEFAULT_TOL = 1e-7
# For columns that are exact, but for the arithmetic done on them.
EXACT_TOL = 1e-11
# No column is aliased while the VIFs, each times its column's squared tolerance, sum to less.
FAR_FROM_ALIASED = 0.1
