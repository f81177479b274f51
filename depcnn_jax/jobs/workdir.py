"""A run's folder, which only that run, and one job at a time, may write to."""

import contextlib
import json
import logging
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from flax import traverse_util

from depcnn_jax.errors import UserError
from depcnn_jax.jobs import hosts, provenance
from depcnn_jax.jobs.lock import locked
from depcnn_jax.settings import RunSettings
from depcnn_jax.storage import (
    atomic,
    check_renames,
    read_json,
    read_json_lines,
    remove,
    remove_scratch,
    write_json,
)
from depcnn_jax.tasks import TASKS

log = logging.getLogger(__name__)

FORMAT = 1
EDITION = 2  # Of the shipped configs' defaults. A run keeps those that it began with.

_PROGRESS = ("history.jsonl", "pretraining.jsonl", "checkpoints", "tensorboard")
_RESULTS = ("metrics.json", "scores.json", "predictions.jsonl", "evidence.json", "report.html")
_PARTS = ("", "member*/", "fold*/", "fold*/member*/")
_EPOCHS = "config.train.epochs"


class Workdir:
    """The folder of the run that has these settings."""

    def __init__(self, path: Path, settings: RunSettings) -> None:
        self.path, self._settings = path, settings
        self._run = _described(settings)
        self._results = (*_RESULTS, *TASKS[settings.task].file_names)
        self.check_lock: Callable[[], None] = lambda: None
        self._check_place()

    @property
    def members(self) -> list[Path]:
        """Where each member of an ensemble keeps its progress. The first is the single model."""
        count = self._settings.ensemble
        return [self.path, *(self.path / f"member{number}" for number in range(1, count))]

    def fold(self, number: int) -> Path:
        """Where a fold of a cross-validation has its own workdir."""
        return self.path / f"fold{number}"

    def check_inputs(self, inputs: dict[str, str]) -> None:
        """Refuses to go on if the data, parser or vectors are not those that the run began with."""
        self._run["inputs"] = inputs
        first = hosts.on_first(lambda: self._run)()
        with hosts.together():
            if differing := _differences(self._run, first):
                raise UserError(f"this process differs from the first in {', '.join(differing)}")
        self._saved_epochs()

    @hosts.on_first
    def finished(self) -> dict[str, Any] | None:
        """Returns the run's metrics if it has come to its end and scored test. They come last."""
        metrics, epochs = self.path / "metrics.json", self._settings.train.epochs
        found = read_json(metrics) if self._saved_epochs() == epochs and metrics.exists() else {}
        return found if "test" in found else None

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Keeps other jobs out."""
        with contextlib.ExitStack() as stack:
            self._acquire(stack)
            yield

    @hosts.on_first
    def start(self) -> None:
        """Records the run, and clears the results of a shorter or an unfinished attempt at it."""
        self.check_lock()
        for name in self._results:  # In this order, no kill leaves old metrics beside a new config.
            remove(self.path / name)
        origins = self.provenance()
        if any(origin["source"] != provenance.SOURCE for origin in origins):
            log.warning("Other code of depcnn_jax began this run; its provenance will list both")
        origins += [provenance.current()] * (provenance.current() not in origins)
        description = {"format": FORMAT, **self._run, "provenance": origins}
        description["edition"] = 1 if stored_edition(self.path) == 1 else EDITION
        description["versions"] = provenance.versions()
        write_json(self.path / "config.json", description)
        for folder in self.members:
            folder.mkdir(exist_ok=True)

    def provenance(self) -> list[dict[str, str | None]]:
        """Returns each source and backend that has worked on the run."""
        if not (path := self.path / "config.json").exists():
            return []
        return read_json(path).get("provenance", [provenance.UNRECORDED])

    @contextlib.contextmanager
    def new_model(self) -> Iterator[Path]:
        """Yields the path of a model folder to make, which then takes the place of the last one."""
        self.check_lock()
        with atomic(self.path / "model") as scratch:
            yield scratch
            remove(self.path / "model")

    @hosts.on_first
    def _acquire(self, stack: contextlib.ExitStack) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        self.check_lock = stack.enter_context(locked(self.path))
        for folder in self.members:
            remove_scratch(folder / "checkpoints")
            remove_scratch(folder)
        check_renames(self.path)

    @hosts.on_first
    def _check_place(self) -> None:
        existing = next(p for p in (self.path, *self.path.absolute().parents) if p.exists())
        if not existing.is_dir():
            raise UserError(f"{existing} is a file; name a folder with --workdir")
        if not self.finished() and not os.access(existing, os.W_OK):
            raise UserError(f"cannot write in {existing}; name another folder with --workdir")

    @hosts.on_first
    def _saved_epochs(self) -> int:
        """Returns the epochs that this run was last given, and refuses a folder with another."""
        names = ("config.json", *_PROGRESS, "model", *self._results)
        if not (taken := [name for name in names if (self.path / name).exists()]):
            return 0
        try:
            saved = read_json(self.path / "config.json")
            is_newer, epochs = saved["format"] > FORMAT, saved["config"]["train"]["epochs"]
            differing = _differences(self._run, {part: saved[part] for part in self._run})
        except (OSError, ValueError, LookupError, TypeError):
            raise UserError(
                f"{self.path} already holds {taken[0]}, from something else; name another --workdir"
            ) from None
        if is_newer:
            raise UserError(f"{self.path} is from a newer version; upgrade depcnn_jax")
        metrics = self.path / "metrics.json"
        if not (metrics.exists() and "test" in read_json(metrics)):  # The review comes last.
            differing = [key for key in differing if not key.startswith("config.review.")]
        if _EPOCHS in differing and self._settings.train.schedule != "constant":
            differing[differing.index(_EPOCHS)] += " (over which its learning rate decays)"
        elif _EPOCHS in differing:
            differing.remove(_EPOCHS)
            if self._settings.train.epochs < (done := self._epochs_done()):
                differing.append(f"{_EPOCHS} (it has done {done})")
        if differing:
            raise UserError(
                f"{self.path} holds another run, which differs in {', '.join(differing)}; "
                "name another --workdir, or delete that one"
            )
        return epochs

    def _epochs_done(self) -> int:
        logs = [log for part in _PARTS for log in self.path.glob(f"{part}history.jsonl")]
        return max((line["epoch"] for log in logs for line in read_json_lines(log)), default=0)


def stored_configs(folder: Path) -> list[Path]:
    """Returns the `config.json` of a workdir and its folds; for a fold, those of the others too."""
    whole = folder.parent if re.fullmatch(r"fold\d+", folder.name) else folder
    return [*folder.glob("config.json"), *sorted(whole.glob("fold*/config.json"))]


def stored_edition(folder: Path) -> int | None:
    """Returns the earliest edition of defaults that a workdir or its folds began with, if any."""
    editions = []
    for path in stored_configs(folder):
        with contextlib.suppress(OSError, ValueError, AttributeError):  # A run will refuse it.
            editions.append(read_json(path).get("edition", 1))
    return min(editions, default=None)


def _described(settings: RunSettings) -> dict[str, Any]:
    return {"config": json.loads(json.dumps(settings.to_dict()))}  # As it will read back.


def _differences(*runs: dict[str, Any]) -> list[str]:
    """Lists the keys in which two runs differ, but for those of `job`, which change no result.

    A run from before a key existed has it at its default.
    """
    defaults = _described(RunSettings())
    older, *flat = (traverse_util.flatten_dict(run, sep=".") for run in (defaults, *runs))
    ours, theirs = (older | run for run in flat)
    keys = (key for key in sorted(ours | theirs) if not key.startswith("config.job."))
    return [key for key in keys if ours.get(key) != theirs.get(key)]
