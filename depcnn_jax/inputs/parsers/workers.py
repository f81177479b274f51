"""Spreads slow work over the cores, in processes that never outlive their parent."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import joblib
import psutil

from depcnn_jax.trees.errors import UserError

_T = TypeVar("_T")
_R = TypeVar("_R")

_BATCHES_PER_WORKER = 4  # Fewer take less time than loading a parser does.
_BYTES_PER_WORKER = 1.5e9


def worker_count(batches: int) -> int:
    """Returns one for each core that this job may use, as far as the work and the memory go."""
    room = int(psutil.virtual_memory().available / _BYTES_PER_WORKER)
    return max(1, min(joblib.cpu_count(), batches // _BATCHES_PER_WORKER, room))


def in_workers(function: Callable[[_T], _R], batches: Sequence[_T], count: int) -> Iterator[_R]:
    """Yields the result for each batch, in any order."""
    # Unlike `multiprocessing`, joblib does not run the user's script again in each worker.
    pool = joblib.Parallel(
        count,
        return_as="generator_unordered",
        batch_size=1,
        idle_worker_timeout=2,  # Their memory is then free for training.
        initializer=_follow,
        initargs=(os.getpid(),),
    )
    try:
        yield from pool(map(joblib.delayed(function), batches))
    except joblib.externals.loky.BrokenProcessPool:
        raise UserError(
            f"one of {count} parsing processes was killed, most likely for lack of memory; "
            "set LOKY_MAX_CPU_COUNT to fewer, and run the same command to go on"
        ) from None


def _follow(parent: int) -> None:
    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent reports it, and stops the workers.
    threading.Thread(target=watch, daemon=True).start()
