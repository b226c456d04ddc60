"""Refuse data that would give a wrong fit, with an error that names the cause.

The names below are all the guesses that jreg makes about messy data, each beside what it looks for.
"""

# ruff: noqa: F401
from jreg._design.checks.exports import (
    Totals,  # A row at either end of the data sums or averages the others.
    blank_columns,  # Separators at the ends of lines made empty columns, which `.` leaves out.
    misreading,  # A name is absent because of spaces, title rows or the wrong separator.
    refuse_row_numbers,  # `.` took in row numbers that were saved as a column.
)
from jreg._design.checks.text import (
    are_codes,  # Digits with leading zeros are labels, and not numbers.
    refuse_dates_or_identifiers,  # `.` took in text that was not meant as a factor.
    refuse_doubtful_levels,  # Levels differ only in case, or one stands for a missing value.
    refuse_mostly_numbers,  # A unit, a decimal comma or a stray word made numbers into text.
    refuse_same_names,  # A level is there both as a number and as text.
    refuse_stray_spaces,  # Levels differ only in the spaces round them.
)
