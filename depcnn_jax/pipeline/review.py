"""After training: how good the model is, beside a simple one, and where it fails."""

import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from depcnn_jax.evaluation.breakdown import by_group
from depcnn_jax.evaluation.evidence import Evidence
from depcnn_jax.evaluation.significance import LEVEL, interval, sign_test, t_interval, t_test
from depcnn_jax.pipeline.inputs import Inputs, Part
from depcnn_jax.pipeline.learners import LearnerOutput
from depcnn_jax.pipeline.linear_learners import learn_baseline
from depcnn_jax.reporting.pages import render
from depcnn_jax.settings import BLEND, RunSettings
from depcnn_jax.tasks.base import Logits, Task
from depcnn_jax.text.tree import tree_stats

log = logging.getLogger(__name__)

_YARDSTICK = "svm_chars"
_EXPLAINED_NODES = 20_000  # No more errors are begun past this, so long texts hold up no run.


def gather_evidence(
    inputs: Inputs, parts: Sequence[Part], learnt: LearnerOutput, logits: Logits
) -> Evidence:
    """Explains the worst errors on the last part, given its `logits`, and fits the yardstick."""
    (train, dev, test), task = parts, learnt.model.fitted_task
    review, labels = inputs.settings.review, list(map(task.shown_label, test.examples))
    # A blend ends by learning the dev rows that were only held out, and so does its yardstick.
    is_learnt = test is dev and inputs.settings.learner == BLEND and not inputs.given.dev
    count = review.errors if learnt.model.is_explainable and not is_learnt else 0
    worst = task.errors(test.examples, logits)[:count]
    nodes = np.cumsum([sum(len(tree.words) for tree in test.texts.trees[n]) for n in worst])
    worst = worst[: 1 + np.searchsorted(nodes, _EXPLAINED_NODES)]
    if len(worst):
        log.info("Explaining the worst errors: %d", len(worst))
    explanations = learnt.model.explain_trees([test.texts.trees[n] for n in worst])
    baseline: Sequence[float] = []
    if review.baseline and _YARDSTICK in task.baselines:
        if not (simple := learnt.yardstick) or is_learnt:
            log.info("Fitting TF-IDF of words and characters with a linear SVM, for comparison")
            simple = learn_baseline(_YARDSTICK, inputs, train, dev).model
        baseline = simple.fitted_task.outcomes(test.examples, simple.logits(test.texts))
    confidence, stats = task.confidence(logits), list(map(tree_stats, test.texts.trees))
    return Evidence(
        labels=labels,
        guesses=[result["prediction"] for result in task.results(logits)],
        confidence=[] if confidence is None else confidence.tolist(),
        lengths=[own["length"] for own in stats],
        depths=[own["depth"] for own in stats],
        columns=[dict(example.fields) for example in test.examples if review.columns],
        outcomes=list(map(float, task.outcomes(test.examples, logits))),
        dev_outcomes=list(map(float, task.outcomes(dev.examples, learnt.dev_logits))),
        identities=[dev.identity, test.identity],
        baseline=list(baseline),
        errors=[
            dataclasses.asdict(explanation) | {"label": labels[row]}
            for row, explanation in zip(worst, explanations, strict=False)
        ],
    )


def conclusions(task: Task, evidence: Evidence) -> dict[str, Any]:
    """Returns the `yardstick` of `metrics.json`, and the task's own entries."""
    are_shares = task.outcomes_are_shares
    bounds, test = (interval, sign_test) if are_shares else (t_interval, t_test)
    yardstick: dict[str, Any] = {"score": task.goals[0]}
    for name, outcomes in {"model": evidence.outcomes, "baseline": evidence.baseline}.items():
        if len(outcomes) > (not are_shares):
            yardstick[name] = {"value": float(np.mean(outcomes)), "interval": [*bounds(outcomes)]}
    if "baseline" in yardstick:
        p_value = test(evidence.outcomes, evidence.baseline)
        lead = yardstick["model"]["value"] - yardstick["baseline"]["value"]
        yardstick |= {"p_value": p_value, "verdict": verdict(lead, p_value)}
    return {"yardstick": yardstick, **task.conclusions(evidence)}


def verdict(lead: float, p_value: float) -> str:
    if not lead:
        return "This model and the simple one are level."
    winner = "This model beats the simple one" if lead > 0 else "The simple model wins"
    doubt = "which is more than chance" if p_value < LEVEL else "but that could be chance"
    points = f"{100 * abs(lead):.1f}" if abs(lead) >= 0.001 else "under 0.1"
    return f"{winner} by {points} points, {doubt} (p = {p_value:.2g})."


def breakdowns(task: Task, evidence: Evidence) -> list[dict[str, Any]]:
    """Returns the report's tables by tree depth and by each column of `review.by`."""
    score, values = task.row_scores(evidence)
    groups = [
        (name, [own[name] for own in evidence.columns]) for name in [*evidence.columns, {}][0]
    ]
    if evidence.depths != evidence.lengths:  # As they are in chains.
        groups.insert(0, ("tree depth", list(map(str, evidence.depths))))
    are_shares = score == "accuracy"
    return [
        {
            "by": name,
            "score": score,
            "are_shares": are_shares,
            "rows": by_group(cells, values, are_shares),
        }
        for name, cells in groups
        if len(cells) == len(values) > 0
    ]


def report(
    settings: RunSettings,
    task: Task,
    metrics: dict[str, Any],
    history: Sequence[dict],
    evidence: Evidence,
) -> str:
    """Returns the run's page. In cross-validation, the history is that of fold 0."""
    first = metrics.get("folds", [metrics])[0]
    goal = settings.train.goal or task.goals[0]
    errors = evidence.errors
    if task.has_confidence:  # Those of all folds.
        errors = sorted(errors, key=lambda e: -max((e["probabilities"] or {0: 0}).values()))
    task_part, its_values = task.report(evidence)
    return render(
        "report.html",
        encoder=settings.model_name,
        data=Path(settings.data.train).name,
        parser=settings.parser,
        vectors="random"
        if settings.model.embedding == "rand"
        else settings.vectors or "those of init_from",
        phrases=settings.data.phrases,
        rows=len(evidence.labels),
        folds=len(metrics.get("folds", ())),
        metrics=metrics,
        part="test" if "test" in metrics else "dev",
        breakdowns=breakdowns(task, evidence),
        yardstick=metrics["yardstick"],
        task_part=task_part,
        are_shares=task.outcomes_are_shares,
        explained_as=task.explained_as,
        goal=goal,
        epoch=first.get("epoch"),
        shares=first.get("shares"),
        warning=first.get("warning"),
        explains=settings.review.errors > 0,
        setting=first.get("setting"),
        losses=[(line["epoch"], line["loss"]) for line in history],
        dev_scores=[(e["epoch"], e["dev"][goal]) for e in history if np.isfinite(e["dev"][goal])],
        has_confidence=bool(evidence.confidence),
        explanations=errors[: settings.review.errors],
        **its_values,
    )
