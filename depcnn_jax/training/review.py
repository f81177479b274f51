"""After training: how good the model is, beside a simple one, and where it fails."""

import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float
from ml_collections import ConfigDict

from depcnn_jax.data.tasks import RANK, TASKS
from depcnn_jax.evaluation import breakdown
from depcnn_jax.evaluation.calibration import Reliability, coverage
from depcnn_jax.evaluation.metrics import PairScorer
from depcnn_jax.evaluation.pairs import average_precision, ranking_scores
from depcnn_jax.evaluation.significance import LEVEL, interval, sign_test
from depcnn_jax.inference.files import label_of
from depcnn_jax.inference.model import Model
from depcnn_jax.reporting.pages import render
from depcnn_jax.training.inputs import Part

log = logging.getLogger(__name__)

Rows = Float[np.ndarray, "examples classes"]


@dataclasses.dataclass(frozen=True)
class Evidence:
    """What a test part showed, as lists that can be joined across folds.

    Attributes:
        labels: With `guesses`, `confidence` and `lengths`, an entry for each test example.
        outcomes: What the task's main score is the mean of: 1 or 0 for each example, or in
            ranking each query's average precision.
        baseline: The simple model's outcomes, if it was fitted.
        errors: The explanations of the most confident errors.
    """

    labels: list[str]
    guesses: list[str | None]
    confidence: list[float]
    lengths: list[int]
    outcomes: list[float]
    baseline: list[float]
    errors: list[dict[str, Any]]

    @classmethod
    def join(cls, folds: Sequence[dict[str, list]]) -> "Evidence":
        return cls(**{name: [x for fold in folds for x in fold[name]] for name in folds[0]})

    @property
    def right(self) -> np.ndarray:
        return np.array([a == b for a, b in zip(self.labels, self.guesses, strict=True)])


def gather(config: ConfigDict, model: Model, parts: Sequence[Part], rows: Rows) -> Evidence:
    """Collects the evidence, given the three parts and the model's probabilities on test."""
    train, dev, test = parts
    truth, confidence = test.label_ids(model.classes), np.nan_to_num(rows).max(1)
    labels = [label_of(model, example) for example in test.examples]
    wrong = np.flatnonzero((rows.argmax(1) != truth) & (confidence > 0))
    worst = wrong[np.argsort(-confidence[wrong], kind="stable")][: config.review.errors]
    explanations = model.explain_trees([test.trees[row] for row in worst])
    return Evidence(
        labels,
        [model.describe(row)["prediction"] for row in rows],
        confidence.tolist(),
        [sum(len(tree.tokens) for tree in trees) for trees in test.trees],
        _outcomes(model, test, rows),
        _baseline(config, model, train, dev, test) if config.review.baseline else [],
        [
            dataclasses.asdict(explanation) | {"label": labels[row]}
            for row, explanation in zip(worst, explanations, strict=True)
        ],
    )


def conclude(config: ConfigDict, evidence: Evidence) -> dict[str, Any]:
    """Returns the `yardstick` and the `coverage` of `metrics.json`."""
    yardstick: dict[str, Any] = {"score": TASKS[config.task].goal}
    for name, outcomes in {"model": evidence.outcomes, "baseline": evidence.baseline}.items():
        if outcomes:
            yardstick[name] = {"value": float(np.mean(outcomes)), "interval": [*interval(outcomes)]}
    if evidence.baseline:
        p_value = sign_test(evidence.outcomes, evidence.baseline)
        lead = yardstick["model"]["value"] - yardstick["baseline"]["value"]
        yardstick |= {"p_value": p_value, "verdict": verdict(lead, p_value)}
    table = coverage(np.array(evidence.confidence), evidence.right)
    return {"yardstick": yardstick, "coverage": table}


def verdict(lead: float, p_value: float) -> str:
    if not lead:
        return "This model and the simple one are level."
    winner = "This model beats the simple one" if lead > 0 else "The simple model wins"
    doubt = "which is more than chance" if p_value < LEVEL else "but that could be chance"
    points = f"{100 * abs(lead):.1f}" if abs(lead) >= 0.001 else "under 0.1"
    return f"{winner} by {points} points, {doubt} (p = {p_value:.2g})."


def report(
    config: ConfigDict, metrics: dict[str, Any], history: Sequence[dict], evidence: Evidence
) -> str:
    """Returns the run's page. In cross-validation, the history is that of fold 0."""
    goal, reliability = config.train.goal or TASKS[config.task].goal, Reliability()
    reliability.add(np.array(evidence.confidence), evidence.right)
    errors = sorted(evidence.errors, key=lambda error: -max(error["probabilities"].values()))
    return render(
        "report.html",
        encoder=config.model.encoder,
        data=Path(config.data.train).name,
        parser=config.parser,
        vectors="random" if config.model.embedding == "rand" else config.vectors,
        phrases=config.data.phrases,
        rows=len(evidence.labels),
        folds=len(metrics.get("folds", ())),
        metrics=metrics,
        yardstick=metrics["yardstick"],
        classes=breakdown.by_class(evidence.labels, evidence.guesses),
        confusion=breakdown.confusion(evidence.labels, evidence.guesses),
        lengths=breakdown.by_length(np.array(evidence.lengths), evidence.right),
        calibration=[(band["confidence"], band["accuracy"]) for band in reliability.bands()],
        band_shares=[band["rows"] / len(evidence.labels) for band in reliability.bands()],
        calibration_error=reliability.error(),
        goal=goal,
        epoch=metrics.get("folds", [metrics])[0]["epoch"],
        losses=[(line["epoch"], line["loss"]) for line in history],
        dev_scores=[(line["epoch"], line["dev"][goal]) for line in history],
        explanations=errors[: config.review.errors],
    )


def _outcomes(model: Model, part: Part, rows: Rows) -> list[float]:
    if model.encoding.task == RANK:
        scorer = PairScorer(ranking_scores)
        scorer.add(part.examples, rows)
        return [average_precision(ranking.correct) for ranking in scorer.rankings()]
    right = (rows.argmax(1) == part.label_ids(model.classes)) & ~np.isnan(rows).any(1)
    return right.astype(float).tolist()


def _baseline(config: ConfigDict, model: Model, train: Part, dev: Part, test: Part) -> list[float]:
    from depcnn_jax.training.baseline import baseline_predictions  # Takes a second to import.

    log.info("Fitting TF-IDF with a linear SVM, for comparison")
    rows = baseline_predictions(
        train.trees,
        train.label_ids(model.classes),
        dev.trees,
        lambda rows: float(np.mean(_outcomes(model, dev, rows))),
        test.trees,
        len(model.classes),
        config.train.class_weights,
    )
    return _outcomes(model, test, rows)
