"""One job at a time in a folder, on any file system.

The system's lock answers at once, and ends with its process. But on a mounted bucket it holds only
within one mount, and on NFS it can outlive a lost node. So the owner also rewrites a note, which
jobs elsewhere watch for signs of life.
"""

import contextlib
import itertools
import logging
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import filelock

from depcnn_jax.support.storage import read_json, write_json
from depcnn_jax.trees.errors import UserError

log = logging.getLogger(__name__)

BEAT_SECONDS = 2.0
SILENT_SECONDS = 30.0

_watched: dict[Path, tuple[dict[str, Any], float]] = {}


def start_watching(folder: Path) -> None:
    """Starts to count its last job's silence, so that the waits for several folders overlap."""
    if (owner := _read(note := folder / ".owner")) and not owner.get("ended"):
        _watched[note] = owner, time.monotonic()


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[Callable[[], None]]:
    """Holds a folder. Yields a check to make before each write, since a paused job can lose it."""
    note = folder / ".owner"
    me = {"job": uuid.uuid4().hex, "host": socket.gethostname(), "pid": os.getpid()}

    def check() -> None:
        if (owner := _read(note)).get("job", me["job"]) != me["job"]:
            raise _in_use(folder, owner)

    def beat() -> None:
        for count in itertools.takewhile(lambda _: not done.wait(BEAT_SECONDS), itertools.count()):
            with contextlib.suppress(OSError, UserError):  # The job's next write reports these.
                check()
                write_json(note, me | {"beat": count})

    with contextlib.ExitStack() as stack:
        mount, is_taken = [me["host"], folder.stat().st_dev], False
        try:
            stack.enter_context(filelock.FileLock(folder / ".lock", 0, fallback_to_soft=False))
            me["locks"] = mount
        except (OSError, NotImplementedError) as error:  # Taken, or this file system has no locks.
            is_taken = isinstance(error, filelock.Timeout)
        owner = _read(note)
        if owner.get("locks") == mount:  # Then the system's lock tells whether it lives.
            if is_taken:
                raise _in_use(folder, owner)
        elif is_taken or (owner and not owner.get("ended")):
            _wait_for_silence(note, owner)
        write_json(note, me)

        done, heart = threading.Event(), threading.Thread(target=beat, daemon=True)
        heart.start()
        try:
            yield check
        finally:
            done.set()
            heart.join()
            with contextlib.suppress(OSError, UserError):
                check()
                # The note stays, so that a paused job whose place this one took stays out.
                write_json(note, me | {"ended": True})


def _wait_for_silence(note: Path, owner: dict[str, Any]) -> None:
    log.info("Waiting %d s to see if the last job in %s is alive", SILENT_SECONDS, note.parent)
    now = time.monotonic()  # By our own clock, as hosts' clocks may differ.
    watched, since = _watched.pop(note, (owner, now))
    deadline = (since if watched == owner else now) + SILENT_SECONDS
    while time.monotonic() < deadline:
        # A note that is gone proves nothing: some mounts delete a file before they replace it.
        if (latest := _read(note)) and latest != owner:
            if latest.get("ended"):
                return
            raise _in_use(note.parent, latest)
        time.sleep(BEAT_SECONDS / 4)


def _read(note: Path) -> dict[str, Any]:
    try:
        return read_json(note)
    except (FileNotFoundError, ValueError):
        return {}


def _in_use(folder: Path, owner: dict[str, Any]) -> UserError:
    who = f"process {owner['pid']} on {owner['host']}"
    return UserError(
        f"another job ({who}) is using {folder}; let it end, or name another --workdir"
    )
