"""The stages of a run with a pool, on disk, so that it goes on from the first unfinished one."""

import dataclasses
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from depcnn_jax.experiments.fitting.fitted import Fitted
from depcnn_jax.experiments.jobs.checkpoints import REFIT_FOLDER, FolderCheckpointer
from depcnn_jax.experiments.teaching.stages import Fit, Stages
from depcnn_jax.inference import folder as model_folder
from depcnn_jax.settings import RunSettings
from depcnn_jax.support import hosts, storage
from depcnn_jax.support.scratch import remove_scratch

log = logging.getLogger(__name__)

STAGES_FOLDER = "stages"


class FolderStages(Stages):
    """Gives each stage a folder, which has its checkpoints until it has its model.

    Args:
        check_lock: Fails if another job has taken the run. It is called before each write.
    """

    def __init__(self, workdir: Path, check_lock: Callable[[], None]) -> None:
        super().__init__()
        self._path, self._check_lock = workdir / STAGES_FOLDER, check_lock

    def complete(self, name: str, settings: RunSettings, fit: Fit) -> None:
        path = self._path / name
        if unfinished := self._begin(path, settings):
            members = _member_folders(path, unfinished)
            keepers = [FolderCheckpointer(m, settings.job, self._check_lock) for m in members]
            # A stage that was loaded has no trainings, and must give the same results.
            self._fitted[name] = fit(unfinished, keepers)._replace(trainings=())
            self._finish(path, unfinished, self._fitted[name])
        else:
            log.info("%s holds it, finished", path)

    def fitted(self, name: str) -> Fitted | None:
        path = self._path / name
        if name not in self._fitted and hosts.is_first() and (path / "choices.json").exists():
            choices = storage.read_json(path / "choices.json")
            return Fitted(model_folder.load(path), np.load(path / "dev_logits.npy"), choices)
        return super().fitted(name)

    def remembered(self, name: str, compute: Callable[[], Any]) -> Any:
        if not (path := self._path / f"{name}.json").exists():
            value = compute()
            self._check_lock()
            storage.write_json(path, value)
        return storage.read_json(path)

    def history(self, name: str) -> list[dict[str, Any]]:
        path = self._path / name / "history.jsonl"
        return storage.read_json_lines(path) if path.exists() else []

    @hosts.on_first
    def _begin(self, path: Path, settings: RunSettings) -> RunSettings | None:
        """Returns the settings to fit with, or None if the stage is finished.

        A stage keeps those that it began with, but for the epochs, which may be raised.
        """
        self._check_lock()
        if (path / "settings.json").exists():
            stored = RunSettings.from_dict(storage.read_json(path / "settings.json"))
            train = dataclasses.replace(stored.train, epochs=settings.train.epochs)
            if (path / "choices.json").exists():
                if train == stored.train:
                    return None
                storage.remove(path)
            settings = dataclasses.replace(stored, train=train, job=settings.job)
        for member in _member_folders(path, settings):
            member.mkdir(parents=True, exist_ok=True)
            remove_scratch(member / "checkpoints")
        storage.write_json(path / "settings.json", settings.to_dict())
        return settings

    @hosts.on_first
    def _finish(self, path: Path, settings: RunSettings, fitted: Fitted) -> None:
        """The choices are written last, and mark the stage as finished."""
        self._check_lock()
        storage.remove(path / "model")
        model_folder.save(fitted.model, path / "model")
        with storage.atomic(path / "dev_logits.npy") as scratch, scratch.open("wb") as file:
            np.save(file, fitted.dev_logits)
        storage.write_json(path / "choices.json", fitted.choices)
        for member in _member_folders(path, settings):
            storage.remove(member / "checkpoints")
            storage.remove(member / REFIT_FOLDER)


def _member_folders(path: Path, settings: RunSettings) -> list[Path]:
    return [path, *(path / f"member{n}" for n in range(1, settings.ensemble))]
