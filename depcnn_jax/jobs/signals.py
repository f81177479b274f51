"""Puts off SIGTERM and Ctrl-C until the work in hand is saved."""

import signal
import threading
from types import FrameType
from typing import NoReturn, Self


class HeldSignals:
    """A context in which the first signal is only noted, in `received`."""

    def __enter__(self) -> Self:
        self.received = 0
        is_main = threading.current_thread() is threading.main_thread()
        self._handlers = {
            number: signal.signal(number, self._note)
            for number in (signal.SIGINT, signal.SIGTERM)
            if is_main and signal.getsignal(number) not in (signal.SIG_IGN, None)
        }
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        self._release()
        if self.received and not failure:
            self.deliver(self.received)

    def deliver(self, number: int) -> NoReturn:
        """Ends the program as the signal would have, with the shell's status for it."""
        if callable(handler := self._handlers.get(signal.Signals(number))):
            handler(number, None)  # For Ctrl-C, this raises KeyboardInterrupt.
        raise SystemExit(128 + number)

    def _note(self, number: int, _: FrameType | None) -> None:
        self.received = number
        # Schedulers may send SIGTERM twice, so only Ctrl-C can cut a save short.
        if number == signal.SIGINT:
            signal.signal(number, self._handlers[signal.SIGINT])

    def _release(self) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
