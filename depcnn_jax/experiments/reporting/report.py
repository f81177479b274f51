"""A run's verdict against its baseline, and its `report.html`."""

import collections
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from depcnn_jax.experiments.reporting.class_names import class_names, named_results
from depcnn_jax.experiments.reporting.notes import notes, unmeasured
from depcnn_jax.experiments.reporting.pages import render
from depcnn_jax.experiments.reporting.pool import pool_table
from depcnn_jax.experiments.reporting.presentation import presentation
from depcnn_jax.settings import RunSettings
from depcnn_jax.tasks.base import Task
from depcnn_jax.tasks.evaluation import significance
from depcnn_jax.tasks.evaluation.clusters import cluster_means, cluster_totals, clustered_interval
from depcnn_jax.tasks.evaluation.error_analysis import PerExampleResults, by_group

_DISTINCT = 0.95  # The share of distinct texts below which copies are worth a note.


def conclusions(task: Task, results: PerExampleResults) -> dict[str, Any]:
    """Returns what `metrics.json` says of the baseline (as `yardstick`), and the task's entries."""
    test = significance.sign_test if task.outcomes_are_proportions else significance.t_test
    score_range = presentation(task).score_range(task.goals[0])
    comparison: dict[str, Any] = {"score": task.goals[0]}
    for name, scores in {"model": results.outcomes, "baseline": results.baseline}.items():
        if interval := clustered_interval(scores, results.cluster_ids, score_range):
            value = float(np.clip(np.mean(scores), *score_range))  # Against rounding.
            comparison[name] = {"value": value, "interval": interval}
    if "model" in comparison and "baseline" in comparison:
        sides = (
            cluster_totals(s, results.cluster_ids) for s in (results.outcomes, results.baseline)
        )
        p_value = test(*(totals.tolist() for totals in sides))
        lead = comparison["model"]["value"] - comparison["baseline"]["value"]
        comparison |= {"p_value": p_value, "verdict": verdict(lead, p_value)}
    return {
        "yardstick": comparison,
        **_copies(task, results),
        **presentation(task).metrics(results),
    }


def _copies(task: Task, results: PerExampleResults) -> dict[str, Any]:
    """Scores each text once, if so many rows are copies that they could sway the score."""
    ids, (score, row_scores) = results.text_ids, presentation(task).row_scores(results)
    counts = collections.Counter(ids)
    if task.is_for_pairs() or len(row_scores) != len(ids) or len(counts) >= _DISTINCT * len(ids):
        return {}
    copies: dict[str, Any] = {
        "rows": len(ids),
        "texts": len(counts),
        "commonest": max(counts.values()),
    }
    copies |= {"score": score, "value": float(cluster_means(row_scores, ids).mean())}
    is_proportion = presentation(task).score_range(score) == significance.PROPORTION
    return {"copies": copies | {"is_proportion": is_proportion}}


def verdict(lead: float, p_value: float) -> str:
    if not lead:
        return "This model and the baseline are level."
    winner = "This model beats the baseline" if lead > 0 else "The baseline wins"
    is_significant = p_value < significance.LEVEL
    doubt = "which is more than chance" if is_significant else "but that could be chance"
    points = f"{100 * abs(lead):.1f}" if abs(lead) >= 0.001 else "under 0.1"
    return f"{winner} by {points} points, {doubt} (p = {p_value:.2g})."


def breakdowns(task: Task, results: PerExampleResults) -> list[dict[str, Any]]:
    """Returns the report's tables by tree depth and by each column of `review.by`."""
    score, row_scores = presentation(task).row_scores(results)
    groupings = []
    if results.depths != results.lengths:  # As they are in chains.
        groupings.append(("tree depth", list(map(str, results.depths))))
    if results.columns:
        for column in results.columns[0]:
            groupings.append((column, [cells[column] for cells in results.columns]))
    score_range = presentation(task).score_range(score)
    return [
        {
            "by": name,
            "score": score,
            "are_proportions": score_range == significance.PROPORTION,
            "rows": by_group(cells, row_scores, score_range),
        }
        for name, cells in groupings
        if cells and len(cells) == len(row_scores)
    ]


def report_page(
    settings: RunSettings,
    task: Task,
    metrics: dict[str, Any],
    history: Sequence[dict],
    results: PerExampleResults,
) -> str:
    """Returns the run's page. In cross-validation, the training that it shows is fold 0's."""
    if not results.labels:
        data = Path(settings.data.train).name
        lacks = unmeasured(metrics)
        return render("unmeasured.html", encoder=settings.model_name, data=data, notes=lacks)
    results = named_results(results, class_names(settings))
    first_run = metrics.get("folds", [metrics])[0]
    history = [entry for entry in history if entry.get("fold", 0) == 0]
    goal = settings.train.goal or task.goals[0]
    errors = results.errors
    if task.has_confidence:  # Those of all folds are ranked as one list.
        errors = sorted(errors, key=lambda e: -max((e["probabilities"] or {}).values(), default=0))
    vectors = "random" if settings.model.embedding == "rand" else settings.vectors
    section, section_values = presentation(task).report_section(results)
    return render(
        "report.html",
        encoder=settings.model_name,
        data=Path(settings.data.train).name,
        parser=settings.parser,
        vectors=vectors or "those of init_from",
        phrases=settings.data.phrases,
        rows=len(results.labels),
        folds=len(metrics.get("folds", ())),
        metrics=metrics,
        part="test" if "test" in metrics else "dev",
        breakdowns=breakdowns(task, results),
        comparison=metrics["yardstick"],
        has_spans=task.marked_spans > 0,
        notes=notes(metrics, settings, task),
        pool_table=pool_table(metrics, task),
        task_part=section,
        are_proportions=task.outcomes_are_proportions,
        explained_as=task.explained_as,
        goal=goal,
        epoch=first_run.get("epoch"),
        weights=first_run.get("shares"),
        warning=first_run.get("warning"),
        explains=settings.review.errors > 0,
        setting=first_run.get("setting"),
        losses=[(entry["epoch"], entry["loss"]) for entry in history],
        dev_scores=[(e["epoch"], e["dev"][goal]) for e in history if np.isfinite(e["dev"][goal])],
        has_confidence=bool(results.confidence),
        explanations=errors[: settings.review.errors],
        **section_values,
    )
