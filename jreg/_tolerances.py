"""Set the alias tolerances: the share of a column's length within which it adds no rank."""

# Data gets the tolerance of R's lm.
DEFAULT_TOL = 1e-7
# Exact columns hold only the error of the arithmetic on them, which this leaves about 5e4 eps.
EXACT_TOL = 1e-11
# No column is aliased while the VIFs, each times its column's squared tolerance, sum to less than
# this. That sum bounds the share that `solve.independent` compares with 0.5, so a factor of 5 is to
# spare for the error in the VIFs. A lower value would only run the full rule more often.
FAR_FROM_ALIASED = 0.1
