"""Refuse a model whose triangles would not fit in a few gigabytes."""

from jreg._design.checks.fold_rules import DEFAULT_FOLDS
from jreg.errors import TooLargeError

# A triangle of this many columns takes 200 MB, and a fit holds several.
MOST_COLUMNS = 5000
# A search by cross-validation holds about ten arrays of this many numbers, or 1.6 GB.
MOST_FOLD_ENTRIES = 20_000_000
# Every verb that takes folds holds one array of this many numbers, or 400 MB. A search holds four.
MOST_TRIANGLE_ENTRIES = 50_000_000


def check_columns(rows: int, columns: int) -> None:
    """Refuse too many columns, unless the rows are so few that the triangle is small anyway."""
    if min(rows, columns) > MOST_COLUMNS:
        raise TooLargeError(
            f"The model has {columns:,} columns, counting one for each level of a factor; the "
            f"limit is {MOST_COLUMNS:,}. Merge levels or leave terms out."
        )


def check_parts(rows: int, columns: int, variables: int, folds: int) -> None:
    """Refuse folds whose triangles are large, and over twice the data, as factors can make them."""
    most = max(MOST_TRIANGLE_ENTRIES, 2 * rows * variables)
    if min(rows, folds * columns) * columns > most:
        fewer = f"use at most {most // columns**2} folds, " * (most >= 2 * columns**2)
        raise TooLargeError(
            f"{folds:,} folds of {columns:,} columns would hold over {most:,} numbers, which is "
            f"the limit. To fit it, {fewer}merge levels or leave terms out."
        )


def check_searched_folds(rows: int, columns: int, folds: int) -> None:
    most = max(DEFAULT_FOLDS, MOST_FOLD_ENTRIES // max(min(rows, columns) * columns, 1))
    if folds > most:
        raise TooLargeError(
            f"A search holds a triangle of its {columns:,} columns for each of the {folds:,} "
            f"folds, which is too much. Use at most {most:,} folds."
        )
