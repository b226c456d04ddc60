"""Judge text that may have been meant as numbers, dates, missing values or a single level.

Only plain text is judged. A categorical column, or one inside ``factor()``, is taken as it is.
"""

import itertools
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from jreg._design.formula.expression import Expression
from jreg._design.wording import listing
from jreg.errors import DataError

_SIGNS = r"-+\u2212\u2013"
_DIGITS = r"(?:\d{1,3}(?:[.,'\u2019\s]\d{2,3})*[.,'\u2019\s]\d{3}|\d*)[.,]?\d*(?<=\d)"
# This matches a number in any country's style, such as 1,5 or 1 200.
_WRITTEN_NUMBER = re.compile(rf"[{_SIGNS}']?{_DIGITS}(?:[eE][-+]?\d+)?")
_MONEY_OR_PERCENT = re.compile(rf"[{_SIGNS}($€£¥₹\s]*{_DIGITS}[%$€£¥₹)\s]*")
_AMOUNT = re.compile(rf"[{_SIGNS}]?(\D{{0,4}}?){_DIGITS}(\D{{0,8}})")
_CODE = re.compile(r"0\d+")
_WRITTEN_DATE = re.compile(
    r"\s*(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/. ](\d\d?|[^\W\d]{3,9})[-/. ]\d{2,4}"
    r"|[^\W\d]{3,9}\.? \d\d?, \d{4})([ T].*)?"
)
_PLACEHOLDER = re.compile(
    r"\s*(|\?+|[.*]|[-\u2013\u2014]+|#?n[/.]?a\.?|#[\w/]+[!?]|\\N|nan|null|(?-i:None)|missing)\s*",
    re.IGNORECASE,
)
# These placeholders are also names of real levels, such as a region or a grade, so they pass.
_MAY_BE_LEVELS = frozenset({"na", "nan", "none", "missing", "*", "??"})
# Case tells alleles and genotypes apart: A and a, or AaBb and aabb.
_GENOTYPE = re.compile(r"\w|(([a-z])\W?\2\W?)+", re.IGNORECASE)
# Beside a label such as "3+", numbers pass as levels if they are this few and repeat, or if they
# only count up to this many, as chromosomes do. Both figures are judgements. Higher ones would fit
# more spoilt measurements as factors, and lower ones would refuse more real factors.
_FEW_NUMBERS, _HIGHEST_COUNT = 12, 40
_AS_FACTOR = "convert the column with .astype('category'), or wrap it in factor() in a formula"


def refuse_dates_or_identifiers(column: Expression, levels: Sequence[Any], rows: int) -> None:
    if all(isinstance(level, str) and _WRITTEN_DATE.fullmatch(level) for level in levels):
        found = "holds dates"
    elif len(levels) == rows > 2 or len(levels) > max(10, rows / 2):
        found = f"looks like an identifier, with {len(levels):,} distinct values in {rows:,} rows"
    else:
        return
    raise DataError(
        f"Column {column.name!r} {found} ({listing(levels, 3)}). Drop the column, or leave it "
        f"out of a formula with `- {column.text}`. To use it as a factor, {_AS_FACTOR}."
    )


def are_codes(text: Sequence[str]) -> bool:
    """Tell whether leading zeros show these digits to be labels, as in postal codes."""
    return not any("." in value for value in text) and any(map(_CODE.fullmatch, text))


