"""A whole run in its workdir: train, select on dev, score test once, and save the model."""

import dataclasses
import logging
import time
from pathlib import Path
from typing import Any

from depcnn_jax.inference.folder import save
from depcnn_jax.inference.model import Model
from depcnn_jax.jobs import hosts, results
from depcnn_jax.jobs.supervisor import Supervisor
from depcnn_jax.jobs.workdir import Workdir
from depcnn_jax.pipeline.inputs import EncodedPart, Inputs
from depcnn_jax.pipeline.learners import (
    LearnerOutput,
    calibrated,
    learn_baseline,
    learn_network,
    score,
)
from depcnn_jax.settings import NETWORK, RunSettings
from depcnn_jax.storage import write_json_lines
from depcnn_jax.training.loop import TrainResult

log = logging.getLogger(__name__)


def run(settings: RunSettings, folder: Path) -> dict[str, Any]:
    """Takes a run to its end, from wherever its workdir has it. Returns its metrics."""
    start = time.perf_counter()
    workdir = Workdir(folder, settings)  # Refuses another run's folder before any data is read.
    with hosts.together():
        inputs = Inputs(settings)
    return _run(inputs, workdir, start)


def run_on(inputs: Inputs, folder: Path) -> dict[str, Any]:
    """Does the same for inputs that have been read."""
    return _run(inputs, Workdir(folder, inputs.settings), time.perf_counter())


def _run(inputs: Inputs, workdir: Workdir, start: float) -> dict[str, Any]:
    workdir.check_inputs(inputs.identities)
    if not workdir.finished():  # A finished run needs no lock, and so no right to write.
        with workdir.held():
            if not workdir.finished():  # A job may have finished it as we waited for the lock.
                if len(inputs.settings.data.folds_to_run) > 1:
                    return _cross_validate(inputs, workdir, start)
                learn = _train_network if inputs.settings.learner == NETWORK else _fit_baseline
                return results.write_run(inputs, workdir, learn(inputs, workdir, start))
    log.info("%s holds this run, finished", workdir.path)
    return workdir.finished() or {}


def _cross_validate(inputs: Inputs, workdir: Workdir, start: float) -> dict[str, Any]:
    """Runs each fold in a workdir of its own, and gathers their results."""
    reading_seconds, settings, folds = time.perf_counter() - start, inputs.settings, []
    workdir.start()
    for fold in settings.data.folds_to_run:
        log.info("Fold %d, of 0 to %d", fold, settings.data.folds - 1)
        folds.append(run_on(inputs.under(settings.at_fold(fold)), workdir.fold(fold)))
    return results.write_folds(inputs, workdir, folds, reading_seconds)


def _train_network(inputs: Inputs, workdir: Workdir, start: float) -> LearnerOutput:
    settings = inputs.settings
    hosts.announce_devices()
    with hosts.together():
        preprocessor, parts = inputs.encode(inputs.splits(settings.data.fold))
    (train, dev, test), prepared = parts, time.perf_counter() - start

    def rescue(model: Model) -> None:
        _save(workdir, model)
        log.warning("%s holds the best model from before that", workdir.path)

    workdir.start()
    supervisors = [Supervisor(workdir, folder, settings.job) for folder in workdir.members]
    model, members = learn_network(
        inputs,
        preprocessor,
        train,
        dev,
        lambda member, loop: supervisors[member].run(loop),
        rescue if settings.job.keep_weights else None,
    )
    if settings.job.keep_weights:
        _save(workdir, model)

    task, logits = model.fitted_task, [model.logits(part.dataset) for part in (dev, test)]
    metrics: dict[str, Any] = {"dev": score(task, dev, logits[0]), "epoch": members[0].epoch}
    if len(members) > 1:
        untrained = dataclasses.replace(model, fitted_task=inputs.task.fit(train.examples))
        metrics["members"] = [_alone(untrained, member, dev, test) for member in members]
    metrics["seconds"] = {
        "prepare": prepared,
        "compile": sum(member.compile_seconds for member in members),
        "train": sum(member.train_seconds for member in members),
        "total": time.perf_counter() - start + sum(each.earlier for each in supervisors),
    }
    return LearnerOutput(task, parts, logits, metrics, model)


def _alone(
    untrained: Model, member: TrainResult, dev: EncodedPart, test: EncodedPart
) -> dict[str, Any]:
    """Scores a member of an ensemble as a single model."""
    model = calibrated(untrained, [member], dev)
    on_test = score(model.fitted_task, test, model.logits(test.dataset))
    return {"dev": member.dev, "test": on_test, "epoch": member.epoch}


def _fit_baseline(inputs: Inputs, workdir: Workdir, start: float) -> LearnerOutput:
    parts = inputs.parts(inputs.splits(inputs.settings.data.fold))
    prepared = time.perf_counter() - start
    workdir.start()
    learnt = learn_baseline(inputs.settings.learner, inputs, parts)
    write_json_lines(workdir.path / "history.jsonl", [])
    total = time.perf_counter() - start
    seconds = {"prepare": prepared, "compile": 0.0, "train": total - prepared, "total": total}
    return learnt._replace(metrics=learnt.metrics | {"seconds": seconds})


@hosts.on_first
def _save(workdir: Workdir, model: Model) -> None:
    with workdir.new_model() as folder:
        save(model, folder)
