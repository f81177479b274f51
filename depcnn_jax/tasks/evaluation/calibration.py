"""Making probabilities match how often they come true, and measuring how well they do."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy  # It loads its optimisers on first use, which spares prediction 0.4 s.
from jaxtyping import Bool, Float, Int

from depcnn_jax.tasks.evaluation.clusters import clustered_interval
from depcnn_jax.tasks.evaluation.significance import PROPORTION

_BINS = 10
_LEAST = 1e-8  # Probabilities are written to eight places.
_LEVELS = (0.0, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


def fit_temperature(
    logits: Float[np.ndarray, "examples classes"], labels: Int[np.ndarray, " examples"]
) -> float:
    """Returns the divisor of the logits that makes the labels likeliest, from 1/20 to 20.

    As in Platt's scaling, the labels are softened by one error in n + 2, so that a small dev part
    with no error does not make the model certain. Unknown labels and rows of NaN are left out.
    """
    usable = (labels >= 0) & ~np.isnan(logits).any(1)
    if not usable.any():
        return 1.0
    logits = logits[usable].astype(float)
    smoothing = 1 / (usable.sum() + 2)
    targets = np.full(logits.shape, smoothing / (logits.shape[1] - 1))
    targets[np.arange(len(logits)), labels[usable]] = 1 - smoothing

    def loss(log_temperature: float) -> float:
        return -(targets * scipy.special.log_softmax(logits / np.exp(log_temperature), 1)).sum()

    return float(np.exp(scipy.optimize.minimize_scalar(loss, bounds=np.log([1 / 20, 20])).x))


class Reliability:
    """Tallies predictions in ten equal bands of confidence, in constant memory."""

    def __init__(self) -> None:
        self._counts, self._confidence, self._right = np.zeros((3, _BINS))

    def add(
        self, confidence: Float[np.ndarray, " examples"], right: Bool[np.ndarray, " examples"]
    ) -> None:
        bands = np.minimum(confidence * _BINS, _BINS - 1).astype(int)
        self._counts += np.bincount(bands, minlength=_BINS)
        self._confidence += np.bincount(bands, confidence, _BINS)
        self._right += np.bincount(bands, right, _BINS)

    def error(self) -> float:
        """Returns the mean gap between a band's confidence and its accuracy."""
        return float(np.abs(self._confidence - self._right).sum() / max(self._counts.sum(), 1))

    def bands(self) -> list[dict[str, float]]:
        rows = zip(self._counts, self._confidence, self._right, strict=True)
        return [{"rows": int(n), "confidence": c / n, "accuracy": r / n} for n, c, r in rows if n]


class ProbabilityScorer:
    """Scores the probabilities themselves, for any task. A row of NaN counts as zeros."""

    def __init__(self) -> None:
        self._reliability = Reliability()
        self._log_likelihood = 0.0
        self._count = 0

    def add(
        self,
        probabilities: Float[np.ndarray, "examples classes"],
        labels: Int[np.ndarray, " examples"],
    ) -> None:
        rows = np.nan_to_num(probabilities)
        self._reliability.add(rows.max(1), (rows.argmax(1) == labels) & rows.any(1))
        given = np.where(labels < 0, 0, rows[np.arange(len(rows)), labels])
        self._log_likelihood += np.log(np.maximum(given, _LEAST)).sum()
        self._count += len(rows)

    def scores(self) -> dict[str, float]:
        return {
            "likelihood": float(np.exp(self._log_likelihood / self._count)),
            "calibration_error": self._reliability.error(),
        }


def coverage(
    confidence: Float[np.ndarray, " examples"],
    right: Bool[np.ndarray, " examples"],
    cluster_ids: Sequence[int] = (),
) -> list[dict[str, Any]]:
    """Gives the proportion of rows that reach each level of confidence, and their accuracy.

    Each of the two has its 95% interval.
    """
    return [
        {
            "min_confidence": level,
            "rows": int(kept.sum()),
            "coverage": float(kept.mean()),
            "accuracy": float(right[kept].mean()),
            "right": int(right[kept].sum()),
            "coverage_interval": clustered_interval(kept, cluster_ids, PROPORTION),
            "accuracy_interval": clustered_interval(
                right[kept], [*itertools.compress(cluster_ids, kept)], PROPORTION
            ),
        }
        for level in _LEVELS
        if (kept := confidence >= level).any()
    ]
