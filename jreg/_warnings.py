"""Warnings that point at the user's own line."""

import inspect
import warnings


def warn_caller(message: str) -> None:
    """Warn at the nearest frame outside jreg, however deep the call is."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "jreg":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
