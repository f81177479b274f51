"""After training: how good the model is, beside a simple one, and where it fails."""

import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

from depcnn_jax.config import model_name
from depcnn_jax.data.tasks import TASKS
from depcnn_jax.evaluation import breakdown
from depcnn_jax.evaluation.calibration import Reliability, coverage
from depcnn_jax.evaluation.metrics import Rows
from depcnn_jax.evaluation.significance import LEVEL, interval, sign_test
from depcnn_jax.inference.labels import Labels
from depcnn_jax.inference.model import Model
from depcnn_jax.reporting.pages import render
from depcnn_jax.training.inputs import Part
from depcnn_jax.training.learn import learn_baseline

log = logging.getLogger(__name__)


class Learned(NamedTuple):
    """What a network or a baseline hands on to be scored.

    Attributes:
        parts: Train, dev and test.
        rows: Its probabilities on dev and on test.
        metrics: The start of `metrics.json`.
        model: The trained network, if it is one.
    """

    labels: Labels
    parts: Sequence[Part]
    rows: Sequence[Rows]
    metrics: dict[str, Any]
    model: Model | None = None


@dataclasses.dataclass(frozen=True)
class Evidence:
    """What a test part showed, as lists that can be joined across folds.

    Attributes:
        labels: With `guesses`, `confidence` and `lengths`, an entry for each test example.
        outcomes: What the task's main score is the mean of; see `Labels.outcomes`.
        dev_outcomes: The same on dev.
        identities: The hashes of the dev and the test examples.
        baseline: The simple model's outcomes, if it was fitted.
        errors: The explanations of the most confident errors.
    """

    labels: list[str]
    guesses: list[str | None]
    confidence: list[float]
    lengths: list[int]
    outcomes: list[float]
    dev_outcomes: list[float]
    identities: list[str]
    baseline: list[float]
    errors: list[dict[str, Any]]

    @classmethod
    def join(cls, folds: Sequence[dict[str, list]]) -> "Evidence":
        return cls(**{name: [x for fold in folds for x in fold[name]] for name in folds[0]})

    @property
    def right(self) -> np.ndarray:
        return np.array([a == b for a, b in zip(self.labels, self.guesses, strict=True)])


def gather(config: ConfigDict, learned: Learned) -> Evidence:
    (_, dev, test), (dev_rows, rows), labels = learned.parts, learned.rows, learned.labels
    truth, confidence = test.label_ids(labels.classes), np.nan_to_num(rows).max(1)
    names = list(map(labels.of, test.examples))
    wrong = np.flatnonzero((rows.argmax(1) != truth) & (confidence > 0))
    worst = wrong[np.argsort(-confidence[wrong], kind="stable")][: config.review.errors]
    explanations = (
        learned.model.explain_trees([test.trees[n] for n in worst]) if learned.model else []
    )
    baseline = []
    if config.review.baseline:
        log.info("Fitting TF-IDF with a linear SVM, for comparison")
        _, (_, simple) = learn_baseline("svm_tfidf", config, labels, learned.parts)
        baseline = labels.outcomes(test.examples, simple)
    return Evidence(
        names,
        [labels.describe(row)["prediction"] for row in rows],
        confidence.tolist(),
        [sum(len(tree.tokens) for tree in trees) for trees in test.trees],
        labels.outcomes(test.examples, rows),
        labels.outcomes(dev.examples, dev_rows),
        [dev.identity, test.identity],
        baseline,
        [
            dataclasses.asdict(explanation) | {"label": names[row]}
            for row, explanation in zip(worst, explanations, strict=False)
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
        encoder=model_name(config),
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
        epoch=metrics.get("folds", [metrics])[0].get("epoch"),
        setting=metrics.get("folds", [metrics])[0].get("setting"),
        losses=[(line["epoch"], line["loss"]) for line in history],
        dev_scores=[(line["epoch"], line["dev"][goal]) for line in history],
        explanations=errors[: config.review.errors],
    )
