"""A run's folder, which only that run, and one job at a time, may write to."""

import contextlib
import json
import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from flax import traverse_util

from depcnn_jax import migrations
from depcnn_jax.experiments.config.loading import base_values
from depcnn_jax.experiments.fitting.fine_tuning import is_large
from depcnn_jax.experiments.fitting.inputs import Inputs
from depcnn_jax.experiments.fitting.precision import with_chosen_dtype
from depcnn_jax.experiments.fitting.results import RunResults
from depcnn_jax.experiments.jobs import provenance, released
from depcnn_jax.experiments.jobs.checkpoints import REFIT_FOLDER, FolderCheckpointer
from depcnn_jax.experiments.jobs.defaults import Defaults
from depcnn_jax.experiments.jobs.lock import locked
from depcnn_jax.experiments.jobs.stages import STAGES_FOLDER, FolderStages
from depcnn_jax.experiments.reporting.pool import with_stage_scores
from depcnn_jax.experiments.reporting.presentation import presentation
from depcnn_jax.experiments.reporting.report import conclusions, report_page
from depcnn_jax.inference import folder as model_folder
from depcnn_jax.inference.model import Model
from depcnn_jax.settings import AUTO, RunSettings
from depcnn_jax.support import hosts, storage
from depcnn_jax.support.scratch import remove_scratch
from depcnn_jax.tasks.base import TASKS, Result, Scores, Task
from depcnn_jax.tasks.evaluation.error_analysis import PerExampleResults
from depcnn_jax.trees.errors import UserError

log = logging.getLogger(__name__)

FORMAT = 3

_PROGRESS = ("history.jsonl", "pretraining.jsonl", "checkpoints", "tensorboard", REFIT_FOLDER)
_RESULTS = ("metrics.json", "scores.json", "predictions.jsonl", "evidence.json", "report.html")
_SUBFOLDERS = ("", "member*/", "fold*/", "fold*/member*/")
_EPOCHS = "config.train.epochs"


