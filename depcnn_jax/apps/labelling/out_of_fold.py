"""Judges each label by a model that has learnt neither its row nor any copy of it."""

import collections
import itertools
import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Int
from scipy.special import logit

from depcnn_jax.apps.labelling.selection import vectors
from depcnn_jax.experiments.fitting.fit import fit_model
from depcnn_jax.experiments.fitting.inputs import Inputs
from depcnn_jax.experiments.fitting.part import Part
from depcnn_jax.experiments.reporting.presentation import presentation
from depcnn_jax.inference.model import Model
from depcnn_jax.inputs.example import Example
from depcnn_jax.inputs.mean_vectors import unit_rows
from depcnn_jax.inputs.splits import Splits
from depcnn_jax.inputs.text.copies import text_key
from depcnn_jax.inputs.text.identifiers import mask_identifiers
from depcnn_jax.settings import BLEND
from depcnn_jax.tasks.base import Logits, Task
from depcnn_jax.tasks.evaluation import label_errors
from depcnn_jax.tasks.evaluation.label_sets import Rows
from depcnn_jax.tasks.multilabel import MultiLabel
from depcnn_jax.tasks.softmax import SoftmaxTask
from depcnn_jax.trees.tree import as_string

log = logging.getLogger(__name__)

_LEAST = 1e-8  # Probabilities are rounded to eight places.
_STOCK_ROWS, _STOCK_SHARE = 5, 0.02  # A stock message has at least so many copies.
_RELATED = 0.5  # The least cosine of two texts about one thing.
_ANOTHER_LABEL = 0.25  # In targets, which for numbers are in standard deviations.


class Judgements(NamedTuple):
    """For each example, how doubtful its label is, and what its fold's model would give it.

    Attributes:
        suggestions: As a table spells them.
        probabilities: As the models gave them, if the task has any.
    """

    suspicion: label_errors.Suspicion
    suggestions: Sequence[Any]
    probabilities: Rows | None = None
    overlapping_classes: Sequence[dict[str, Any]] = ()


def judge_labels(inputs: Inputs) -> Judgements:
    """Cross-validates on the training rows. Copies with one label count as one row.

    Otherwise a stock message would fill a fold, and outweigh its class in all the others.
    """
    examples = inputs.given.train
    targets = inputs.task.fit(examples).targets(examples).reshape(len(examples), -1).astype(float)
    # For each row, the first copy with its label, and the first with its copies' commonest label.
    firsts, commonest = np.zeros((2, len(examples)), int)
    for places in places_of_copies(inputs):
        by_label = collections.defaultdict(list)
        for place in places:
            by_label[targets[place].tobytes()].append(place)
        for same in by_label.values():
            firsts[same] = same[0]
        commonest[places] = max(by_label.values(), key=len)[0]

    distinct, own = np.unique(firsts, return_inverse=True)
    rows, votes = [examples[place] for place in distinct], np.bincount(firsts)
    judged = _cross_validate(inputs, rows)
    # A model can only guess at a text like no other, and a stock one would give it many suspects.
    is_stock = votes[distinct] >= max(_STOCK_ROWS, _STOCK_SHARE * len(examples))
    suspicion = judged.suspicion.copy()
    suspicion[_unrelated(rows, commonest[distinct], np.flatnonzero(is_stock))] /= 2

    # Copies cannot vouch for a label, as one rule may have labelled them all, but can outvote one.
    differs = (abs(targets - targets[commonest]) > _ANOTHER_LABEL).any(1)
    support = np.where(differs, votes[firsts] / votes[commonest], 1)
    return judged._replace(
        suspicion=1 - (1 - suspicion[own]) * support,
        suggestions=[judged.suggestions[n] for n in np.where(support < 1, own[commonest], own)],
        probabilities=None if judged.probabilities is None else judged.probabilities[own],
    )


def places_of_copies(inputs: Inputs) -> list[list[int]]:
    """Returns the places of the training rows that have each text, or each pair of texts."""
    is_symmetric = inputs.task.is_symmetric(inputs.settings.model)
    places_by_text = collections.defaultdict(list)
    for place, example in enumerate(inputs.given.train):
        keys = list(map(text_key, example.texts))
        places_by_text[tuple(sorted(keys) if is_symmetric else keys)].append(place)
    return list(places_by_text.values())


