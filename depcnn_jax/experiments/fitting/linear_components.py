"""The linear components of a blend, with their settings chosen on dev or by cross-validation."""

import collections
import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from depcnn_jax.experiments.fitting.joins import with_joined_rows
from depcnn_jax.experiments.fitting.part import Part
from depcnn_jax.experiments.fitting.pool_terms import bounded_features
from depcnn_jax.experiments.fitting.weighting import SMALL_DEV, Targets, fit_weights
from depcnn_jax.inference.linear.baselines.catalog import NGRAMS, Baseline
from depcnn_jax.inference.linear.classifiers import (
    Rows,
    dense_logistic,
    prototypes,
    shortlisted_svm,
)
from depcnn_jax.inference.linear.features import MeanVector, RegionVectors, is_ordered
from depcnn_jax.inference.linear.model import Coefficients, LinearModel
from depcnn_jax.inference.readings import Readings
from depcnn_jax.inputs.labels import CLASSES, NUMBERS, SETS
from depcnn_jax.inputs.preprocessor import Texts
from depcnn_jax.inputs.rare_words import without_rare_words
from depcnn_jax.inputs.splits import join_groups, stratified_folds
from depcnn_jax.inputs.text.copies import wording
from depcnn_jax.tasks.base import Logits, Task

RowNumbers = Int[np.ndarray, " some"]

_COMPONENTS = {
    "ngrams": NGRAMS,
    "prototypes": Baseline(lambda *_: MeanVector(), prototypes, "shrinkage", (0.3, 2.0, 10.0)),
    "mean_vector": Baseline(
        lambda train, *_: MeanVector(is_ordered(train)),
        shortlisted_svm,
        "vector_C",
        (0.2, 1.0, 5.0),
    ),
    "regions": Baseline(lambda *_: RegionVectors(), dense_logistic, "vector_C", (1.0, 3.0, 10.0)),
}
# The components for each kind of label. Their prior weights hold where few rows say otherwise.
_PRIOR_WEIGHTS = {
    CLASSES: {"ngrams": 2.5, "prototypes": 6.0},
    SETS: {"ngrams": 4.0, "mean_vector": 1.0},
    NUMBERS: {"ngrams": 0.6, "mean_vector": 0.5},
}
_FOR_CLASSES_OF_PAIRS = {"ngrams": 1.5, "mean_vector": 1.0}
_FOR_SPANS = {"ngrams": 1.5, "regions": 0.7}
_FOLDS = 5
_MAX_CROSS_VALIDATED = 4000  # Rows.
_CROWD = 20  # Texts. In the plain mean of so many, the rare words of each hide those of the rest.


class LinearFit(NamedTuple):
    """A weighted component with its setting, and its dev logits from a fit that never saw dev."""

    model: LinearModel
    setting: dict[str, float]
    dev_logits: Logits


