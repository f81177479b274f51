"""What came of a pool of unlabelled rows, for `metrics.json`, the summary and the report."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from depcnn_jax.experiments.reporting.pages import shown_score
from depcnn_jax.experiments.reporting.presentation import presentation
from depcnn_jax.settings import RunSettings
from depcnn_jax.tasks.base import Task
from depcnn_jax.tasks.evaluation.clusters import clustered_interval
from depcnn_jax.tasks.evaluation.error_analysis import PerExampleResults

_NAMES = {"without_pool": "without the pool", "teacher": "teacher", "student": "student"}
_FEW_ROWS_A_CLASS = 50


def with_stage_scores(
    metrics: dict[str, Any], task: Task, results: PerExampleResults
) -> dict[str, Any]:
    """Adds each stage's test score and its interval to `unlabelled`."""
    if not results.stage_outcomes:
        return metrics
    score_range, scores = presentation(task).score_range(task.goals[0]), {}
    for name in _NAMES:
        outcomes = [row[name] for row in results.stage_outcomes]
        if interval := clustered_interval(outcomes, results.cluster_ids, score_range):
            value = float(np.clip(np.mean(outcomes), *score_range))
            scores[name] = {"value": value, "interval": interval}
    return metrics | {"unlabelled": metrics["unlabelled"] | {"test": scores}}


def pool_table(metrics: dict[str, Any], task: Task) -> list[Sequence[str]]:
    """Returns a header and a row for each stage's model, or nothing for a run with no pool."""
    facts, rows = metrics.get("unlabelled", {}), list[Sequence[str]]()
    for name, result in facts.get("test", {}).items():
        values = result["value"], *result["interval"]
        value, low, high = (shown_score(v, task.outcomes_are_proportions) for v in values)
        cost = facts.get("costs", {}).get(name)
        costs = [f"{cost['megabytes']:,.2f}", f"{cost['rows_per_second']:,.0f}"] if cost else []
        label = _NAMES[name] + " (kept)" * (name == facts["kept"])
        rows.append([label, value, f"{low} to {high}", *costs])
    header = ["", f"test {task.goals[0]}", "95% interval", "MB", "rows a second"]
    return rows and [header[: len(rows[0])], *rows]


def pool_notes(metrics: dict[str, Any], task: Task) -> list[str]:
    if not (facts := metrics.get("unlabelled")):
        return []
    texts = f"{facts['distinct']:,} distinct texts"
    texts = f"a random {texts} stand for them" if facts["is_sample"] else texts
    lines = [
        f"The pool has {facts['rows']:,} rows, and {texts}. The teacher labelled "
        f"{facts['learnt']:,}, leaving out {facts['distinct'] - facts['new']:,} that share a "
        f"text or a group with labelled rows, and {facts['new'] - facts['learnt']:,} unlike them."
    ]
    folds = [fold["unlabelled"]["kept"] for fold in metrics.get("folds", ())]
    if harmed := folds.count("without_pool"):
        lines.append(f"In {harmed} of the {len(folds)} folds, the model without the pool was kept.")
    if not facts["learnt"]:
        return [*lines, "So the run keeps the model without the pool."]
    dev = facts.get("dev")
    if dev and dev["student"] < dev["without_pool"]:
        ours, theirs = (
            shown_score(dev[name], task.outcomes_are_proportions)
            for name in ("student", "without_pool")
        )
        verdict = {
            "student": "That could be chance, so the run keeps the student.",
            "without_pool": "The pool did harm, so the run keeps the model without it.",
        }
        lines.append(
            f"On dev the student has {ours}, and the model without the pool {theirs}. "
            + verdict[facts["kept"]]
        )
    return lines


def pool_summary(metrics: dict[str, Any], settings: RunSettings, task: Task) -> list[str]:
    """Returns the table of a run with a pool, or a pointer for one that could gain from a pool."""
    if table := pool_table(metrics, task):
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        aligned = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in table)
        return ["", *("  " + "  ".join(row) for row in aligned)]
    rows = metrics.get("folds", [metrics])[0].get("rows_per_class", _FEW_ROWS_A_CLASS)
    can_gain = not (settings.data.unlabelled or settings.init_from or task.labels_nodes)
    if rows >= _FEW_ROWS_A_CLASS or not can_gain or settings.transformer.tune:
        return []
    return [
        "There are few rows a class. If you have more texts with no labels, "
        "--config.data.unlabelled=FILE learns from those too (docs/unlabelled.md)."
    ]
