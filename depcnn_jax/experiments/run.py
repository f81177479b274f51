"""A run from top to bottom: read the data, train, select on dev, score test once, and report.

The command line and Python both call `train_and_evaluate`. `fitting/` does the learning and touches
no workdir, and `jobs/` does the keeping and learns nothing.
"""

import contextlib
import dataclasses
import functools
import logging
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from depcnn_jax.experiments.config.checks import run_settings
from depcnn_jax.experiments.fitting import results
from depcnn_jax.experiments.fitting.fit import fit_model
from depcnn_jax.experiments.fitting.fitted import Fitted, score
from depcnn_jax.experiments.fitting.inputs import Inputs
from depcnn_jax.experiments.fitting.networks import TrainingFailed, training_loops, trains_a_network
from depcnn_jax.experiments.fitting.part import Part
from depcnn_jax.experiments.fitting.vectorized import max_vmapped_runs, train_together
from depcnn_jax.experiments.jobs.defaults import Defaults, stored_defaults
from depcnn_jax.experiments.jobs.lock import start_watching
from depcnn_jax.experiments.jobs.workdir import Workdir
from depcnn_jax.experiments.reporting.opening import main_settings
from depcnn_jax.experiments.teaching.inputs import PoolInputs, open_inputs
from depcnn_jax.experiments.teaching.scoring import costs, stage_outcomes
from depcnn_jax.experiments.teaching.stages import WITHOUT_POOL
from depcnn_jax.experiments.teaching.teach import Lesson, teach
from depcnn_jax.inference.model import Model
from depcnn_jax.inputs.example import Example
from depcnn_jax.inputs.splits import Splits
from depcnn_jax.support import hosts
from depcnn_jax.training.loop import TrainingLoop

log = logging.getLogger(__name__)


class Run(NamedTuple):
    """The inputs of a run, which hold its settings, and the folder that keeps it."""

    inputs: Inputs
    workdir: Workdir


def train_and_evaluate(config: ConfigDict, workdir: str | os.PathLike) -> dict[str, Any]:
    """Runs a config to its end, and returns what it writes to `metrics.json`.

    If the workdir holds this run, it goes on from its last checkpoint, or if it is finished its
    metrics are returned at once. A workdir that holds another run, or a live job, is refused.
    After `jax.distributed.initialize`, every process must make the same call.
    """
    start, path = time.perf_counter(), Path(workdir).expanduser()
    stored = hosts.on_first(stored_defaults)(path)
    with hosts.together():
        today = Defaults.today(config)
        defaults = today.earlier(stored) or today
        settings = defaults.settings(defaults.applied_to(config))
    folder = Workdir(path, settings, defaults)
    folder.check()  # Refuses another run's folder before any data is read.
    defaults.warn_of_changes(config, path)
    with hosts.together():
        inputs = open_inputs(settings)
    return complete_run(Run(inputs, folder), reading_seconds=time.perf_counter() - start)


def prepare(config: ConfigDict) -> dict[str, int]:
    """Puts a config's examples, trees and vectors into the cache, which is then all that it needs.

    Returns:
        The number of examples in each part that the config gives, phrases included.
    """
    parts = open_inputs(run_settings(config)).prepare()
    return {name: len(part) for name, part in parts._asdict().items()}


def complete_run(run: Run, part: str = "test", reading_seconds: float = 0.0) -> dict[str, Any]:
    """Takes a run to its end from wherever its workdir has it, and returns its metrics.

    With the `part` dev, a run of one split reports on dev, and does not touch test.
    """
    inputs, workdir = run
    workdir.check(inputs)
    with workdir.held() as is_finished:
        if is_finished:
            workdir.announce_finished()
        elif len(inputs.settings.data.folds_to_run) > 1:
            _cross_validate(run, reading_seconds)
        else:
            with contextlib.ExitStack() as background:
                _train_and_score(run, part, reading_seconds, background)
    return workdir.metrics()


def _train_and_score(
    run: Run, part: str, reading_seconds: float, background: contextlib.ExitStack
) -> None:
    (inputs, workdir), start = run, time.perf_counter() - reading_seconds
    log.info("\n".join(main_settings(inputs.settings)))
    if inputs.settings.has_network:
        hosts.announce_devices()

    # Split, parse and encode the examples.
    with hosts.together():
        splits = inputs.splits(with_test=part == "test")
        train, dev, test = inputs.encode(splits)
    prepare_seconds = time.perf_counter() - start

    # Train, with dev choosing the epoch and the calibration, and save the model.
    workdir.start()
    compared_on = test if part == "test" else dev
    baseline = background.enter_context(results.fitting_baseline(inputs, train, dev, compared_on))
    try:
        fitted, lesson = _fit(run, splits, train, dev)
    except TrainingFailed as failure:
        if failure.model and workdir.save_model(failure.model):
            log.warning("%s holds the best model from before that", workdir.path)
        raise
    model, task, trainings = fitted.model, fitted.model.fitted_task, fitted.trainings
    if lesson:  # A student has a vocabulary of its own.
        train, dev, test = (each.read_by(model) for each in (train, dev, test))
    fit_seconds = time.perf_counter() - start - prepare_seconds
    _save_model(run, model, scored_on=[*dev.examples, *test.examples])

    @hosts.on_first
    def evaluate() -> None:
        # Score test once, and write that down before the slower error analysis.
        scored = test if part == "test" else dev
        logits = model.logits(test.texts) if part == "test" else fitted.dev_logits
        scores = {
            "dev": score(task, dev, fitted.dev_logits),
            part: score(task, scored, logits, part),
        }
        predictions = results.prediction_records(model, scored, logits)
        workdir.save_scores(scores, predictions)
        if scored.examples:
            log.info("%s %s: %.4f", part.capitalize(), task.goals[0], scores[part][task.goals[0]])

        # Compare with the baseline, explain the worst errors, and write the report.
        metrics = scores | fitted.choices
        if part == "test":
            metrics |= results.repeat_metrics(inputs, model, logits)
            metrics |= results.stock_message_metrics(inputs, model)
        if len(trainings) > 1:
            metrics["members"] = results.member_metrics(inputs, fitted, train, dev, test)
        per_example = results.analyse_errors(inputs, fitted, dev, scored, logits, baseline)
        history = workdir.history()
        if lesson:
            metrics["unlabelled"] = lesson.facts
            if test.examples and inputs.settings.job.keep_weights:
                timed = [*test.examples, *splits.train]  # A few rows would time only the overhead.
                metrics["unlabelled"] |= {"costs": costs(lesson, timed)}
            outcomes = stage_outcomes(lesson, test)
            per_example = dataclasses.replace(per_example, stage_outcomes=outcomes)
            if lesson.facts["kept"] == WITHOUT_POOL:
                history = workdir.stages().history(WITHOUT_POOL)
        if model.classes:
            metrics["rows_per_class"] = len(splits.train) / len(model.classes)
        metrics["parameters"] = model.parameter_counts()
        metrics["seconds"] = {
            "prepare": prepare_seconds,
            "compile": sum(training.compile_seconds for training in trainings),
            "train": sum(training.train_seconds for training in trainings) or fit_seconds,
            "total": time.perf_counter() - start + sum(t.earlier_seconds for t in trainings),
        }
        workdir.finish(task, results.RunResults(metrics, history, predictions, per_example))

    evaluate()


