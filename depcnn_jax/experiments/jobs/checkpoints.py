"""A training loop's progress on disk, and the signals that wait for it to be saved."""

import contextlib
import logging
import signal
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FrameType
from typing import Any

import jax

from depcnn_jax import migrations
from depcnn_jax.settings import JobSettings
from depcnn_jax.support import hosts, storage
from depcnn_jax.support.arrays import load_arrays, save_arrays
from depcnn_jax.support.errors import brief
from depcnn_jax.training.progress import Checkpointer, EpochLog, TrainingProgress
from depcnn_jax.trees.errors import UserError

log = logging.getLogger(__name__)

FORMAT = 2
REFIT_FOLDER = "refit"
_ARRAYS = ("state", "best_params", "frozen")
_SECONDS_WORTH_SAVING = 10  # A small network's epoch is quicker than its checkpoint.
_PROFILED_CALL = 2  # The first one compiles.


class FolderCheckpointer(Checkpointer):
    """Keeps a loop's history, its TensorBoard events, and its two newest good checkpoints.

    Args:
        check_lock: Fails if another job has taken the folder. It is called before each write.
    """

    def __init__(self, folder: Path, job: JobSettings, check_lock: Callable[[], None]) -> None:
        self._folder, self._job, self._check_lock = folder, job, check_lock
        self._checkpoints = folder / "checkpoints"
        self._last_good: Path | None = None
        self._saved_at, self._calls = time.perf_counter(), 0
        self._signal = 0  # The number of the one that is put off.

    @hosts.on_first
    def restore(self) -> TrainingProgress:
        """Returns the newest checkpoint that is whole."""
        self._saved_at = time.perf_counter()
        for path in reversed(self._paths()):
            if cause := storage.damage(path):  # Orbax would load altered numbers.
                log.warning("Passing over the damaged checkpoint %s (%s)", path, cause)
                continue
            counts = storage.read_json(path / "progress.json")
            if (stored_format := counts.pop("format")) > FORMAT:
                raise UserError(f"{path} is from a newer version; upgrade depcnn_jax")
            arrays = migrations.checkpoint_arrays(load_arrays(path / "arrays"), stored_format)
            self._last_good, progress = path, TrainingProgress(**counts, **arrays)
            log.info("Resuming after %s", progress.place)
            self.log_epochs(progress)
            return progress
        if (self._folder / "history.jsonl").exists():
            log.warning("There is no checkpoint to resume from, so training starts again")
        return TrainingProgress()

    def for_refit(self) -> "FolderCheckpointer":
        hosts.on_first((folder := self._folder / REFIT_FOLDER).mkdir)(exist_ok=True)
        return FolderCheckpointer(folder, self._job, self._check_lock)

    def is_due(self, progress: TrainingProgress, ends_epoch: bool = False) -> bool:
        epochs, seconds = self._job.checkpoint_epochs, self._job.checkpoint_seconds
        if ends_epoch and not epochs:
            seconds = min(seconds, _SECONDS_WORTH_SAVING)
        elif ends_epoch and len(progress.history) % epochs == 0:
            return True
        is_late = time.perf_counter() - self._saved_at >= seconds
        return bool(hosts.largest(is_late and hosts.is_first())[0])  # One clock decides for all.

    @hosts.on_first
    def save(self, progress: TrainingProgress) -> None:
        """Adds a checkpoint, whole or not at all, and only then removes older ones."""
        self._check_lock()
        older = self._paths()
        path = self._checkpoints / f"{int(older[-1].name) + 1 if older else 1:06}"
        counts = {"format": FORMAT, **vars(progress)}
        arrays = {name: counts.pop(name) for name in _ARRAYS}
        try:
            self._checkpoints.mkdir(exist_ok=True)
            with storage.atomic(path) as scratch:
                scratch.mkdir()
                save_arrays(scratch / "arrays", arrays)
                storage.write_json(scratch / "progress.json", counts)
                storage.write_checksums(scratch)
        except OSError as error:
            raise UserError(
                f"cannot write a checkpoint in {self._checkpoints} ({brief(error)}); "
                "check the disk and its free space, and run the same command to go on"
            ) from None
        for stale in set(older) - {self._last_good}:
            storage.remove(stale)
        self._last_good, self._saved_at = path, time.perf_counter()

    def prune(self, keeps_newest: bool) -> None:
        """Once the run is finished, removes all checkpoints, or all but the newest whole one."""
        if not keeps_newest:
            return storage.remove(self._checkpoints)
        whole = (path for path in reversed(self._paths()) if not storage.damage(path))
        for stale in set(self._paths()) - {next(whole, None)}:
            storage.remove(stale)

    @hosts.on_first
    def log_epochs(self, progress: TrainingProgress) -> None:
        """Whole files are written, and none appended to, so that no line is torn or repeated."""
        self._check_lock()
        for stage, history in progress.logs.items():
            storage.write_json_lines(self._folder / f"{stage}.jsonl", history)
            folder = self._folder / "tensorboard" / stage.replace("history", "training")
            for entry in history:
                events = folder / f"events.out.tfevents.{entry['epoch']:06}"
                if entry is history[-1] or not events.exists():
                    _write_scalars(events, entry)

    @contextlib.contextmanager
    def deferring_signals(self) -> Iterator[Callable[[], bool]]:
        """Only notes SIGTERM or Ctrl-C, and at the end lets it take effect in all processes."""
        self._signal = 0

        def note(number: int, _: FrameType | None) -> None:
            self._signal = number
            # Schedulers may send SIGTERM twice, so only Ctrl-C can cut a save short.
            if number == signal.SIGINT:
                signal.signal(number, handlers[number])

        def has_come() -> bool:
            [anywhere] = hosts.largest(self._signal)
            self._signal = self._signal or anywhere
            return bool(anywhere)

        is_main_thread = threading.current_thread() is threading.main_thread()
        handlers: dict[int, Any] = {
            number: signal.getsignal(number)
            for number in (signal.SIGINT, signal.SIGTERM)
            if is_main_thread and signal.getsignal(number) not in (signal.SIG_IGN, None)
        }
        for number in handlers:
            signal.signal(number, note)
        try:
            yield has_come
            has_come()  # One may have come during the last save.
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
        if self._signal:
            if callable(handler := handlers.get(self._signal)):
                handler(self._signal, None)  # For Ctrl-C, this raises KeyboardInterrupt.
            raise SystemExit(128 + self._signal)

    def is_signalled(self) -> bool:
        return bool(self._signal)

    @contextlib.contextmanager
    def profiling(self, wait: Callable[[], Any]) -> Iterator[None]:
        self._calls += 1
        if not (self._job.profile and self._calls == _PROFILED_CALL and hosts.is_first()):
            yield
            return
        log.info("Profiling these steps into %s", self._folder / "tensorboard")
        with jax.profiler.trace(self._folder / "tensorboard"):
            yield
            wait()

    def _paths(self) -> list[Path]:
        paths = (path for path in self._checkpoints.glob("*") if path.name.isdecimal())
        return sorted(paths, key=lambda path: int(path.name))


def _write_scalars(path: Path, entry: EpochLog) -> None:
    from tensorboard.compat.proto.event_pb2 import Event  # Slow to import, and only for training.
    from tensorboard.summary.writer.record_writer import RecordWriter

    scalars = {"loss": entry["loss"], "train_seconds": entry["train_seconds"]}
    scalars |= {f"dev/{name}": score for name, score in entry["dev"].items()}
    values = [{"tag": tag, "simple_value": value} for tag, value in scalars.items()]
    event = Event(wall_time=time.time(), step=entry["epoch"], summary={"value": values})
    path.parent.mkdir(parents=True, exist_ok=True)
    with storage.atomic(path) as scratch, scratch.open("wb") as file:
        RecordWriter(file).write(event.SerializeToString())