def _unrelated(
    examples: Sequence[Example],
    texts: Int[np.ndarray, " examples"],
    among: Int[np.ndarray, " some"],
) -> Int[np.ndarray, " fewer"]:
    """Returns those of some places whose example is like no other. `texts` is alike for copies."""
    if not len(among):
        return among
    points = vectors(
        None, [[mask_identifiers(as_string(t), "") for t in e.texts] for e in examples]
    )
    points = unit_rows(points)
    cosines = points[among] @ points.T
    return among[cosines.max(1, where=texts[among, None] != texts, initial=0) < _RELATED]


def _cross_validate(inputs: Inputs, examples: Sequence[Example]) -> Judgements:
    # A model that continues another has that one's classes too.
    task, count = inputs.fit_task(examples), inputs.settings.data.folds
    folds = inputs.splitter.assign_folds(examples, count)
    suggestions = np.empty(len(examples), object)
    probabilities, losses = np.zeros((len(examples), task.outputs)), np.zeros(len(examples))
    for fold in range(count):
        log.info("Fold %d of %d", fold + 1, count)
        is_held_out = folds == fold
        rest = list(itertools.compress(examples, ~is_held_out))
        held_out = list(itertools.compress(examples, is_held_out))
        fitted_task, logits = _held_out_logits(inputs, rest, held_out)
        if isinstance(fitted_task, SoftmaxTask | MultiLabel):
            probabilities[is_held_out] = fitted_task.probabilities(logits)
        else:
            targets: Any = fitted_task.targets(held_out)
            losses[is_held_out] = fitted_task.loss(jnp.asarray(logits), targets)
            suggestions[is_held_out] = presentation(fitted_task).prediction_cells(logits)

    if isinstance(task, SoftmaxTask | MultiLabel):
        return _by_probabilities(task, examples, probabilities, folds)
    return Judgements(label_errors.loss_suspicion(losses), suggestions.tolist())


def _by_probabilities(
    task: SoftmaxTask | MultiLabel,
    examples: Sequence[Example],
    probabilities: Rows,
    folds: Int[np.ndarray, " examples"],
) -> Judgements:
    """Judges as if all labels were equally common.

    A model cannot disagree with a label that it has never seen, so doubt of one counts half.
    """
    targets: Any = task.targets(examples)
    clipped = probabilities.clip(_LEAST, 1 - _LEAST)
    if isinstance(task, SoftmaxTask):
        balanced = label_errors.balanced_classes(clipped, targets, folds, task.classes)
        suspicion, logits = label_errors.class_suspicion(balanced, targets), np.log(balanced)
        has_label = targets[:, None] == np.arange(task.outputs)
        suspicion[label_errors.unseen_labels(has_label, folds, task.classes).any(1)] /= 2
    else:
        balanced = label_errors.balanced_sets(clipped, targets)
        has_label, task = targets == 1, task.replace(thresholds=[0.5] * task.outputs)
        is_unseen = label_errors.unseen_labels(has_label, folds, task.classes)
        balanced = np.where(is_unseen, (1 + balanced) / 2, balanced)
        suspicion, logits = label_errors.set_suspicion(balanced, targets), logit(balanced)
    overlapping = label_errors.overlapping_classes(balanced, has_label, task.classes)
    suggestions = presentation(task).prediction_cells(logits)
    return Judgements(suspicion, suggestions, probabilities, overlapping)


def _held_out_logits(
    inputs: Inputs, rest: Sequence[Example], held_out: Sequence[Example]
) -> tuple[Task, Logits]:
    train, dev, test = inputs.encode(inputs.splitter.with_dev(Splits(rest, [], held_out)))
    model = _fit(inputs, train, dev)
    return model.fitted_task, np.nan_to_num(model.logits(test.texts))


def _fit(inputs: Inputs, train: Part, dev: Part) -> Model:
    if inputs.settings.learner != BLEND or inputs.start.model or inputs.task.is_for_pairs():
        return fit_model(inputs, train, dev).model
    from depcnn_jax.experiments.fitting import blend  # scikit-learn takes a second to import.

    # On single texts, the network would take ten times as long for a slightly better order.
    return blend.fit_blend(inputs, train, dev, (), with_network=False).model