class Workdir:
    """The folder of the run that has these settings, and began with these defaults."""

    def __init__(self, path: Path, settings: RunSettings, defaults: Defaults) -> None:
        self.path, self._settings, self._defaults = path, settings, defaults
        self._run: dict[str, Any] = {"config": settings.to_dict()}
        self._presentation = presentation(TASKS[settings.task]())
        self._result_files = (*_RESULTS, *self._presentation.file_names)
        # The first member of an ensemble is the single model, and keeps its progress at the top.
        self._member_folders = [path, *(path / f"member{n}" for n in range(1, settings.ensemble))]
        self._check_lock: Callable[[], None] = lambda: None

    def fold(self, number: int) -> "Workdir":
        """Returns the workdir that a fold of a cross-validation has inside this one."""
        settings = self._settings.at_fold(number)
        return Workdir(self.path / f"fold{number}", settings, self._defaults)

    # Before a run.

    def check(self, inputs: Inputs | None = None) -> None:
        """Refuses a folder that holds another run, or with `inputs` one that began on others."""
        if inputs:
            self._run["inputs"] = migrations.input_identities(
                inputs.identities, inputs.parser.name, self._defaults.release
            )
            first = hosts.on_first(lambda: self._run)()
            with hosts.together():
                if differing := ", ".join(_differences(self._run, first)):
                    raise UserError(f"this process differs from the first in {differing}")
        self._check_place()

    @contextlib.contextmanager
    def held(self) -> Iterator[bool]:
        """Keeps other jobs out, and yields whether the run is finished."""
        with contextlib.ExitStack() as stack:
            if not self._is_finished():  # A finished run needs no lock, and so no right to write.
                self._acquire(stack)
            yield self._is_finished()  # A job may have finished it while we waited for the lock.

    @hosts.on_first
    def announce_finished(self) -> None:
        log.info("%s holds this run, finished", self.path)
        if any(origin["source"] != provenance.SOURCE for origin in self._provenance()):
            log.warning("Other code of depcnn_jax made it; a new workdir repeats it")

    @hosts.on_first
    def start(self) -> None:
        """Records the run, and clears the results of a shorter or an unfinished attempt at it."""
        self._check_lock()
        for name in self._result_files:  # In this order, no kill leaves old metrics as if new.
            storage.withdraw(self.path / name)
        origins = self._provenance()
        if any(origin["source"] != provenance.SOURCE for origin in origins):
            log.warning("Other code of depcnn_jax began this run; its provenance will list both")
        precision, train = {}, self._settings.train
        if train.dtype == AUTO:  # Then the config does not tell it.
            precision = {"dtype": with_chosen_dtype(train, is_large(self._settings)).dtype}
        description = {
            "format": FORMAT,
            **self._run,
            "provenance": _distinct([*origins, provenance.current() | precision]),
            "defaults": self._defaults.to_stored(),
            "versions": provenance.versions(),
        }
        storage.write_json(self.path / "config.json", description)
        for folder in self._member_folders:
            folder.mkdir(exist_ok=True)

    # Writing.

    def checkpointers(self) -> list[FolderCheckpointer]:
        """Returns one for each member of the ensemble."""
        job = self._settings.job
        return [FolderCheckpointer(path, job, self._check_lock) for path in self._member_folders]

    def stages(self) -> FolderStages:
        return FolderStages(self.path, self._check_lock)

    @hosts.on_first
    def save_model(self, model: Model) -> bool:
        """Saves the model unless the run keeps no weights, and tells whether it did."""
        if self._settings.job.keep_weights:
            with self._replacing_model() as folder:
                model_folder.save(model, folder)
        return self._settings.job.keep_weights

    def copy_model(self, other: "Workdir") -> None:
        if (other.path / "model").is_dir():
            with self._replacing_model() as folder:
                storage.copy_folder(other.path / "model", folder)

    def save_scores(self, scores: dict[str, Scores], predictions: list[Result]) -> None:
        self._check_lock()
        storage.write_json_lines(self.path / "predictions.jsonl", predictions)
        if scores.get("test"):  # They are named after it.
            for name, content in self._presentation.files(predictions).items():
                storage.write_text(self.path / name, content)
        storage.write_json(self.path / "scores.json", scores)

    def finish(self, task: Task, results: RunResults) -> None:
        """Writes the report, and last of all the metrics, which mark the run as finished."""
        self._check_lock()
        metrics, per_example = results.metrics, results.per_example
        folds = map(self.fold, range(len(metrics.get("folds", ()))))
        origins = [origin for workdir in (*folds, self) for origin in workdir._provenance()]
        metrics = metrics | conclusions(task, per_example) | {"provenance": _distinct(origins)}
        metrics = with_stage_scores(metrics, task, per_example)
        if (self.path / "model").is_dir():
            metrics["model_id"] = model_folder.model_id(self.path / "model")
        page = report_page(self._settings, task, metrics, results.history, per_example)
        storage.write_json_lines(self.path / "history.jsonl", results.history)
        storage.write_json(self.path / "evidence.json", vars(per_example))
        storage.write_text(self.path / "report.html", page)
        storage.write_json(self.path / "metrics.json", metrics)
        # More epochs go on from the last checkpoint, and a refit then starts again.
        for folder, checkpointer in zip(self._member_folders, self.checkpointers(), strict=True):
            checkpointer.prune(keeps_newest=self._settings.job.keep_weights)
            storage.remove(folder / REFIT_FOLDER / "checkpoints")
        if not self._settings.job.keep_weights:
            storage.remove(self.path / STAGES_FOLDER)

    # Reading.

    @hosts.on_first
    def metrics(self) -> dict[str, Any]:
        return storage.read_json(self.path / "metrics.json")

    def history(self) -> list[dict[str, Any]]:
        """A model with no network has none."""
        path = self.path / "history.jsonl"
        return storage.read_json_lines(path) if path.exists() else []

    def per_example_results(self) -> PerExampleResults:
        stored = storage.read_json(self.path / "evidence.json")
        return PerExampleResults(**migrations.per_example_results(stored))

    def results(self) -> RunResults:
        predictions = storage.read_json_lines(self.path / "predictions.jsonl")
        return RunResults(self.metrics(), self.history(), predictions, self.per_example_results())

    def _loop_folders(self) -> list[Path]:
        """Returns each folder in which a training loop may keep its progress."""
        return [path / sub for path in self._member_folders for sub in ("", REFIT_FOLDER)]

    def _provenance(self) -> list[provenance.Provenance]:
        """Returns each source and backend that has worked on the run."""
        return _description(self.path)["provenance"] if (self.path / "config.json").exists() else []

    @contextlib.contextmanager
    def _replacing_model(self) -> Iterator[Path]:
        """Yields the path of a model folder to make, which then takes the place of the last one."""
        self._check_lock()
        with storage.atomic(self.path / "model") as scratch:
            yield scratch
            storage.remove(self.path / "model")

    @hosts.on_first
    def _acquire(self, stack: contextlib.ExitStack) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        self._check_lock = stack.enter_context(locked(self.path))
        for folder in self._loop_folders():
            remove_scratch(folder / "checkpoints")
            remove_scratch(folder)
        storage.check_renames(self.path)

    @hosts.on_first
    def _check_place(self) -> None:
        if not self._is_finished():
            storage.check_writable(self.path, "--workdir")

    @hosts.on_first
    def _is_finished(self) -> bool:
        """Tells whether the run has scored test after all its epochs, and refuses another run."""
        return self._stored_epochs() == self._settings.train.epochs and self._has_scored_test()

    def _has_scored_test(self) -> bool:
        return (self.path / "metrics.json").exists() and "test" in self.metrics()

    def _stored_epochs(self) -> int:
        """Returns the epochs that this run was last given, and refuses a folder with another."""
        names = ("config.json", *_PROGRESS, STAGES_FOLDER, "model", *self._result_files)
        if not (taken := [name for name in names if (self.path / name).exists()]):
            return 0
        try:
            stored = _description(self.path)
            differing = _differences(self._run, {part: stored[part] for part in self._run})
        except UserError:
            raise
        except (OSError, ValueError, LookupError, TypeError, AssertionError):
            raise UserError(
                f"{self.path} already holds {taken[0]}, from something else; name another --workdir"
            ) from None
        if not self._has_scored_test():  # The error analysis comes last, and may still change.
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
        return stored["config"]["train"]["epochs"]

    def _epochs_done(self) -> int:
        paths = (path for sub in _SUBFOLDERS for path in self.path.glob(f"{sub}history.jsonl"))
        epochs = (entry["epoch"] for path in paths for entry in storage.read_json_lines(path))
        return max(epochs, default=0)


