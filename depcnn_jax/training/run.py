"""A whole run: train, select on dev, score test once, and save the model."""

import copy
import dataclasses
import logging
import os
import statistics
import time
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from depcnn_jax.config import NETWORK, check_config
from depcnn_jax.data.examples import number_texts, plain
from depcnn_jax.data.splits import Splits, assign_folds
from depcnn_jax.data.tasks import RANK, Task
from depcnn_jax.evaluation.pairs import rankings, trec_lines
from depcnn_jax.inference.folder import save
from depcnn_jax.inference.model import Model
from depcnn_jax.storage import (
    copy_folder,
    read_json,
    read_json_lines,
    remove,
    write_json,
    write_json_lines,
    write_text,
)
from depcnn_jax.training import hosts, review
from depcnn_jax.training.inputs import Encoded, Inputs
from depcnn_jax.training.journal import WorkdirJournal
from depcnn_jax.training.learn import calibrated, learn, learn_baseline
from depcnn_jax.training.loop import Diverged, Fit
from depcnn_jax.training.workdir import TREC_FILES, Workdir

log = logging.getLogger(__name__)


def train_and_evaluate(config: ConfigDict, workdir: str | os.PathLike) -> dict[str, Any]:
    """Runs a config to its end, and returns what it writes to `metrics.json`.

    If the workdir holds this run, it goes on from its last checkpoint, or if it is finished its
    metrics are returned at once. A workdir that holds another run, or a live job, is refused.
    After `jax.distributed.initialize`, every process must make the same call.
    """
    start = time.perf_counter()
    with hosts.together():
        check_config(config)
    folder = Workdir(Path(workdir).expanduser(), config.to_dict())
    with hosts.together():
        inputs = Inputs(config)
    return _run(config, inputs, folder, start)


def run_on(config: ConfigDict, inputs: Inputs, workdir: Path) -> dict[str, Any]:
    """Does the same for a config that has been checked, on inputs that have been read."""
    return _run(config, inputs, Workdir(workdir, config.to_dict()), time.perf_counter())


def _run(config: ConfigDict, inputs: Inputs, workdir: Workdir, start: float) -> dict[str, Any]:
    workdir.check_inputs(inputs.identities)
    if not workdir.finished():  # A finished run needs no lock, and so no right to write.
        with workdir.held():
            if not workdir.finished():  # A job may have finished it as we waited for the lock.
                all_folds = config.data.folds and config.data.fold < 0
                return (_cross_validate if all_folds else _train)(config, inputs, workdir, start)
    log.info("%s holds this run, finished", workdir.path)
    return workdir.finished() or {}


def _train(config: ConfigDict, inputs: Inputs, workdir: Workdir, start: float) -> dict[str, Any]:
    splits = inputs.splits(max(config.data.fold, 0))
    fit = _fit_network if config.learner == NETWORK else _fit_baseline
    learned = fit(config, inputs, splits, workdir, start)
    return _test(config, workdir, learned)


def _fit_network(
    config: ConfigDict, inputs: Inputs, splits: Splits, workdir: Workdir, start: float
) -> review.Learned:
    hosts.announce_devices()
    with hosts.together():
        encoding, parts = inputs.encode(splits)
    seconds = {"prepare": time.perf_counter() - start}

    workdir.start()
    journals = [WorkdirJournal(workdir, folder, config.job) for folder in workdir.members]
    try:
        model, dev, fits = learn(config, inputs, encoding, parts[0], parts[1], journals)
    except Diverged as error:
        if error.model and config.job.keep_weights:
            _save(workdir, error.model)
            log.warning("%s holds the best model from before that", workdir.path)
        raise
    if config.job.keep_weights:
        _save(workdir, model)
    rows = [model.probabilities(part.dataset) for part in parts[1:]]
    metrics: dict[str, Any] = {"dev": dev, "epoch": fits[0].epoch}
    if len(fits) > 1:
        metrics["members"] = [_alone(model, member, *parts[1:]) for member in fits]
    metrics["seconds"] = seconds | {
        "compile": sum(member.compile_seconds for member in fits),
        "train": sum(member.train_seconds for member in fits),
        "total": time.perf_counter() - start + sum(journal.earlier for journal in journals),
    }
    return review.Learned(model.labels, parts, rows, metrics, model)


def _alone(ensemble: Model, member: Fit, dev: Encoded, test: Encoded) -> dict[str, Any]:
    """Scores a member as a single model."""
    model, scores = calibrated(ensemble, [member], dev)
    on_test = model.labels.scores(test.examples, model.probabilities(test.dataset))
    return {"dev": scores, "test": on_test, "epoch": member.epoch}


