"""Choose padded lengths that waste little, and that data of about the same size shares."""

from jreg._engine.runtime.runner import round_down


def round_finely(count: int) -> int:
    """Round up to a number with at most three leading bits, which adds under a quarter."""
    step = round_down(count // 4)
    return -(-count // step) * step
