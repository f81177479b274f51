"""Scorers of classes and pairs, which take examples in chunks, and the scores of numbers."""

import collections
import functools
import itertools
import logging
from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Float

from depcnn_jax.inputs.example import Example, plain
from depcnn_jax.inputs.labels import class_ids
from depcnn_jax.tasks.evaluation.calibration import ProbabilityScorer
from depcnn_jax.tasks.evaluation.pairs import Ranking, rankings

log = logging.getLogger(__name__)

Rows = Float[np.ndarray, "examples classes"]
Values = Float[np.ndarray, " examples"]


class ClassScorer:
    """Scores single texts, in constant memory. A label that is not a class counts as wrong.

    Args:
        classes: The model's classes.
        negative: Classes that make up the negative side of a derived two-class score.
        positive: Those that make up its positive side. Examples of other classes are left out.
        exact_labels: Whether a label must be spelt just as its class is.
    """

    def __init__(
        self,
        classes: Sequence[str],
        negative: Sequence[str] = (),
        positive: Sequence[str] = (),
        exact_labels: bool = False,
    ) -> None:
        self._class_ids = functools.partial(class_ids, classes=classes, exact=exact_labels)
        self._negative, self._positive = self._class_ids(negative), self._class_ids(positive)
        # A row for each true class and one for unknown labels; likewise for no prediction.
        self._confusion = np.zeros((len(classes) + 1, len(classes) + 1), int)
        self._binary_count, self._binary_right = 0, 0
        self._unknown: collections.Counter[str] = collections.Counter()
        self._probabilities = ProbabilityScorer()

    def add(self, examples: Sequence[Example], probabilities: Rows) -> None:
        """Counts some examples. A row of NaN is a text that got no prediction."""
        labels = [example.label for example in examples]
        truth = np.array(self._class_ids(labels))
        answered = ~np.isnan(probabilities).any(1)
        np.add.at(self._confusion, (truth, np.where(answered, probabilities.argmax(1), -1)), 1)
        self._unknown.update(itertools.compress(labels, truth < 0))
        self._probabilities.add(probabilities, truth)

        margin = probabilities[:, self._positive].sum(1) - probabilities[:, self._negative].sum(1)
        negative, positive = np.isin(truth, self._negative), np.isin(truth, self._positive)
        self._binary_count += int((negative | positive).sum())
        self._binary_right += int((negative & (margin <= 0) | positive & (margin > 0)).sum())

    def scores(self) -> dict[str, float]:
        """Returns `accuracy`, `f1`, `binary_accuracy` if defined, and the probabilities' scores.

        `f1` is the mean over the classes that occur as a label or a prediction; each unknown
        label is a class that scores 0.
        """
        right = self._confusion.diagonal()[:-1]
        involved = (self._confusion.sum(0) + self._confusion.sum(1))[:-1]
        f1 = 2 * right[involved > 0] / involved[involved > 0]
        scores = {
            "accuracy": float(right.sum() / self._confusion.sum()),
            "f1": float(f1.sum() / (len(f1) + len(self._unknown))),
        }
        if self._binary_count:
            scores["binary_accuracy"] = self._binary_right / self._binary_count
        return scores | self._probabilities.scores()

    def report_unknown(self, name: str) -> None:
        if self._unknown:
            labels = ", ".join(repr(label) for label, _ in self._unknown.most_common(5))
            message = "%s: %d rows count as wrong, as training never saw their labels (%s)"
            log.warning(message, name, self._unknown.total(), labels)


class PairScorer:
    """Groups pairs by their first text, and hands the rankings to a function of `pairs.py`."""

    def __init__(self, measure: Callable[[Sequence[Ranking]], dict[str, float]]) -> None:
        self._measure = measure
        self._numbers: dict[str, int] = {}
        self._queries: list[int] = []
        self._scores: list[float] = []
        self._labels: list[bool] = []
        self._probabilities = ProbabilityScorer()

    def add(self, examples: Sequence[Example], probabilities: Rows) -> None:
        """Adds some pairs. One that got no prediction has the score 0."""
        for example in examples:
            self._queries.append(self._numbers.setdefault(plain(example.text), len(self._numbers)))
            self._labels.append(example.label == "1")
        self._scores += np.nan_to_num(probabilities[:, 1]).tolist()
        self._probabilities.add(probabilities, np.array(self._labels[-len(examples) :], int))

    def rankings(self) -> list[Ranking]:
        return rankings(np.array(self._queries), np.array(self._scores), np.array(self._labels))

    def scores(self) -> dict[str, float]:
        return self._measure(self.rankings()) | self._probabilities.scores()


def regression_scores(predicted: Values, truth: Values) -> dict[str, float]:
    """Returns `pearson`, `spearman`, `r2` and `mae`. A correlation with a constant is 0."""
    from scipy.stats import rankdata  # Slow to import.

    errors = predicted - truth
    return {
        "pearson": _correlation(predicted, truth),
        "spearman": _correlation(rankdata(predicted), rankdata(truth)),
        "r2": float(1 - np.mean(errors**2) / truth.var()) if np.ptp(truth) else 0.0,
        "mae": float(np.abs(errors).mean()),
    }


def _correlation(first: Values, second: Values) -> float:
    return float(np.clip(pearson_pseudo_values(first, second).mean(), -1, 1))  # Against rounding.


def pearson_pseudo_values(first: Values, second: Values) -> Values:
    """Returns the correlation plus each example's influence on it, for tests of a mean."""
    if not (np.ptp(first) and np.ptp(second)):
        return np.zeros(len(first))
    x, y = ((values - values.mean()) / values.std() for values in (first, second))
    return x * y + np.mean(x * y) * (1 - (x**2 + y**2) / 2)
