"""A whole run: train, select on dev, score test once, and save the model."""

import copy
import logging
import os
import statistics
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from depcnn_jax.config import check_config
from depcnn_jax.data.examples import number_texts, plain
from depcnn_jax.data.splits import assign_folds
from depcnn_jax.data.tasks import RANK, Task
from depcnn_jax.evaluation.pairs import rankings, trec_lines
from depcnn_jax.inference.files import record
from depcnn_jax.inference.folder import save
from depcnn_jax.inference.forward import probabilities
from depcnn_jax.inference.model import Model
from depcnn_jax.storage import (
    copy_folder,
    read_json,
    read_json_lines,
    write_json,
    write_json_lines,
    write_text,
)
from depcnn_jax.training import hosts, review
from depcnn_jax.training.inputs import Inputs, Part
from depcnn_jax.training.journal import Journal
from depcnn_jax.training.learn import learn
from depcnn_jax.training.loop import Diverged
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
    hosts.announce_devices()
    with hosts.together():
        encoding, parts = inputs.encode(inputs.splits(max(config.data.fold, 0)))
    prepare_seconds = time.perf_counter() - start

    workdir.start()
    journal = Journal(workdir, config.job, start)
    try:
        model, best = learn(config, inputs, encoding, parts[0], parts[1], journal)
    except Diverged as error:
        if error.model and error.best:
            _save(workdir, error.model)
            log.warning("%s holds the model of epoch %d", workdir.path, error.best.epoch)
        raise
    _save(workdir, model)
    seconds = {
        "prepare": prepare_seconds,
        "compile": best.compile_seconds,
        "train": best.train_seconds,
    }
    metrics = {"dev": best.dev, "test": {}, "epoch": best.epoch, "seconds": seconds}
    return _test(config, workdir, model, parts, metrics, time.perf_counter() - journal.elapsed)


@hosts.on_first
def _save(workdir: Workdir, model: Model) -> None:
    with workdir.new_model() as folder:
        save(model, folder)


@hosts.on_first
def _test(
    config: ConfigDict,
    workdir: Workdir,
    model: Model,
    parts: Sequence[Part],
    metrics: dict[str, Any],
    start: float,
) -> dict[str, Any]:
    test = parts[2]
    rows = probabilities(model.network, model.params, test.dataset)
    records = (record(model, *pair) for pair in zip(test.examples, rows, strict=True))
    _write_predictions(workdir, list(records), model.encoding.task)
    scorer = model.scorer()
    scorer.add(test.examples, rows)
    scorer.report_unknown("test")
    evidence = review.gather(config, model, parts, rows)
    return _conclude(config, workdir, metrics | {"test": scorer.scores()}, evidence, start)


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
        folder = Workdir(workdir.path / f"fold{fold}", single.to_dict())
        folds.append(_run(single, inputs, folder, time.perf_counter()))
    return _gather_folds(config, inputs, workdir, folds, reading_seconds)


@hosts.on_first
def _gather_folds(
    config: ConfigDict, inputs: Inputs, workdir: Workdir, folds: list[dict], reading_seconds: float
) -> dict[str, Any]:
    start = time.perf_counter() - reading_seconds - sum(f["seconds"]["total"] for f in folds)
    paths = [workdir.path / f"fold{fold}" for fold in range(len(folds))]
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
