"""How good a fitted model is: its scores, its errors and its baseline, for one split or folds."""

import dataclasses
import logging
import statistics
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from depcnn_jax.evaluation.error_analysis import PerExampleResults
from depcnn_jax.fitting.fit import fit_baseline
from depcnn_jax.fitting.fitted import Fitted, calibrated, score
from depcnn_jax.fitting.inputs import Inputs, Part
from depcnn_jax.fitting.networks import with_networks
from depcnn_jax.inference.model import Model
from depcnn_jax.inference.predictor import ResultOptions
from depcnn_jax.tasks.base import Logits, Result
from depcnn_jax.text.example import Example
from depcnn_jax.text.tree import as_string, tree_stats

log = logging.getLogger(__name__)

_BASELINE = "svm_chars"
_EXPLAINED_NODES = 20_000  # No more errors are begun past this, so long texts hold up no run.
_EXPLAINED_BY_A_TRANSFORMER = 150


@dataclasses.dataclass(frozen=True)
class RunResults:
    """What a finished run has to show: its metrics, and the lines of its other files."""

    metrics: dict[str, Any]
    history: list[dict[str, Any]]
    predictions: list[Result]
    per_example: PerExampleResults


def prediction_records(model: Model, part: Part, logits: Logits) -> list[Result]:
    """Returns the lines of `predictions.jsonl`."""
    if not part.examples:
        return []
    results = model.results(part.texts, logits, ResultOptions(tree_stats=True))
    records = list(map(model.fitted_task.record, part.examples, results))
    for record, example in zip(records, part.examples, strict=True):
        if example.fields:
            record["columns"] = dict(example.fields)
    return records


def member_metrics(
    inputs: Inputs, fitted: Fitted, train: Part, dev: Part, test: Part
) -> list[dict[str, Any]]:
    """Scores each member of an ensemble as a single model."""
    members = []
    for training in fitted.trainings:
        metrics: dict[str, Any] = {"dev": training.dev if dev.examples else {}}
        if test.examples:
            if inputs.refits_networks:  # It has learnt dev, so it takes the ensemble's calibration.
                model = with_networks(fitted.model, [training])
            else:
                model = with_networks(inputs.blank_model(train), [training])
                model, _ = calibrated(model, dev if dev.examples else train)
            metrics["test"] = score(model.fitted_task, test, model.logits(test.texts))
        members.append(metrics | {"epoch": training.epoch})
    return members


def analyse_errors(
    inputs: Inputs, fitted: Fitted, train: Part, dev: Part, scored: Part, logits: Logits
) -> PerExampleResults:
    """Explains the worst errors on the `scored` part, which may be dev, and fits the baseline."""
    model, task, review = fitted.model, fitted.model.fitted_task, inputs.settings.review
    if not scored.examples:
        return PerExampleResults(
            **{field.name: [] for field in dataclasses.fields(PerExampleResults)}
        )
    labels = list(map(task.shown_label, scored.examples))
    has_learnt_them = scored is dev and inputs.learns_dev

    count = review.errors if model.is_explainable and not has_learnt_them else 0
    worst = task.errors(scored.examples, logits)[:count]
    nodes = np.cumsum([sum(len(tree.words) for tree in scored.texts.trees[n]) for n in worst])
    most = _EXPLAINED_BY_A_TRANSFORMER if model.preprocessor.pretrained else _EXPLAINED_NODES
    worst = worst[: 1 + np.searchsorted(nodes, most)]
    if len(worst):
        log.info("Explaining the worst errors: %d", len(worst))
    explanations = model.explain_trees([scored.texts.trees[n] for n in worst])

    baseline_scores: Sequence[float] = []
    if review.baseline and _BASELINE in task.learners:
        baseline = fitted.baseline
        if not baseline or has_learnt_them:
            log.info("Fitting TF-IDF of words and characters with a linear SVM, for comparison")
            # It learns from as many rows as the model that is scored.
            refit = inputs.learns_dev and bool(dev.examples) and scored is not dev
            chooser = dev if dev.examples else train
            baseline = fit_baseline(_BASELINE, inputs, train, chooser, refit).model
        baseline_logits = baseline.logits(scored.texts)
        baseline_scores = baseline.fitted_task.outcomes(scored.examples, baseline_logits)

    dev_scores = task.outcomes(dev.examples, fitted.dev_logits) if dev.examples else []
    confidence, sizes = task.confidence(logits), list(map(tree_stats, scored.texts.trees))
    return PerExampleResults(
        labels=labels,
        guesses=task.scored_predictions(scored.examples, logits),
        confidence=[] if confidence is None else confidence.tolist(),
        lengths=[size["length"] for size in sizes],
        depths=[size["depth"] for size in sizes],
        columns=[dict(example.fields) for example in scored.examples if review.columns],
        outcomes=list(map(float, task.outcomes(scored.examples, logits))),
        dev_outcomes=list(map(float, dev_scores)),
        identities=[dev.identity, scored.identity],
        baseline=list(baseline_scores),
        errors=[
            dataclasses.asdict(explanation) | {"label": labels[row]} | _origin(scored.examples[row])
            for row, explanation in zip(worst, explanations, strict=True)
        ],
    )


def _origin(example: Example) -> dict[str, Any]:
    """Returns what a reader needs to find an example in its file."""
    where = f"{Path(example.source).name}, {example.place}"
    return {"typed": list(map(as_string, example.texts)), "where": where, "id": example.id}


def pooled_over_folds(inputs: Inputs, folds: Sequence[RunResults]) -> RunResults:
    """Returns a cross-validation's results: the folds' mean scores, and all their test rows."""

    def combined(section: str, combine: Callable[[Iterable[float]], float]) -> dict[str, float]:
        by_fold = [fold.metrics[section] for fold in folds]
        names = [name for name in by_fold[0] if all(name in values for values in by_fold)]
        return {name: combine(values[name] for values in by_fold) for name in names}

    metrics = {
        "dev": combined("dev", statistics.fmean),
        "test": combined("test", statistics.fmean),
        "folds": [fold.metrics for fold in folds],
        "seconds": combined("seconds", sum),
    }
    history = [{"fold": n, **entry} for n, fold in enumerate(folds) for entry in fold.history]
    # Every example that can be held out is in one fold's test part, and each part is in file order.
    remaining = [iter(fold.predictions) for fold in folds]
    assigned = inputs.splitter.assign_folds(inputs.given.train, len(folds))
    predictions = [next(remaining[fold]) for fold in assigned if fold >= 0]
    per_example = PerExampleResults.join([fold.per_example for fold in folds])
    return RunResults(metrics, history, predictions, per_example)