def fit_linear_components(
    task: Task, train: Part, dev: Part, refit: bool, only: str = ""
) -> list[LinearFit]:
    """Chooses each component's setting and weight, and fits it. Class names are learnt as rows.

    Args:
        refit: Whether the components that are returned learn from dev's rows too.
        only: The one component to fit, if not all.
    """
    rows = train.joined(dev).with_class_names(task)
    targets = task.targets(rows.examples)
    weights = task.weights(np.maximum(targets, 0)) * rows.sample_weights

    sizes = [len(train.examples), len(dev.examples)]
    sizes.append(len(rows.examples) - sum(sizes))
    is_dev, is_name = np.repeat([False, True, False], sizes), np.repeat([False, False, True], sizes)
    is_known = has_known_label(task, targets)
    is_learnable = is_known if refit else is_known & ~is_dev
    held_out = [np.flatnonzero(is_dev & is_known)]
    cross_validates = len(held_out[0]) < SMALL_DEV and is_learnable.sum() < _MAX_CROSS_VALIDATED
    cross_validates &= not train.has_taught_rows  # The teacher has learnt or labelled them all.
    if cross_validates:
        strata = targets if task.label_kind == CLASSES else np.zeros(len(targets), int)
        held_out = _folds(np.flatnonzero(is_learnable & ~is_name), strata, rows)
    held_out_targets = targets[np.concatenate(held_out)]

    prior = _prior_weights(task)
    prior = {only: prior[only]} if only else prior
    learnable = rows.subset(is_learnable)
    readings = Readings.of(task, dev.texts)

    def fit(name: str) -> tuple[LinearFit, Logits]:
        """Also returns the component's logits on the held-out rows."""
        component = _COMPONENTS[name]
        features = bounded_features(
            lambda texts: component.features(texts, task.outputs, 0), learnable
        )
        as_read = as_learnt = features(rows.texts)
        row_weights = weights
        if isinstance(features, MeanVector | RegionVectors):
            # Beside a teacher's rows, a labelled one is too heavy to hide in a crowd.
            is_averaged = name == "prototypes" and not train.has_taught_rows
            safe = _for_vectors(rows.texts, targets, is_name, is_averaged)
            as_learnt = features(safe)
            if name == "prototypes":
                # A text that lost its words would pass for spread within its class, and the class's
                # own direction would be whitened away. So it counts as far as it is still itself.
                row_weights = weights * np.maximum((as_learnt * as_read).sum(1), 1e-3)
        table = Rows(as_learnt, targets, row_weights, task.outputs, task.label_kind)

        def classifier_without(left_out: RowNumbers) -> Callable[[float], Coefficients]:
            kept = np.setdiff1d(np.flatnonzero(is_learnable), left_out)
            return functools.cache(component.classifier(with_joined_rows(task, table.subset(kept))))

        by_fold = [(classifier_without(fold), as_read[fold]) for fold in held_out]
        logits = {
            value: np.vstack([classifier(value).logits(held) for classifier, held in by_fold])
            for value in component.values
        }
        # With no row to hold out all tie, and the last value lets the n-grams fit every row.
        best = min(
            reversed(logits),
            key=lambda v: fit_weights(task, {name: logits[v]}, held_out_targets, prior)[1],
        )
        dev_rows = np.flatnonzero(is_dev)
        coefficients = (classifier_without(dev_rows) if cross_validates else by_fold[0][0])(best)
        if readings.has_excerpts:
            dev_logits = readings.by_example(coefficients.logits(features(readings.texts)))
        else:
            dev_logits = coefficients.logits(as_read[dev_rows])
        if refit:
            coefficients = classifier_without(np.zeros(0, int))(best)
        model = LinearModel(features, coefficients, name=name)
        return LinearFit(model, {component.setting: best}, dev_logits), logits[best]

    fits, held_out_logits = zip(*map(fit, prior), strict=True)
    by_name = dict(zip(prior, held_out_logits, strict=True))
    chosen, _ = fit_weights(task, by_name, held_out_targets, prior)
    return [each._replace(model=each.model.with_weight(chosen[each.model.name])) for each in fits]


def _prior_weights(task: Task) -> dict[str, float]:
    if task.marked_spans:
        return _FOR_SPANS
    is_for_classes_of_pairs = task.is_for_pairs() and task.label_kind == CLASSES
    return _FOR_CLASSES_OF_PAIRS if is_for_classes_of_pairs else _PRIOR_WEIGHTS[task.label_kind]


def _for_vectors(
    texts: Texts, targets: Targets, is_name: Bool[np.ndarray, " rows"], is_averaged: bool
) -> Texts:
    """Returns the texts as weights on the mean vector may learn them: without their rare words.

    Class means keep those if every class has a crowd of texts with some. Short texts have few
    other words, and would lose several points. A repeated text outweighs a crowd, and keeps none.
    """
    names = (word for [tree] in itertools.compress(texts.trees, is_name) for word in tree.tokens)
    safe = without_rare_words(texts, names)
    if not is_averaged:
        return safe
    keys = [wording(tree.words) for [tree] in texts.trees]
    copies = collections.Counter(keys)
    in_crowd = [
        changed is not tree and copies[key] == 1
        for [tree], [changed], key in zip(texts.trees, safe.trees, keys, strict=True)
    ]
    crowds = collections.Counter(targets[in_crowd])
    # Classes that lost their words would draw texts from those that kept them, so all go alike.
    if any(crowds[label] < _CROWD for label in set(targets) - {-1}):
        return safe
    choices = zip(texts.trees, safe.trees, in_crowd, strict=True)
    return Texts([own if keeps else other for own, other, keeps in choices], texts.preprocessor)


def has_known_label(task: Task, targets: Targets) -> Bool[np.ndarray, " rows"]:
    """Marks all rows but those of a class that training lacks."""
    return targets >= 0 if task.label_kind == CLASSES else np.ones(len(targets), bool)


def _folds(rows: RowNumbers, strata: Int[np.ndarray, " rows"], part: Part) -> list[RowNumbers]:
    """Puts some rows into stratified folds, each with its copies and its group.

    A class's only text has none.
    """
    numbers: dict[tuple, int] = {}
    words = (tuple(tree.tokens for tree in part.texts.trees[row]) for row in rows)
    units = np.array([numbers.setdefault(key, len(numbers)) for key in words], int)
    units = join_groups(units, [part.examples[row] for row in rows])
    unit_strata = strata[rows][np.unique(units, return_index=True)[1]]
    has_company = (np.bincount(unit_strata)[unit_strata] > 1)[units]
    if not has_company.any():
        return [rows[:0]]
    rows, units = rows[has_company], np.unique(units[has_company], return_inverse=True)[1]
    assigned = stratified_folds(units, strata[rows], _FOLDS, seed=0)
    return [rows[assigned == fold] for fold in np.unique(assigned)]
