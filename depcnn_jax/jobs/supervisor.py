"""Runs a training loop as a batch job: checkpoints, signals, history, TensorBoard and profile."""

import contextlib
import logging
import time
from collections.abc import Generator, Iterator, Mapping
from pathlib import Path
from typing import Any

import jax

from depcnn_jax.jobs import hosts
from depcnn_jax.jobs.checkpoints import Checkpoint, Checkpoints
from depcnn_jax.jobs.signals import HeldSignals
from depcnn_jax.jobs.workdir import Workdir
from depcnn_jax.settings import JobSettings
from depcnn_jax.storage import atomic, write_json_lines
from depcnn_jax.training.cohort import train_together
from depcnn_jax.training.history import TrainingProgress
from depcnn_jax.training.loop import Diverged, Pause, TrainingLoop

log = logging.getLogger(__name__)

_PROFILED_CALL = 2  # The first one compiles.


class Supervisor:
    """Keeps one loop's progress in a folder of a workdir.

    Attributes:
        earlier_seconds: What earlier attempts spent on the loop, up to their last checkpoint.
    """

    def __init__(self, workdir: Workdir, folder: Path, job: JobSettings) -> None:
        self._workdir, self._folder, self._job = workdir, folder, job
        self._checkpoints = Checkpoints(folder / "checkpoints")
        self._calls, self._start, self.earlier_seconds = 0, 0.0, 0.0

    def run(self, loop: TrainingLoop) -> None:
        """Takes the loop from its last checkpoint to its end.

        SIGTERM and Ctrl-C take effect once the progress is saved.
        """
        with HeldSignals() as signals, contextlib.closing(self.watch(loop)) as pauses:
            for _ in pauses:
                if signal := hosts.largest(signals.received)[0]:
                    self.stop(loop)
                    signals.deliver(signal)
            [signals.received] = hosts.largest(signals.received)  # One may come in the last save.

    def watch(self, loop: TrainingLoop) -> Generator[Pause]:
        """Is `loop.run()` from the last checkpoint, with the history and checkpoints written."""
        is_new_attempt, self._members = not self._start, len(loop.cohort) or 1
        self._start = self._saved_at = time.perf_counter()
        loop.progress, self._elapsed = self._resume()
        self.earlier_seconds += self._elapsed * is_new_attempt
        # One process scores dev for all, so that all choose the same epoch.
        loop.evaluate = hosts.on_first(loop.evaluate)
        with contextlib.closing(loop.run(lambda: self._profiled(loop))) as pauses:
            for pause in pauses:
                if pause in (Pause.EPOCH, Pause.STAGE):
                    self._publish(loop.progress)
                self._is_saved = bool(hosts.largest(self._is_due(pause, loop.progress))[0])
                if self._is_saved:
                    self._save(loop.snapshot())
                self._is_saved &= pause != Pause.DUE  # Its cohort now takes more steps.
                yield pause

    def stop(self, loop: TrainingLoop) -> None:
        """At a pause, saves whatever the last checkpoint lacks."""
        if not self._is_saved:
            self._save(loop.snapshot())
        log.warning("Stopped after %s", loop.progress.place)

    @hosts.on_first
    def _resume(self) -> Checkpoint:
        if checkpoint := self._checkpoints.newest():
            log.info("Resuming after %s", checkpoint.progress.place)
            self._publish(checkpoint.progress)
        elif (self._folder / "history.jsonl").exists():
            log.warning("There is no checkpoint to resume from, so training starts again")
        return checkpoint or Checkpoint(TrainingProgress())

    def _is_due(self, pause: Pause, progress: TrainingProgress) -> bool:
        is_round = len(progress.history) % self._job.checkpoint_epochs == 0
        if pause == Pause.STAGE or (pause == Pause.EPOCH and is_round):
            return True
        waited = time.perf_counter() - self._saved_at
        return hosts.is_first() and waited >= self._job.checkpoint_seconds

    @hosts.on_first
    def _save(self, progress: TrainingProgress) -> None:
        self._workdir.check_lock()
        elapsed = self._elapsed + (time.perf_counter() - self._start) / self._members
        self._checkpoints.save(Checkpoint(progress, elapsed))
        self._saved_at = time.perf_counter()

    @hosts.on_first
    def _publish(self, progress: TrainingProgress) -> None:
        """Whole files are written, and none appended to, so that no line is torn or repeated."""
        self._workdir.check_lock()
        for stage, lines in progress.logs.items():
            write_json_lines(self._folder / f"{stage}.jsonl", lines)
            folder = self._folder / "tensorboard" / stage.replace("history", "training")
            for line in lines:
                events = folder / f"events.out.tfevents.{line['epoch']:06}"
                if line is lines[-1] or not events.exists():
                    _write_scalars(events, line)

    @contextlib.contextmanager
    def _profiled(self, loop: TrainingLoop) -> Iterator[None]:
        self._calls += 1
        if not (self._job.profile and self._calls == _PROFILED_CALL and hosts.is_first()):
            yield
            return
        log.info("Profiling these steps into %s", self._folder / "tensorboard")
        with jax.profiler.trace(self._folder / "tensorboard"):
            yield
            jax.block_until_ready(loop.trainer.train_state)


def run_together(supervisors: Mapping[TrainingLoop, Supervisor]) -> None:
    """Is `Supervisor.run` for a cohort. A loop that diverges is left at its last checkpoint."""
    with HeldSignals() as signals:
        for live in train_together({loop: own.watch(loop) for loop, own in supervisors.items()}):
            for loop in live if (signal := signals.received) else ():
                with contextlib.suppress(Diverged):
                    supervisors[loop].stop(loop)
            if signal:
                signals.deliver(signal)


def _write_scalars(path: Path, line: dict[str, Any]) -> None:
    from tensorboard.compat.proto.event_pb2 import Event  # Slow to import, and only for training.
    from tensorboard.summary.writer.record_writer import RecordWriter

    scalars = {"loss": line["loss"], "train_seconds": line["train_seconds"]}
    scalars |= {f"dev/{name}": score for name, score in line["dev"].items()}
    values = [{"tag": tag, "simple_value": value} for tag, value in scalars.items()]
    event = Event(wall_time=time.time(), step=line["epoch"], summary={"value": values})
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic(path) as scratch, scratch.open("wb") as file:
        RecordWriter(file).write(event.SerializeToString())
