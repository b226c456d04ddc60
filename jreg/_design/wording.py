"""Write the phrases that many error messages share."""

import difflib
from collections.abc import Iterable

import numpy as np


def listing(items: Iterable[object], most: int = 5) -> str:
    """Name the first few items for an error message."""
    items = [item.item() if isinstance(item, np.generic) else item for item in items]
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(repr, items[:most])) + more


def suggestion(name: str, known: Iterable[str]) -> str:
    """Return a sentence with the known names nearest to a misspelt one."""
    by_folded = {other.casefold(): other for other in known}
    nearest = difflib.get_close_matches(name.casefold(), by_folded, n=3, cutoff=0.5)
    if nearest:
        return f"Did you mean {listing(by_folded[folded] for folded in nearest)}?"
    return f"The choices are {listing(by_folded.values(), 10)}."
