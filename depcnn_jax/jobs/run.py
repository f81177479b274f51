"""A whole run in its workdir: train, select on dev, score test once, and save the model."""

import logging
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from depcnn_jax.inference.folder import save
from depcnn_jax.inference.model import Model
from depcnn_jax.jobs import hosts, results
from depcnn_jax.jobs.cohorts import trained_in_cohorts
from depcnn_jax.jobs.provenance import SOURCE
from depcnn_jax.jobs.supervisor import Supervisor, run_together
from depcnn_jax.jobs.workdir import Workdir
from depcnn_jax.pipeline.inputs import Inputs, Part
from depcnn_jax.pipeline.learn import learn
from depcnn_jax.pipeline.learners import (
    Supervision,
    calibrated,
    score,
    untrained,
    with_members,
)
from depcnn_jax.settings import RunSettings
from depcnn_jax.training.loop import TrainingLoop, TrainResult

log = logging.getLogger(__name__)


def run(settings: RunSettings, folder: Path) -> dict[str, Any]:
    """Takes a run to its end, from wherever its workdir has it. Returns its metrics."""
    start = time.perf_counter()
    workdir = Workdir(folder, settings)  # Refuses another run's folder before any data is read.
    with hosts.together():
        inputs = Inputs(settings)
    return _run(inputs, workdir, start)


def run_on(inputs: Inputs, folder: Path, part: str = "test") -> dict[str, Any]:
    """Does the same for inputs that have been read.

    With the `part` dev, a single split's run reviews dev, and does not touch test.
    """
    return _run(inputs, Workdir(folder, inputs.settings), time.perf_counter(), part)


def _run(inputs: Inputs, workdir: Workdir, start: float, part: str = "test") -> dict[str, Any]:
    workdir.check_inputs(inputs.identities)
    if not workdir.finished():  # A finished run needs no lock, and so no right to write.
        with workdir.held():
            if not workdir.finished():  # A job may have finished it as we waited for the lock.
                if len(inputs.settings.data.folds_to_run) > 1:
                    return _cross_validate(inputs, workdir, start)
                return _train(inputs, workdir, start, part)
    log.info("%s holds this run, finished", workdir.path)
    if any(origin["source"] != SOURCE for origin in hosts.on_first(workdir.provenance)()):
        log.warning("Other code of depcnn_jax made it; a new workdir repeats it")
    return workdir.finished() or {}


def _cross_validate(inputs: Inputs, workdir: Workdir, start: float) -> dict[str, Any]:
    """Runs each fold in a workdir of its own, and gathers their results."""
    reading_seconds, settings, folds = time.perf_counter() - start, inputs.settings, []
    workdir.start()
    runs = [
        (inputs.with_settings(settings.at_fold(n)), workdir.fold(n))
        for n in range(settings.data.folds)
    ]
    for fold, own in enumerate(trained_in_cohorts(runs)):
        log.info("Fold %d, of 0 to %d", fold, settings.data.folds - 1)
        folds.append(run_on(*own))
    return results.write_folds(inputs, workdir, folds, reading_seconds)


def _train(inputs: Inputs, workdir: Workdir, start: float, part: str) -> dict[str, Any]:
    settings, keep = inputs.settings, inputs.settings.job.keep_weights
    if settings.has_network:
        hosts.announce_devices()
    with hosts.together():
        splits = inputs.splits(settings.data.fold)
        _, (train, dev, test) = inputs.encode(
            splits if part == "test" else splits._replace(test=[])
        )
    scored = {"dev": dev, "test": test} if test.examples else {"dev": dev}
    prepared = time.perf_counter() - start

    def rescue(model: Model) -> None:
        _save(workdir, model)
        log.warning("%s holds the best model from before that", workdir.path)

    def supervise(member: int, loop: TrainingLoop) -> None:
        supervisors[member].run(loop)

    def supervise_together(loops: Mapping[int, TrainingLoop]) -> None:
        run_together({loop: supervisors[member] for member, loop in loops.items()})

    workdir.start()
    supervisors = [Supervisor(workdir, folder, settings.job) for folder in workdir.members]
    learnt = learn(
        inputs, train, dev, Supervision(supervise, supervise_together, rescue if keep else None)
    )
    learning = time.perf_counter() - start - prepared
    if keep:
        _save(workdir, learnt.model)

    metrics = {"dev": score(learnt.model.fitted_task, dev, learnt.dev_logits), **learnt.choices}
    if len(networks := learnt.results) > 1:
        metrics["members"] = [
            _member_metrics(untrained(inputs, train), n, scored) for n in networks
        ]
    metrics["parameters"] = learnt.model.parameter_counts()
    metrics["seconds"] = {
        "prepare": prepared,
        "compile": sum(member.compile_seconds for member in networks),
        "train": sum(member.train_seconds for member in networks) if networks else learning,
        "total": time.perf_counter() - start + sum(each.earlier_seconds for each in supervisors),
    }
    return results.write_run(inputs, workdir, (train, dev, scored[part]), part, learnt, metrics)


def _member_metrics(blank: Model, member: TrainResult, scored: dict[str, Part]) -> dict[str, Any]:
    """Scores a member of an ensemble as a single model."""
    metrics: dict[str, Any] = {"dev": member.dev}
    if test := scored.get("test"):
        model, _ = calibrated(with_members(blank, [member]), scored["dev"])
        metrics["test"] = score(model.fitted_task, test, model.logits(test.texts))
    return metrics | {"epoch": member.epoch}


@hosts.on_first
def _save(workdir: Workdir, model: Model) -> None:
    with workdir.new_model() as folder:
        save(model, folder)
