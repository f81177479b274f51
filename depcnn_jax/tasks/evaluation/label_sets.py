"""Scores, calibration and thresholds where an example has any number of labels."""

import collections
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

Rows = Float[np.ndarray, "examples labels"]
Truth = Float[np.ndarray, "examples labels"]  # 1, 0, or NaN where a label was not observed.

_CUTS = np.arange(5, 96) / 100
_BLUR = 0.08  # Near cuts share their scores, so that no single dev row decides.
_ROWS_FOR_ITS_OWN = 50  # A label with fewer rows in dev takes the threshold of all.
_LEAST = 1e-8  # Probabilities are written to eight places.


class SetScorer:
    """Scores sets of labels, in constant memory."""

    def __init__(self, thresholds: Sequence[float]) -> None:
        self._thresholds = np.array(thresholds)
        self._right, self._involved = np.zeros((2, len(thresholds)), int)
        self._unknown = collections.Counter[str]()
        self._count = 0
        self._exact = 0
        self._log_likelihood = 0.0

    def add(self, rows: Rows, truth: Truth, unknown: Sequence[Sequence[str]]) -> None:
        """Counts some examples. `unknown` has each one's labels that the model lacks."""
        is_true, is_observed = truth == 1, ~np.isnan(truth)
        predicted = (rows >= self._thresholds) & is_observed
        self._right += (predicted & is_true).sum(0)
        self._involved += predicted.sum(0) + is_true.sum(0)
        self._unknown.update(label for labels in unknown for label in labels)
        self._count += len(rows)
        is_exact = (predicted == is_true).all(1) & [not labels for labels in unknown]
        self._exact += int(is_exact.sum())
        likelihoods = np.maximum(np.where(is_true, rows, 1 - rows), _LEAST)
        self._log_likelihood += np.log(likelihoods).sum(where=is_observed)

    def scores(self) -> dict[str, float]:
        """`macro_f1` is over the labels that are ever true or predicted. Unknown ones score 0."""
        right = np.append(self._right, [0] * len(self._unknown))
        involved = np.append(self._involved, [*self._unknown.values()])
        right, involved = right[involved > 0], involved[involved > 0]
        return {
            "micro_f1": float(2 * right.sum() / involved.sum()) if len(right) else 1.0,
            "macro_f1": float(np.mean(2 * right / involved)) if len(right) else 1.0,
            "accuracy": self._exact / self._count,
            "likelihood": float(np.exp(self._log_likelihood / self._count)),
        }


def f1_pseudo_values(
    right: Int[np.ndarray, " examples"], sizes: Int[np.ndarray, " examples"]
) -> Float[np.ndarray, " examples"]:
    """Returns micro F1 plus each example's influence on it, so that tests of a mean apply.

    `sizes` counts each example's true labels and its predicted ones, and `right` those in both.
    """
    if not sizes.any():
        return np.ones(len(sizes))
    f1 = 2 * right.sum() / sizes.sum()
    return f1 + (2 * right - f1 * sizes) / sizes.mean()


def best_thresholds(rows: Rows, truth: Truth) -> Float[np.ndarray, " labels"]:
    """Returns the thresholds with the best micro F1. Rare labels share one."""
    is_true, is_observed = truth == 1, ~np.isnan(truth)
    if not is_true.any():
        return np.full(rows.shape[1], 0.5)
    bands = np.searchsorted(_CUTS, rows, "right")
    counts = np.zeros((2, len(_CUTS) + 1, rows.shape[1]))
    np.add.at(counts, (is_true.astype(int), bands, np.arange(rows.shape[1])), is_observed)
    # The false and the true positives, for each cut and label.
    wrong, right = counts[:, ::-1].cumsum(1)[:, -2::-1]

    blur = np.exp(-0.5 * ((_CUTS[:, None] - _CUTS) / _BLUR) ** 2)
    blur /= blur.sum(1, keepdims=True)
    f1 = blur @ (2 * right.sum(1) / ((right + wrong).sum(1) + is_true.sum()))
    gains = blur @ (2 * right - f1.max() * (right + wrong))  # To first order, each label's in F1.
    middle = -1e-6 * abs(_CUTS - 0.5)  # Breaks ties.
    by_label = (gains + middle[:, None]).argmax(0)
    common = (f1 + middle).argmax()
    return _CUTS[np.where(is_true.sum(0) >= _ROWS_FOR_ITS_OWN, by_label, common)]
