"""A run's progress on disk: its checkpoints, history, TensorBoard scalars and profile."""

import contextlib
import logging
import time
from pathlib import Path
from typing import Any

import jax
from ml_collections import ConfigDict

from depcnn_jax.storage import atomic, write_json_lines
from depcnn_jax.training import hosts
from depcnn_jax.training.checkpoints import Checkpoint, Checkpoints
from depcnn_jax.training.loop import Journal
from depcnn_jax.training.workdir import Workdir

log = logging.getLogger(__name__)

_PROFILED_CALL = 2  # The first one compiles.


class WorkdirJournal(Journal):
    """Keeps a fit's progress in a folder of a workdir, as the `job.*` config keys say.

    Attributes:
        earlier: The time that earlier attempts spent on the fit, up to their last checkpoint.
    """

    def __init__(self, workdir: Workdir, folder: Path, job: ConfigDict) -> None:
        self._workdir, self._folder, self._job = workdir, folder, job
        self._checkpoints = Checkpoints(folder / "checkpoints")
        self._start = self._saved_at = time.perf_counter()
        self._calls, self.earlier = 0, 0.0

    @hosts.on_first
    def resume(self) -> Checkpoint:
        self._start = self._saved_at = time.perf_counter()
        checkpoint = self._checkpoints.newest() or Checkpoint()
        if checkpoint.logs:
            log.info("Resuming after %s", checkpoint.place)
            self.earlier = checkpoint.elapsed
            self.publish(checkpoint)
        elif (self._folder / "history.jsonl").exists():
            log.warning("There is no checkpoint to resume from, so training starts again")
        return checkpoint

    def is_due(self, checkpoint: Checkpoint) -> bool:
        if checkpoint.steps == 0 and len(checkpoint.history) % self._job.checkpoint_epochs == 0:
            return True
        waited = time.perf_counter() - self._saved_at
        return hosts.is_first() and waited >= self._job.checkpoint_seconds

    @hosts.on_first
    def save(self, checkpoint: Checkpoint) -> None:
        self._workdir.check_lock()
        checkpoint.elapsed = self.earlier + time.perf_counter() - self._start
        self._checkpoints.save(checkpoint)
        self._saved_at = time.perf_counter()

    @hosts.on_first
    def publish(self, checkpoint: Checkpoint) -> None:
        """Whole files are written, and none appended to, so that no line is torn or repeated."""
        self._workdir.check_lock()
        for stage, lines in checkpoint.logs.items():
            write_json_lines(self._folder / f"{stage}.jsonl", lines)
            folder = self._folder / "tensorboard" / stage.replace("history", "training")
            for line in lines:
                events = folder / f"events.out.tfevents.{line['epoch']:06}"
                if line is lines[-1] or not events.exists():
                    _write_scalars(events, line)

    def watching(self) -> contextlib.AbstractContextManager:
        self._calls += 1
        if self._job.profile and self._calls == _PROFILED_CALL and hosts.is_first():
            log.info("Profiling these steps into %s", self._folder / "tensorboard")
            return jax.profiler.trace(self._folder / "tensorboard")
        return contextlib.nullcontext()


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
