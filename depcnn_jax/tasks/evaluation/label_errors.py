"""Which labels are likely to be wrong, and which classes overlap, from out-of-fold predictions."""

import difflib
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from depcnn_jax.tasks.evaluation.label_sets import Rows, Truth

Suspicion = Float[np.ndarray, " examples"]  # From 0 to 1. Above a half, the model disagrees.

_USUAL_LOSSES = 4  # For numbers, the loss at twice the usual error.
_FEW_ROWS = 10  # Added to each class, as a smaller one is known too poorly to claim rows.
_TYPICAL = 0.2  # A row resembles a class if the model is less sure of this part of the class.
_SPELT_ALIKE = 0.8
_OVERLAPPING = 0.2  # Two names for one class would be swapped half the time.
_FEWEST_SWAPS = 5


def balanced_classes(
    probabilities: Rows,
    labels: Int[np.ndarray, " examples"],
    folds: Int[np.ndarray, " examples"],
    names: Sequence[str],
) -> Rows:
    """Returns the probabilities as if each row's label were as common as its rivals.

    A model gives a rare class little probability even on that class's own rows. Those would all
    seem wrong, and their like under a common label would not.
    """
    rows, sizes = np.arange(len(labels)), probabilities.sum(0)
    own = sizes[labels, None]
    scores = probabilities * np.minimum(own / sizes, (own + _FEW_ROWS) / (sizes + _FEW_ROWS))

    # A model that saw few other rows of a class cannot say what the class is not. Such a label is
    # doubtful only as far as the row resembles the rival class.
    rivals = np.where(labels[:, None] == np.arange(len(sizes)), -1, scores).argmax(1)
    typicality = _typicality(probabilities, labels, rivals, folds)
    counts = np.bincount(labels)[labels]
    benefit = _TYPICAL / typicality / counts**2
    scores[rows, labels] = np.maximum(scores[rows, labels], benefit * scores[rows, rivals])

    for row in np.flatnonzero(counts < _FEW_ROWS):  # A misspelt class gets no such allowance.
        if _is_misspelt(names[labels[row]], names[probabilities[row].argmax()]):
            scores[row] = probabilities[row]
    return scores / scores.sum(1, keepdims=True)


def unseen_labels(
    has_label: Bool[np.ndarray, "examples labels"],
    folds: Int[np.ndarray, " examples"],
    names: Sequence[str],
) -> Bool[np.ndarray, "examples labels"]:
    """Marks the labels that no row of another fold has, unless they are misspellings."""
    is_unseen = [
        len(np.unique(folds[rows])) == 1 and not any(_is_misspelt(name, other) for other in names)
        for name, rows in zip(names, has_label.T, strict=True)
    ]
    return has_label & np.array(is_unseen)


def _is_misspelt(name: str, other: str) -> bool:
    """A prefix or another digit makes another class, as in `unhappy` and `tier_2`."""
    return (
        name != other
        and abs(len(name) - len(other)) <= 1
        and [*filter(str.isdecimal, name)] == [*filter(str.isdecimal, other)]
        and difflib.SequenceMatcher(None, name, other).ratio() >= _SPELT_ALIKE
    )


def _typicality(
    probabilities: Rows,
    labels: Int[np.ndarray, " examples"],
    classes: Int[np.ndarray, " examples"],
    folds: Int[np.ndarray, " examples"],
) -> Float[np.ndarray, " examples"]:
    """Returns, for each row, the part of its entry of `classes` that its model is less sure of."""
    typicality = np.zeros(len(labels))
    for fold, label in np.unique(np.stack([folds, classes], 1), axis=0):
        members = np.sort(probabilities[(folds == fold) & (labels == label), label])
        rows = (folds == fold) & (classes == label)
        below = np.searchsorted(members, probabilities[rows, label])
        typicality[rows] = (below + 0.5) / (len(members) + 1)
    return typicality


def balanced_sets(probabilities: Rows, truth: Truth) -> Rows:
    """Returns each label's probability as if having it were as common as lacking it."""
    has, lacks = truth == 1, truth == 0
    rate = probabilities.mean(0)
    own, own_rate = np.where(has, probabilities, 1 - probabilities), np.where(has, rate, 1 - rate)
    odds = own_rate / (1 - own_rate)
    # A row lacks many labels, each a chance of a false alarm, so those get half the correction.
    rival = (1 - own) * np.minimum(odds, np.sqrt(odds))
    # One row in n is stranger than all the others, so no label is ruled out more firmly than that.
    own = own + own_rate / np.where(has, has.sum(0), lacks.sum(0)).clip(1)
    return np.select([has, lacks], [own / (own + rival), rival / (own + rival)], probabilities)


def class_suspicion(probabilities: Rows, labels: Int[np.ndarray, " examples"]) -> Suspicion:
    """Returns the probability of the likeliest other class, given that it is that or the label.

    The difference of the two would rate a close call between two likely classes above a label
    that the model rules out while it is unsure of the right one.
    """
    is_label = labels[:, None] == np.arange(probabilities.shape[1])[None]
    rival = probabilities.max(1, where=~is_label, initial=0)
    return rival / (rival + probabilities[is_label])


def set_suspicion(probabilities: Rows, truth: Truth) -> Suspicion:
    """Returns the probability that a row's most doubtful label is wrongly given or left out."""
    return np.nan_to_num(abs(probabilities - truth)).max(1)


def loss_suspicion(losses: Float[np.ndarray, " examples"]) -> Suspicion:
    """Scales any loss by its mean over the rows."""
    excess = losses - min(losses.min(), 0)
    return excess / (excess + (_USUAL_LOSSES * excess.mean() or 1))


def overlapping_classes(
    probabilities: Rows, has_label: Bool[np.ndarray, "examples labels"], names: Sequence[str]
) -> list[dict[str, Any]]:
    """Returns the pairs of classes or labels that are often taken for each other, the worst first.

    A row's label is swapped for the likeliest one that the row lacks, if that is likelier. A pair's
    `rate` is the geometric mean of the two directions, since wrong labels or too few rows swap a
    class one way only.
    """
    lacked = np.where(has_label, -1, probabilities)
    rows, labels = np.nonzero(has_label & (probabilities < lacked.max(1, keepdims=True)))
    swaps = np.zeros((len(names), len(names)), int)
    np.add.at(swaps, (labels, lacked.argmax(1)[rows]), 1)
    sizes = has_label.sum(0)
    rates = swaps / np.maximum(sizes, 1)[:, None]
    rates, swaps = np.sqrt(rates * rates.T), swaps + swaps.T
    is_overlapping = np.triu((rates >= _OVERLAPPING) & (swaps >= _FEWEST_SWAPS))
    return [
        {
            "classes": [names[a], names[b]],
            "rows": int(sizes[a] + sizes[b]),
            "swapped": int(swaps[a, b]),
            "rate": float(rates[a, b]),
        }
        for a, b in sorted(np.argwhere(is_overlapping).tolist(), key=lambda pair: -rates[*pair])
    ]
