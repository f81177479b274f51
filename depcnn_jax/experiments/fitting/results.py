"""How good a fitted model is: its scores, its errors and its baseline, for one split or folds."""

import contextlib
import dataclasses
import importlib
import itertools
import logging
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool

from depcnn_jax.experiments.fitting.baseline import baseline_outcomes
from depcnn_jax.experiments.fitting.fitted import Fitted, calibrated, score
from depcnn_jax.experiments.fitting.inputs import Inputs
from depcnn_jax.experiments.fitting.networks import with_networks
from depcnn_jax.experiments.fitting.part import Part
from depcnn_jax.inference.model import Model
from depcnn_jax.inference.predictor import ResultOptions
from depcnn_jax.inputs.example import Example
from depcnn_jax.inputs.fingerprints import fingerprints
from depcnn_jax.inputs.labels import CLASSES, SETS
from depcnn_jax.inputs.splits import HOLD_OUT, cluster_ids, copy_groups
from depcnn_jax.inputs.text.copies import text_key
from depcnn_jax.settings import SVM_CHARS
from depcnn_jax.support import hosts
from depcnn_jax.support.background import in_background
from depcnn_jax.tasks.base import Logits, Result, Scores
from depcnn_jax.tasks.evaluation.error_analysis import PerExampleResults
from depcnn_jax.trees.tree import as_string, tree_stats

log = logging.getLogger(__name__)

_EXPLAINED_NODES = 20_000  # No more errors are begun past this, so long texts hold up no run.
_EXPLAINED_BY_A_TRANSFORMER = 150

Outcomes = Callable[[], Sequence[float]]  # Gives a score for each example.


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


def repeat_metrics(inputs: Inputs, model: Model, logits: Logits) -> dict[str, Any]:
    """Counts the rows that the given dev and test files lost, and the test rows that were learnt.

    Scoring those would flatter a model that has them by heart, and leaving them out would hide
    that it learnt a wrong label. So the file is scored both ways.

    Args:
        logits: Those of the run's test part.
    """
    whole, given, task = inputs.whole, inputs.given, model.fitted_task
    left_out = {"dev": len(whole.dev) - len(given.dev), "test": len(whole.test) - len(given.test)}
    metrics: dict[str, Any] = {"left_out": left_out} if whole.dev or whole.test else {}
    if left_out["test"]:
        kept = set(map(id, given.test))
        is_learnt = np.array([id(example) not in kept for example in whole.test])
        of_learnt = _logits(model, itertools.compress(whole.test, is_learnt))
        # If the file lost every row, `logits` are of rows that were held out in its place.
        kept_first = np.concatenate([logits[: len(given.test)], of_learnt])
        logits = kept_first[np.argsort(np.argsort(is_learnt, kind="stable"))]
    else:
        is_learnt = model.learnt.has(whole.test, task.scores_by_query)

    def scores(is_scored: Bool[np.ndarray, " examples"]) -> Scores:
        examples = list(itertools.compress(whole.test, is_scored))
        return task.scores_in_chunks([(examples, logits[is_scored])]) if examples else {}

    if is_learnt.any():
        both_ways = {"with": scores(np.ones_like(is_learnt)), "without": scores(~is_learnt)}
        metrics["learnt_test_rows"] = {"rows": int(is_learnt.sum()), **both_ways}
    return metrics


def stock_message_metrics(inputs: Inputs, model: Model) -> dict[str, Any]:
    """Counts the errors on a text with too many copies to be held out, which no score shows."""
    task, data = model.fitted_task, inputs.settings.data
    labels_texts = task.label_kind in (CLASSES, SETS) and not task.is_for_pairs()
    holds_out_texts = data.assignment == "hashed" and data.split != "row" and not data.folds
    if inputs.given.test or not (labels_texts and holds_out_texts):
        return {}
    groups = copy_groups(inputs.given.train)
    rows = list(itertools.compress(inputs.given.train, groups == np.bincount(groups).argmax()))
    if len(rows) <= max(len(groups) / HOLD_OUT, 1) or not model.learnt.has(rows[:1]).all():
        return {}
    wrong = np.sum(~task.is_right(rows, _logits(model, rows)))
    return {"stock_message": {"where": rows[0].place, "rows": len(rows), "wrong": int(wrong)}}


def _logits(model: Model, examples: Iterable[Example]) -> Logits:
    trees = model.parser.parse_groups([example.texts for example in examples], cache=True)
    return model.logits(model.preprocessor.read(trees))


@contextlib.contextmanager
def fitting_baseline(inputs: Inputs, train: Part, dev: Part, scored: Part) -> Iterator[Outcomes]:
    """Starts to fit any baseline, and yields a function that waits for its score on each row."""
    is_wanted = inputs.settings.review.baseline and SVM_CHARS in inputs.task.learners
    if not (is_wanted and scored.examples and hosts.is_first()):
        yield list
        return
    log.info("Fitting TF-IDF of words and characters with a linear SVM, for comparison")
    # This imports scikit-learn, which the thread must not.
    importlib.import_module("depcnn_jax.experiments.fitting.linear_components")
    with in_background(lambda: baseline_outcomes(inputs, train, dev, scored)) as outcomes:
        yield outcomes


def analyse_errors(
    inputs: Inputs, fitted: Fitted, dev: Part, scored: Part, logits: Logits, baseline: Outcomes
) -> PerExampleResults:
    """Explains the worst errors on the `scored` part, which may be dev."""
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

    dev_scores = task.outcomes(dev.examples, fitted.dev_logits) if dev.examples else []
    confidence, sizes = task.confidence(logits), list(map(tree_stats, scored.texts.trees))
    return PerExampleResults(
        labels=labels,
        guesses=task.scored_predictions(scored.examples, logits),
        confidence=[] if confidence is None else confidence.tolist(),
        lengths=[size["length"] for size in sizes],
        depths=[size["depth"] for size in sizes],
        columns=[dict(example.fields) for example in scored.examples if review.columns],
        text_ids=fingerprints(text_key(example.text) for example in scored.examples).tolist(),
        cluster_ids=cluster_ids(scored.examples),
        outcomes=list(map(float, task.outcomes(scored.examples, logits))),
        dev_outcomes=list(map(float, dev_scores)),
        identities=[dev.identity, scored.identity],
        baseline=list(baseline()),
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
    if "unlabelled" in folds[0].metrics:
        metrics["unlabelled"] = folds[0].metrics["unlabelled"]
    history = [{"fold": n, **entry} for n, fold in enumerate(folds) for entry in fold.history]
    # Every example that can be held out is in one fold's test part, and each part is in file order.
    remaining = [iter(fold.predictions) for fold in folds]
    assigned = inputs.splitter.assign_folds(inputs.given.train, len(folds))
    predictions = [next(remaining[fold]) for fold in assigned if fold >= 0]
    per_example = PerExampleResults.join([fold.per_example for fold in folds])
    return RunResults(metrics, history, predictions, per_example)
