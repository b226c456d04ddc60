"""Judge text that may have been meant as numbers, dates, missing values or one level."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from jreg._design.wording import listing
from jreg.errors import DataError

_SIGNS, _CURRENCIES = r"-+\u2212\u2013", "$€£¥₹"
_DIGITS = r"[.,]?\d[\d.,'\u2019\s]*([eE][-+]?\d+)?"
_WRITTEN_NUMBER = re.compile(rf"[{_SIGNS}{_CURRENCIES}(<>'\s]*{_DIGITS}[-%{_CURRENCIES})*\s]*")
_AMOUNT = re.compile(rf"\s*[{_SIGNS}]?(\D{{0,4}}?){_DIGITS}(\D{{0,8}})")
_WRITTEN_DATE = re.compile(
    r"\s*(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/. ](\d\d?|[^\W\d]{3,9})[-/. ]\d{2,4}"
    r"|[^\W\d]{3,9}\.? \d\d?, \d{4})([ T].*)?"
)
_PLACEHOLDER = re.compile(
    r"\s*(|[?.*]|[-\u2013\u2014]+|#?n[/.]?a\.?|#[\w/]+[!?]|\\N|nan|null|none|missing)\s*",
    re.IGNORECASE,
)
# These are also the names of real levels: a region, a grade, a category made on purpose.
_MAY_BE_LEVELS = frozenset({"na", "nan", "none", "missing", "*"})


def is_written_date(values: Iterable[object]) -> bool:
    return all(isinstance(value, str) and _WRITTEN_DATE.fullmatch(value) for value in values)


def refuse_mostly_numbers(
    name: str, text: Sequence[str], unread: np.ndarray, counts: np.ndarray
) -> None:
    """``text`` has a column's distinct values, of which those marked did not parse as numbers."""
    placeholder = np.array([bool(_PLACEHOLDER.fullmatch(value)) for value in text])
    written = np.array([bool(_WRITTEN_NUMBER.fullmatch(value)) for value in text])
    numeric = (written | ~unread | _amounts(text)) & ~placeholder
    words = ~numeric & ~placeholder
    many_distinct = numeric.sum() > max(10, words.sum())
    if many_distinct or counts[numeric].sum() > counts[words].sum():
        raise DataError(
            f"Column {name!r} is mostly numbers but also holds "
            f"{listing(np.array(text, dtype=object)[unread])}. "
            "Convert it to numbers (pandas.read_csv takes na_values=, decimal= and thousands=) "
            "or drop those rows, or wrap it in factor() if these are categories."
        )


def _amounts(text: Sequence[str]) -> bool:
    """Whether these are numbers with one unit, such as 1.5 kg, and too many to be doses."""
    if len(text) <= 10:
        return False
    units = {match and (match[1], match[3].strip()) for match in map(_AMOUNT.fullmatch, text)}
    if len(units) > 1 or not (unit := units.pop()):
        return False
    return bool(unit[1]) or any("." in value or "," in value for value in text)


def refuse_stray_spaces(name: str, levels: Sequence[Any]) -> None:
    if alike := _alike(levels, lambda level: " ".join(str(level).split())):
        raise DataError(
            f"{name!r} has {listing(alike)}, which would count as different levels. "
            "Make them one, for example with .astype('string').str.strip() on the column."
        )


def refuse_doubtful_levels(name: str, levels: Sequence[Any]) -> None:
    """For text that becomes a factor unasked."""
    text = [level for level in levels if isinstance(level, str)]
    # Single letters differ by case on purpose, unless they are initials such as m and f.
    initials = set(map(str.casefold, text)) <= set("mfynt")
    if alike := _alike((v for v in text if len(v) > 1 or initials), _plainly_spelt):
        raise DataError(
            f"Column {name!r} has {listing(alike)}, which differ only in case or spelling. Make "
            "them one, for example with .replace(), or wrap the column in factor() if they are "
            "different levels."
        )
    real = _MAY_BE_LEVELS | ({"-", "--"} if "+" in text else set())
    if gaps := [v for v in text if _PLACEHOLDER.fullmatch(v) and v.strip().lower() not in real]:
        raise DataError(
            f"Column {name!r} holds {listing(gaps)}, which may stand for a missing value. Make it "
            "one (pandas.read_csv takes na_values=), or wrap the column in factor() if it is a "
            "level."
        )


def _plainly_spelt(level: str) -> str:
    folded = unicodedata.normalize("NFKC", level).casefold()
    return "".join(filter(str.isprintable, folded)).rstrip(".")


def _alike(levels: Iterable[Any], key: Callable[[Any], str]) -> list[Any]:
    groups: dict[str, list[Any]] = {}
    for level in levels:
        groups.setdefault(key(level), []).append(level)
    return next((group for group in groups.values() if len(group) > 1), [])
