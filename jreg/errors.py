"""The exceptions that jreg raises."""


class JregError(Exception):
    """Base of every error that jreg raises."""


class InputError(JregError, ValueError):
    """An argument cannot be used as given."""


class FormulaError(InputError):
    """A formula cannot be parsed or evaluated."""


class DataError(InputError):
    """A column holds something that cannot enter a regression."""


class TooLargeError(InputError):
    """A job would take too long or hold too much."""


class CheckpointError(InputError):
    """A checkpoint is damaged, belongs to another search, or cannot be written."""