def stored_settings(path: Path) -> RunSettings:
    return RunSettings.from_dict(_description(path)["config"])


def _description(path: Path) -> dict[str, Any]:
    """Reads `config.json`, and gives its `config` the keys that were added since."""
    stored = storage.read_json(path / "config.json")
    if stored["format"] > FORMAT:
        raise UserError(f"{path} is from a newer version; upgrade depcnn_jax")
    stored = migrations.workdir_description(stored)
    values = base_values()
    if stored["defaults"] in released.RELEASES:
        values |= released.defaults(stored["defaults"])
    values |= traverse_util.flatten_dict(stored["config"], sep=".")
    return stored | {"config": traverse_util.unflatten_dict(values, sep=".")}


def _differences(*runs: dict[str, Any]) -> list[str]:
    """Lists the keys in which two runs differ, but for those of `job`, which change no result."""
    as_stored = (json.loads(json.dumps(run)) for run in runs)
    ours, theirs = (traverse_util.flatten_dict(run, sep=".") for run in as_stored)
    keys = (key for key in sorted(ours | theirs) if not key.startswith("config.job."))
    return [key for key in keys if ours.get(key) != theirs.get(key)]


def _distinct(origins: list[provenance.Provenance]) -> list[provenance.Provenance]:
    return [origin for n, origin in enumerate(origins) if origin not in origins[:n]]
