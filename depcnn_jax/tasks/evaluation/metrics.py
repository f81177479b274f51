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
from depcnn_jax.tasks.evaluation.macro_f1 import Answer, MacroF1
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
        other_label: A class that `f1` leaves out.
    """

    def __init__(
        self,
        classes: Sequence[str],
        negative: Sequence[str] = (),
        positive: Sequence[str] = (),
        exact_labels: bool = False,
        other_label: str = "",
    ) -> None:
        self._classes = classes
        self._macro_f1 = functools.partial(
            MacroF1, other_label=other_label, exact_labels=exact_labels
        )
        self._class_ids = functools.partial(class_ids, classes=classes, exact=exact_labels)
        self._negative, self._positive = self._class_ids(negative), self._class_ids(positive)
        self._confusion: collections.Counter[Answer] = collections.Counter()
        self._binary_count, self._binary_right = 0, 0
        self._unknown: collections.Counter[str] = collections.Counter()
        self._probabilities = ProbabilityScorer()

    def add(self, examples: Sequence[Example], probabilities: Rows) -> None:
        """Counts some examples. A row of NaN is a text that got no prediction."""
        labels = [example.label for example in examples]
        truth = np.array(self._class_ids(labels))
        self._confusion.update(self._answers(examples, probabilities))
        self._unknown.update(itertools.compress(labels, truth < 0))
        self._probabilities.add(probabilities, truth)

        margin = probabilities[:, self._positive].sum(1) - probabilities[:, self._negative].sum(1)
        negative, positive = np.isin(truth, self._negative), np.isin(truth, self._positive)
        self._binary_count += int((negative | positive).sum())
        self._binary_right += int((negative & (margin <= 0) | positive & (margin > 0)).sum())

    def scores(self) -> dict[str, float]:
        """Returns `accuracy`, `f1`, `binary_accuracy` if defined, and the probabilities' scores.

        `f1` is that of `MacroF1`, in which each unknown label is a class that scores 0.
        """
        right = sum(n for (label, predicted), n in self._confusion.items() if label == predicted)
        scores = {
            "accuracy": right / self._confusion.total() if self._confusion else np.nan,
            "f1": self._macro_f1(self._confusion).score,
        }
        if self._binary_count:
            scores["binary_accuracy"] = self._binary_right / self._binary_count
        return scores | self._probabilities.scores()

    def f1_pseudo_values(self, examples: Sequence[Example], probabilities: Rows) -> list[float]:
        """Returns a value for each of these examples, whose mean is their `f1`."""
        answers = self._answers(examples, probabilities)
        return self._macro_f1(collections.Counter(answers)).pseudo_values(answers)

    def _answers(self, examples: Sequence[Example], probabilities: Rows) -> list[Answer]:
        truth = self._class_ids(example.label for example in examples)
        guesses = np.where(np.isnan(probabilities).any(1), -1, probabilities.argmax(1)).tolist()
        names = [*self._classes, None]
        return [
            (self._classes[true] if true >= 0 else example.label, names[guess])
            for example, true, guess in zip(examples, truth, guesses, strict=True)
        ]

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
