"""The files that end a run: predictions, evidence, the report, and last of all the metrics."""

import logging
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from depcnn_jax.evaluation.evidence import Evidence
from depcnn_jax.inference.model import ResultOptions
from depcnn_jax.jobs import hosts
from depcnn_jax.jobs.provenance import UNRECORDED
from depcnn_jax.jobs.workdir import Workdir
from depcnn_jax.pipeline import review
from depcnn_jax.pipeline.inputs import Inputs, Part
from depcnn_jax.pipeline.learners import LearnerOutput, score
from depcnn_jax.settings import RunSettings
from depcnn_jax.storage import (
    copy_folder,
    read_json,
    read_json_lines,
    remove,
    write_json,
    write_json_lines,
    write_text,
)
from depcnn_jax.tasks.base import Result, Task

log = logging.getLogger(__name__)


@hosts.on_first
def write_run(
    inputs: Inputs,
    workdir: Workdir,
    parts: Sequence[Part],
    name: str,
    learnt: LearnerOutput,
    metrics: dict,
) -> dict[str, Any]:
    """Scores the last of the parts, which has that name, and then reviews the model on it."""
    start, model, shown = time.perf_counter() - metrics["seconds"]["total"], learnt.model, parts[2]
    task, logits = (
        model.fitted_task,
        model.logits(shown.texts) if name == "test" else learnt.dev_logits,
    )
    results = model.results(shown.texts, logits, ResultOptions(tree_stats=True))
    records = [
        task.record(example, result) | ({"columns": dict(example.fields)} if example.fields else {})
        for example, result in zip(shown.examples, results, strict=True)
    ]
    _write_predictions(workdir, task, records, name)
    if not learnt.results:
        write_json_lines(workdir.path / "history.jsonl", [])
    scores = {"dev": metrics["dev"], name: score(task, shown, logits, name)}
    metrics = scores | metrics
    write_json(workdir.path / "scores.json", scores)
    log.info("%s %s: %.4f", name.capitalize(), task.goals[0], scores[name][task.goals[0]])
    evidence = review.gather_evidence(inputs, parts, learnt, logits)
    return _finish(inputs.settings, task, workdir, metrics, evidence, start)


@hosts.on_first
def write_folds(
    inputs: Inputs, workdir: Workdir, folds: list[dict], reading_seconds: float
) -> dict[str, Any]:
    """Gathers the finished folds of a cross-validation, given their metrics."""
    start = time.perf_counter() - reading_seconds - sum(f["seconds"]["total"] for f in folds)
    paths = list(map(workdir.fold, range(len(folds))))
    if (paths[0] / "model").is_dir():
        with workdir.new_model() as folder:
            copy_folder(paths[0] / "model", folder)
    histories = enumerate(read_json_lines(path / "history.jsonl") for path in paths)
    lines = ({"fold": fold, **line} for fold, history in histories for line in history)
    write_json_lines(workdir.path / "history.jsonl", lines)

    # Every example is in one fold's test part, and each part is in file order.
    predictions = [iter(read_json_lines(path / "predictions.jsonl")) for path in paths]
    assigned = inputs.splitter.assign_folds(inputs.given.train, len(paths))
    task = inputs.fit_task(inputs.given.train)  # Only to describe what the folds' tasks gave.
    _write_predictions(workdir, task, [next(predictions[fold]) for fold in assigned], "test")

    def across_folds(part: str, combine: Callable[[Iterable[float]], float]) -> dict[str, float]:
        names = [name for name in folds[0][part] if all(name in fold[part] for fold in folds)]
        return {name: combine(fold[part][name] for fold in folds) for name in names}

    seconds = across_folds("seconds", sum)
    seconds["prepare"] += reading_seconds
    means = {part: across_folds(part, statistics.fmean) for part in ("dev", "test")}
    evidence = Evidence.join([read_json(path / "evidence.json") for path in paths])
    return _finish(
        inputs.settings,
        task,
        workdir,
        {**means, "folds": folds, "seconds": seconds},
        evidence,
        start,
    )


def _finish(
    settings: RunSettings,
    task: Task,
    workdir: Workdir,
    metrics: dict,
    evidence: Evidence,
    start: float,
) -> dict[str, Any]:
    workdir.check_lock()
    metrics |= review.conclusions(task, evidence)
    origins = [m for fold in metrics.get("folds", ()) for m in fold.get("provenance", [UNRECORDED])]
    origins += workdir.provenance()
    metrics["provenance"] = [
        origin for n, origin in enumerate(origins) if origin not in origins[:n]
    ]
    history = [h for h in read_json_lines(workdir.path / "history.jsonl") if not h.get("fold")]
    write_json(workdir.path / "evidence.json", vars(evidence))
    write_text(
        workdir.path / "report.html", review.report(settings, task, metrics, history, evidence)
    )
    metrics["seconds"]["total"] = time.perf_counter() - start
    write_json(workdir.path / "metrics.json", metrics)
    if not settings.job.keep_weights:
        for folder in workdir.members:
            remove(folder / "checkpoints")
    return metrics


def _write_predictions(workdir: Workdir, task: Task, records: list[Result], part: str) -> None:
    workdir.check_lock()
    write_json_lines(workdir.path / "predictions.jsonl", records)
    if part == "test":  # They are named after it.
        for name, content in zip(task.file_names, task.files(records), strict=True):
            write_text(workdir.path / name, content)
