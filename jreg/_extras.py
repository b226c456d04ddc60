"""Say how to install an optional dependency that is missing."""

import contextlib
from collections.abc import Iterator

from jreg.errors import JregError


class MissingExtraError(JregError, ModuleNotFoundError):
    """A submodule needs a package that is not installed."""


@contextlib.contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wrap the imports of ``jreg.<extra>``, whose dependencies are the extra of that name."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"jreg.{extra} needs an extra that is not installed ({error}). In a clone of jreg, "
            f'run: pip install ".[{extra}]"',
            name=error.name,
        ) from error
