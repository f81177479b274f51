"""A whole run: train, select on dev, score test once, and save the model."""

import copy
import logging
import os
import shutil
import statistics
import time
from pathlib import Path
from typing import Any

import jax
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
from depcnn_jax.storage import (
    atomic,
    link_or_copy,
    read_json,
    read_json_lines,
    write_json,
    write_json_lines,
    write_text,
)
from depcnn_jax.training import review
from depcnn_jax.training.inputs import Inputs
from depcnn_jax.training.learn import learn
from depcnn_jax.training.workdir import TREC_FILES, Workdir

log = logging.getLogger(__name__)

_Result = tuple[dict[str, Any], review.Evidence]


def train_and_evaluate(config: ConfigDict, workdir: str | os.PathLike) -> dict[str, Any]:
    """Runs a config to its end, and returns what it writes to `metrics.json`.

    If the workdir holds this run, finished, its metrics are returned at once. A workdir that
    holds another run is refused.
    """
    start = time.perf_counter()
    check_config(config)
    folder = Workdir(Path(workdir).expanduser(), config.to_dict())
    return _run(config, Inputs(config), folder, start)


def _run(config: ConfigDict, inputs: Inputs, workdir: Workdir, start: float) -> dict[str, Any]:
    workdir.check_inputs(inputs.identities)
    if metrics := workdir.finished():
        log.info("%s holds this run, finished", workdir.path)
        return metrics
    all_folds = config.data.folds and config.data.fold < 0
    metrics, evidence = (_cross_validate if all_folds else _train)(config, inputs, workdir, start)
    metrics |= review.conclude(config, evidence)
    history = [h for h in read_json_lines(workdir.path / "history.jsonl") if not h.get("fold")]
    write_json(workdir.path / "evidence.json", vars(evidence))
    write_text(workdir.path / "report.html", review.report(config, metrics, history, evidence))
    metrics["seconds"]["total"] = time.perf_counter() - start
    write_json(workdir.path / "metrics.json", metrics)
    return metrics


def _train(config: ConfigDict, inputs: Inputs, workdir: Workdir, start: float) -> _Result:
    splits = inputs.splits(max(config.data.fold, 0))
    encoding, (train, dev, test) = inputs.encode(splits)
    prepare_seconds = time.perf_counter() - start

    workdir.start()
    log.info("Training on %d x %s", jax.local_device_count(), jax.local_devices()[0].device_kind)
    model, best = learn(config, inputs, encoding, train, dev, workdir.append)
    save(model, workdir.path / "model")

    rows = probabilities(model.network, model.params, test.dataset)
    records = (record(model, *pair) for pair in zip(splits.test, rows, strict=True))
    _write_predictions(workdir.path, list(records), inputs.task)
    scorer = model.scorer()
    scorer.add(test.examples, rows)
    scorer.report_unknown("test")
    seconds = {
        "prepare": prepare_seconds,
        "compile": best.compile_seconds,
        "train": best.train_seconds,
    }
    metrics = {"dev": best.dev, "test": scorer.scores(), "epoch": best.epoch, "seconds": seconds}
    return metrics, review.gather(config, model, (train, dev, test), rows)


def _cross_validate(config: ConfigDict, inputs: Inputs, workdir: Workdir, start: float) -> _Result:
    """Runs each fold in a workdir of its own, and gathers their results."""
    reading_seconds = time.perf_counter() - start
    paths = [workdir.path / f"fold{fold}" for fold in range(config.data.folds)]
    folds = []
    workdir.start()
    for fold, path in enumerate(paths):
        log.info("Fold %d, of 0 to %d", fold, len(paths) - 1)
        single = copy.deepcopy(config)
        single.data.fold = fold
        folds.append(_run(single, inputs, Workdir(path, single.to_dict()), time.perf_counter()))
        for line in read_json_lines(path / "history.jsonl"):
            workdir.append("history", {"fold": fold, **line})

    # Every example is in one fold's test part, and each part is in file order.
    predictions = [iter(read_json_lines(path / "predictions.jsonl")) for path in paths]
    assigned = assign_folds(inputs.given.train, len(paths), config.data.seed, config.data.split)
    _write_predictions(workdir.path, [next(predictions[f]) for f in assigned], inputs.task)
    with atomic(workdir.path / "model") as scratch:
        shutil.copytree(paths[0] / "model", scratch, copy_function=link_or_copy)

    def across_folds(part: str, combine: Any) -> dict[str, float]:
        names = [name for name in folds[0][part] if all(name in fold[part] for fold in folds)]
        return {name: combine(fold[part][name] for fold in folds) for name in names}

    seconds = across_folds("seconds", sum)
    seconds["prepare"] += reading_seconds
    means = {part: across_folds(part, statistics.fmean) for part in ("dev", "test")}
    evidence = review.Evidence.join([read_json(path / "evidence.json") for path in paths])
    return {**means, "folds": folds, "seconds": seconds}, evidence


def _write_predictions(folder: Path, records: list[dict[str, Any]], task: Task) -> None:
    write_json_lines(folder / "predictions.jsonl", records)
    if task == RANK:
        ranked = rankings(
            number_texts(plain(row["query"]) for row in records),
            np.array([row["score"] or 0.0 for row in records]),
            np.array([row["label"] == "1" for row in records]),
        )
        for name, lines in zip(TREC_FILES, zip(*trec_lines(ranked), strict=True), strict=True):
            write_text(folder / name, "".join(lines))
