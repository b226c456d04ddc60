"""Serve the one module that still reads a level from here."""

from jreg._api.arguments import read_level  # noqa: F401
