"""Refuse to use JAX in a forked process that would hang in it.

A fork copies JAX's runtime but not its threads, so work handed to them never ends.
"""

import os

from jreg.errors import JregError

_lost_threads = False


def _after_fork() -> None:
    global _lost_threads
    # JAX has no public way to ask whether it has started without starting it.
    from jax._src.xla_bridge import backends_are_initialized

    _lost_threads = backends_are_initialized()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def require_live_jax() -> None:
    if _lost_threads:
        raise JregError(
            "This job needs JAX, which cannot run in a process that was forked after JAX had "
            "started. Start the workers with 'spawn', as in "
            "multiprocessing.get_context('spawn').Pool(), or use threads."
        )
