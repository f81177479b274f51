"""JAX's threads do not survive a fork, so a child that used its parent's JAX would hang."""

import os

from depcnn_jax.trees.errors import UserError

_first_user: int | None = None  # The process in which this package started JAX.


def refuse_forked_process() -> None:
    """Comes before each use of JAX, and fails in a process forked since the first."""
    global _first_user
    _first_user = _first_user or os.getpid()
    if _first_user != os.getpid():
        raise UserError(
            "this process was forked after JAX had started, and JAX would hang in it; load the "
            "model in each worker and not before the fork (leave out gunicorn's --preload), or "
            'start workers with multiprocessing.get_context("spawn")'
        )