def _fit(run: Run, splits: Splits, train: Part, dev: Part) -> tuple[Fitted, Lesson | None]:
    """Fits the run's model. With a pool, it also returns what came of that."""
    inputs, workdir = run
    if not isinstance(inputs, PoolInputs):
        return fit_model(inputs, train, dev, workdir.checkpointers()), None
    lesson = teach(inputs, splits, train, dev, workdir.stages(), workdir.checkpointers())
    return lesson.kept, lesson


def _save_model(run: Run, model: Model, scored_on: Sequence[Example]) -> None:
    earlier = run.inputs.start.model or model
    held_out = earlier.held_out.extended(scored_on)
    dev_rows = earlier.dev_rows.extended(run.inputs.given.dev)
    run.workdir.save_model(model.replace(held_out=held_out, dev_rows=dev_rows))


def _cross_validate(run: Run, reading_seconds: float) -> None:
    """Runs each fold in a workdir of its own, and pools their results."""
    inputs, workdir = run
    workdir.start()
    folds = [
        Run(inputs.with_settings(inputs.settings.at_fold(number)), workdir.fold(number))
        for number in range(inputs.settings.data.folds)
    ]
    for number, fold in enumerate(with_networks_trained(folds)):
        log.info("Fold %d, of 0 to %d", number, len(folds) - 1)
        complete_run(fold)

    refits = inputs.settings.data.refit and inputs.settings.job.keep_weights
    lesson = None
    if refits:
        log.info("Training the model to keep, on the rows of every fold")
        with hosts.together():
            splits = inputs.splits_for_no_test()
            train, dev, _ = inputs.encode(splits)
        fitted, lesson = _fit(run, splits, train, dev)
        _save_model(run, fitted.model, scored_on=dev.examples)

    @hosts.on_first
    def pool() -> None:
        pooled = results.pooled_over_folds(inputs, [fold.workdir.results() for fold in folds])
        for kind in ("prepare", "total"):
            pooled.metrics["seconds"][kind] += reading_seconds
        if lesson:
            pooled.metrics["unlabelled"] = pooled.metrics["unlabelled"] | lesson.facts
        if not refits:
            workdir.copy_model(folds[0].workdir)
        workdir.save_scores({p: pooled.metrics[p] for p in ("dev", "test")}, pooled.predictions)
        # This task is not calibrated, and only describes what the folds' tasks gave.
        workdir.finish(inputs.fit_task(inputs.given.train), pooled)

    pool()


def with_networks_trained(runs: Sequence[Run]) -> Iterator[Run]:
    """Yields each run in order. Where vmapping pays, its networks are first trained with others'.

    They are left at their last checkpoints, from which `complete_run` goes on. So this only saves
    time, and if it fails, each run trains alone and reports its own failure.
    """
    if not runs:
        return
    most = min(max_vmapped_runs(run.inputs.settings) for run in runs)
    group_size = max(most // runs[0].inputs.settings.ensemble, 1)
    for first in range(0, len(runs), group_size):
        if len(group := runs[first : first + group_size]) > 1:
            with contextlib.ExitStack() as locks:
                train_together(functools.partial(_unfinished_loops, group, locks))
        yield from group


def _unfinished_loops(runs: Sequence[Run], locks: contextlib.ExitStack) -> list[TrainingLoop]:
    # A student's rows are not known until its teacher is trained.
    runs = [run for run in runs if not run.inputs.settings.data.unlabelled]
    distinct = {run.workdir.path: run for run in runs if run.inputs.settings.has_network}
    for path in distinct:
        start_watching(path)
    loops = []
    for inputs, workdir in distinct.values():
        workdir.check(inputs)
        if locks.enter_context(workdir.held()):
            continue
        train, dev, _ = inputs.encode(inputs.splits(with_test=False))
        if dev.examples and trains_a_network(inputs, dev):
            workdir.start()
            loops += training_loops(inputs, train, dev, workdir.checkpointers())
    return loops
