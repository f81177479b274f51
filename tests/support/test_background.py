"""Work in a second thread."""

import threading
import time

import pytest

from depcnn_jax.support.background import in_background, stop_if_abandoned


def test_the_work_runs_beside_its_caller():
    meeting = threading.Barrier(2, timeout=60)
    with in_background(meeting.wait) as result:
        assert {meeting.wait(), result()} == {0, 1}


def test_its_error_reaches_the_caller():
    with in_background(lambda: 1 / 0) as result, pytest.raises(ZeroDivisionError):
        result()


def test_an_interrupt_ends_the_work():
    has_ended = threading.Event()

    def endless():
        try:
            while True:
                stop_if_abandoned()
                time.sleep(0.001)
        finally:
            has_ended.set()

    with pytest.raises(KeyboardInterrupt), in_background(endless):
        raise KeyboardInterrupt
    assert has_ended.wait(60)
    stop_if_abandoned()  # The caller goes on.
