"""Work that a second thread does while the first waits for the compiler or the device."""

import concurrent.futures
import contextlib
import contextvars
import threading
from collections.abc import Callable, Iterator
from typing import TypeVar

_SECONDS_TO_STOP = 2
_R = TypeVar("_R")
_abandoned = contextvars.ContextVar[threading.Event | None]("abandoned", default=None)


@contextlib.contextmanager
def in_background(work: Callable[[], _R]) -> Iterator[Callable[[], _R]]:
    """Starts `work`, and yields a function that waits for its result, or raises its error.

    Leaving the context abandons unfinished work, which ends at its next `stop_if_abandoned`. Import
    what it needs first, since two threads that import one package can each get half of it.
    """
    future, abandoned = concurrent.futures.Future[_R](), threading.Event()

    def run() -> None:
        _abandoned.set(abandoned)
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    # Unlike an executor's thread, a daemon does not hold up the exit after Ctrl-C.
    thread = threading.Thread(target=contextvars.copy_context().run, args=[run], daemon=True)
    thread.start()
    try:
        yield future.result
    finally:
        abandoned.set()
        thread.join(_SECONDS_TO_STOP)


def stop_if_abandoned() -> None:
    """Ends background work that nobody waits for. In any other thread it does nothing."""
    if (abandoned := _abandoned.get()) and abandoned.is_set():
        raise concurrent.futures.CancelledError