def refuse_mostly_numbers(
    name: str, text: Sequence[str], numbers: np.ndarray, counts: np.ndarray
) -> None:
    """Refuse numbers that some text kept from being read, but not levels such as 0, 1, 2 and 3+.

    ``text`` has the column's distinct values. For each, ``numbers`` has the number that it spells
    or NaN, and ``counts`` has how many rows hold it.
    """
    read, gap = ~np.isnan(numbers), _matches(_PLACEHOLDER, text)
    misread = _matches(_WRITTEN_NUMBER, text) & ~read
    numeric = read | misread | _matches(_MONEY_OR_PERCENT, text)
    if _have_one_unit(list(itertools.compress(text, ~gap))):
        numeric = ~gap
    labels = ~numeric & ~gap
    if numeric.sum() <= labels.sum():
        return
    counting = np.isin(numbers[numeric], np.arange(_HIGHEST_COUNT + 1)).all()
    few = numeric.sum() <= min(_FEW_NUMBERS, 0.75 * counts[numeric].sum())
    only_gaps = (read | gap).all()
    if misread.any() or only_gaps or not (counting or few or are_codes(text)):
        shown = [text[place] for place in np.argsort(~misread, kind="stable") if not read[place]]
        raise DataError(
            f"Column {name!r} is mostly numbers but also holds {listing(shown)}. Convert it to "
            "numbers: pandas.read_csv takes na_values=, decimal= and thousands=, and "
            f".str.replace() removes a unit. If these are categories, {_AS_FACTOR}."
        )


def _matches(pattern: re.Pattern[str], text: Sequence[str]) -> np.ndarray:
    return np.array([bool(pattern.fullmatch(value)) for value in text], dtype=bool)


def _have_one_unit(text: Sequence[str]) -> bool:
    """Tell whether these are amounts such as 1.5 kg or USD 2.50, and not names such as id1."""
    units = {match and (match[1], match[2].strip()) for match in map(_AMOUNT.fullmatch, text)}
    if len(units) != 1 or not (unit := units.pop()):
        return False
    return bool(unit[1]) or any(re.search(r"\d[.,]\d", value) for value in text)


def refuse_stray_spaces(name: str, levels: Sequence[Any]) -> None:
    refuse_same_names(name, levels)
    if alike := _alike(levels, lambda level: str(level).strip()):
        raise DataError(
            f"Column {name!r} has {listing(alike)}, which would count as different levels. Make "
            f"them one with .astype('string').str.strip(). If they do differ, {_AS_FACTOR}."
        )


def refuse_same_names(name: str, levels: Sequence[Any]) -> None:
    """Refuse levels such as 1 and "1", which would give two coefficients one name."""
    if alike := _alike(levels, str):
        raise DataError(
            f"{name!r} has the levels {listing(alike)}, which have the same name. Make them one "
            "with .astype('string') on the column."
        )


def refuse_doubtful_levels(name: str, levels: Sequence[Any]) -> None:
    refuse_stray_spaces(name, levels)
    text = [level for level in levels if isinstance(level, str)]
    initials = set(map(str.casefold, text)) in ({"m", "f"}, {"y", "n"}, {"t", "f"})
    if alike := _alike((v for v in text if initials or not _GENOTYPE.fullmatch(v)), _plainly_spelt):
        raise DataError(
            f"Column {name!r} has {listing(alike)}, which differ only in case or spelling. Make "
            f"them one with .replace(). If they do differ, {_AS_FACTOR}."
        )
    real = _MAY_BE_LEVELS | ({"-", "--"} if "+" in text else set())
    if gaps := [v for v in text if _PLACEHOLDER.fullmatch(v) and v.strip().lower() not in real]:
        raise DataError(
            f"Column {name!r} holds {listing(gaps)}, which may stand for a missing value. Make it "
            f"one with .replace({gaps!r}, None), or with na_values= in pandas.read_csv. If it is a "
            f"level, {_AS_FACTOR}."
        )


def _plainly_spelt(level: str) -> str:
    folded = " ".join(unicodedata.normalize("NFKC", level).casefold().split())
    return "".join(filter(str.isprintable, folded)).rstrip(".")


def _alike(levels: Iterable[Any], key: Callable[[Any], str]) -> list[Any]:
    groups: dict[str, list[Any]] = {}
    for level in levels:
        groups.setdefault(key(level), []).append(level)
    return next((group for group in groups.values() if len(group) > 1), [])
