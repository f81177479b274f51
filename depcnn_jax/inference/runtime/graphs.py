"""Runs ONNX graphs, on every core.

Each call has one thread, and calls run side by side. ONNX Runtime's own threads would not survive
a fork, and would spin on the cores that featurizing needs.
"""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

_T = TypeVar("_T")

_MOST_THREADS = 8  # Featurizing, which has one, cannot keep more of them busy.


class Graph:
    """An ONNX file, which is opened when it is first run. Threads may share it.

    Args:
        keeps_memory: Whether a call's memory is kept for the next, which saves asking the system
            for its pages again. That suits only a graph whose inputs are always small.
    """

    def __init__(self, path: Path, keeps_memory: bool = False) -> None:
        self._path, self._keeps_memory = path, keeps_memory
        self._opened: tuple[Any, list[tuple[str, list[str]]]] | None = None

    def __call__(self, output: str, **inputs: Any) -> np.ndarray:
        """Computes one output. An input such as `packed.batches.0.index` is found by that path."""
        # Threads that come at once may each open it. A lock could be copied, held, by a fork.
        session, paths = self._opened = self._opened or self._open()
        arrays = {name: functools.reduce(_part, path, inputs) for name, path in paths}
        return session.run([output], arrays)[0]

    def _open(self) -> tuple[Any, list[tuple[str, list[str]]]]:
        # Its builds otherwise write an id into the home folder, and report their use to Microsoft.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.enable_cpu_mem_arena = self._keeps_memory
        options.log_severity_level = 3  # Only errors.
        session = onnxruntime.InferenceSession(self._path, options, ["CPUExecutionProvider"])
        return session, [(each.name, each.name.split(".")) for each in session.get_inputs()]


def _part(whole: Any, key: str) -> Any:
    if isinstance(whole, dict):
        return whole[key]
    return whole[int(key)] if key.isdecimal() else getattr(whole, key)


def started(calls: Sequence[Callable[[], _T]]) -> Iterator[_T]:
    """Starts the calls on other threads, and yields their results in order when asked."""
    if len(calls) > 1 and (pool := _pool()):
        with contextlib.suppress(RuntimeError):  # Once the main thread has ended, none can start.
            return _finished(calls, list(map(pool.submit, calls)))
    return (call() for call in calls)


def _finished(calls: Sequence[Callable[[], _T]], futures: list[Future[_T]]) -> Iterator[_T]:
    """Takes back the calls that have not begun, from the last, and makes them in this thread."""
    made_here: list[_T] = []
    while futures and futures[-1].cancel():
        futures.pop()
        made_here.append(calls[len(futures)]())
    yield from (future.result() for future in futures)
    yield from reversed(made_here)


@functools.cache
def _pool() -> ThreadPoolExecutor | None:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    asked = os.environ.get("OMP_NUM_THREADS", "")
    threads = int(asked) if asked.isdecimal() else min(cores or 1, _MOST_THREADS)
    # The caller is one of them. With no core of its own, its featurizing would hold up the rest.
    return ThreadPoolExecutor(threads - 1, "predict") if threads > 1 else None


if hasattr(os, "register_at_fork"):  # A child has none of its parent's threads.
    os.register_at_fork(after_in_child=_pool.cache_clear)
