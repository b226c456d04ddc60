"""Give the old path of these names, until their users import the new one."""

from jreg._design.checks import refuse_stray_spaces  # noqa: F401