def _fit_baseline(
    config: ConfigDict, inputs: Inputs, splits: Splits, workdir: Workdir, start: float
) -> review.Learned:
    parts = inputs.parts(splits)
    prepared = time.perf_counter() - start
    workdir.start()
    setting, rows = learn_baseline(config.learner, config, inputs.labels, parts)
    write_json_lines(workdir.path / "history.jsonl", [])
    dev, total = inputs.labels.scores(parts[1].examples, rows[0]), time.perf_counter() - start
    seconds = {"prepare": prepared, "compile": 0.0, "train": total - prepared, "total": total}
    labels = dataclasses.replace(inputs.labels, threshold=dev.get("threshold"))
    return review.Learned(labels, parts, rows, {"dev": dev, "setting": setting, "seconds": seconds})


@hosts.on_first
def _save(workdir: Workdir, model: Model) -> None:
    with workdir.new_model() as folder:
        save(model, folder)


@hosts.on_first
def _test(config: ConfigDict, workdir: Workdir, learned: review.Learned) -> dict[str, Any]:
    start = time.perf_counter() - learned.metrics["seconds"]["total"]
    labels, examples, rows = learned.labels, learned.parts[2].examples, learned.rows[1]
    _write_predictions(workdir, list(map(labels.record, examples, rows)), labels.task)
    scorer = labels.scorer()
    scorer.add(examples, rows)
    scorer.report_unknown("test")
    metrics = {"dev": {}, "test": scorer.scores()} | learned.metrics
    return _conclude(config, workdir, metrics, review.gather(config, learned), start)


def _cross_validate(
    config: ConfigDict, inputs: Inputs, workdir: Workdir, start: float
) -> dict[str, Any]:
    """Runs each fold in a workdir of its own, and gathers their results."""
    reading_seconds = time.perf_counter() - start
    folds = []
    workdir.start()
    for fold in range(config.data.folds):
        log.info("Fold %d, of 0 to %d", fold, config.data.folds - 1)
        single = copy.deepcopy(config)
        single.data.fold = fold
        folds.append(run_on(single, inputs, workdir.path / f"fold{fold}"))
    return _gather_folds(config, inputs, workdir, folds, reading_seconds)


@hosts.on_first
def _gather_folds(
    config: ConfigDict, inputs: Inputs, workdir: Workdir, folds: list[dict], reading_seconds: float
) -> dict[str, Any]:
    start = time.perf_counter() - reading_seconds - sum(f["seconds"]["total"] for f in folds)
    paths = [workdir.path / f"fold{fold}" for fold in range(len(folds))]
    if (paths[0] / "model").is_dir():
        with workdir.new_model() as folder:
            copy_folder(paths[0] / "model", folder)
    histories = enumerate(read_json_lines(path / "history.jsonl") for path in paths)
    lines = ({"fold": fold, **line} for fold, history in histories for line in history)
    write_json_lines(workdir.path / "history.jsonl", lines)

    # Every example is in one fold's test part, and each part is in file order.
    predictions = [iter(read_json_lines(path / "predictions.jsonl")) for path in paths]
    assigned = assign_folds(inputs.given.train, len(paths), config.data.seed, config.data.split)
    _write_predictions(workdir, [next(predictions[f]) for f in assigned], inputs.task)

    def across_folds(part: str, combine: Any) -> dict[str, float]:
        names = [name for name in folds[0][part] if all(name in fold[part] for fold in folds)]
        return {name: combine(fold[part][name] for fold in folds) for name in names}

    seconds = across_folds("seconds", sum)
    seconds["prepare"] += reading_seconds
    means = {part: across_folds(part, statistics.fmean) for part in ("dev", "test")}
    evidence = review.Evidence.join([read_json(path / "evidence.json") for path in paths])
    metrics = {**means, "folds": folds, "seconds": seconds}
    return _conclude(config, workdir, metrics, evidence, start)


def _conclude(
    config: ConfigDict, workdir: Workdir, metrics: dict, evidence: review.Evidence, start: float
) -> dict[str, Any]:
    workdir.check_lock()
    metrics |= review.conclude(config, evidence)
    history = [h for h in read_json_lines(workdir.path / "history.jsonl") if not h.get("fold")]
    write_json(workdir.path / "evidence.json", vars(evidence))
    write_text(workdir.path / "report.html", review.report(config, metrics, history, evidence))
    metrics["seconds"]["total"] = time.perf_counter() - start
    write_json(workdir.path / "metrics.json", metrics)
    if not config.job.keep_weights:
        for folder in workdir.members:
            remove(folder / "checkpoints")
    return metrics


def _write_predictions(workdir: Workdir, records: list[dict[str, Any]], task: Task) -> None:
    workdir.check_lock()
    write_json_lines(workdir.path / "predictions.jsonl", records)
    if task == RANK:
        ranked = rankings(
            number_texts(plain(row["query"]) for row in records),
            np.array([row["score"] or 0.0 for row in records]),
            np.array([row["label"] == "1" for row in records]),
        )
        for name, lines in zip(TREC_FILES, zip(*trec_lines(ranked), strict=True), strict=True):
            write_text(workdir.path / name, "".join(lines))
