"""What a row of probabilities means, and how it is scored, whatever gave it."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NotRequired, TypedDict

import numpy as np
from jaxtyping import Float

from depcnn_jax.data.examples import Example, class_ids
from depcnn_jax.data.tasks import CLASSIFY, RANK, Task
from depcnn_jax.evaluation.metrics import ClassScorer, PairScorer, Rows
from depcnn_jax.evaluation.pairs import average_precision, duplicate_scores, ranking_scores
from depcnn_jax.text.tree import as_string

Row = Float[np.ndarray, " classes"]


class Prediction(TypedDict):
    """The likeliest class, every class's probability, and for a pair the probability of `1`.

    All are None if a text is empty.
    """

    prediction: str | None
    probabilities: dict[str, float] | None
    score: NotRequired[float | None]


@dataclasses.dataclass(frozen=True)
class Labels:
    """A task's classes.

    Attributes:
        classes: Their names, in the order of a row.
        negative: With `positive`, the classes that make up a derived two-class score.
        threshold: For duplicates, the least score of a match, as chosen on dev.
    """

    task: Task
    classes: Sequence[str]
    negative: Sequence[str] = ()
    positive: Sequence[str] = ()
    threshold: float | None = None

    def of(self, example: Example) -> str:
        """Returns an example's label, spelt as its class if it has one."""
        [known] = class_ids([example.label], self.classes)
        return self.classes[known] if known >= 0 else example.label

    def describe(self, row: Row, min_confidence: float = 0) -> Prediction:
        result: Prediction = {"prediction": None, "probabilities": None}
        if not np.isnan(row).any():
            result["probabilities"] = dict(zip(self.classes, row.tolist(), strict=True))
            if row.max() >= min_confidence:
                result["prediction"] = self.classes[int(row.argmax())]
        if self.task.pairs:
            result["score"] = float(row[1]) if result["probabilities"] else None
        return result

    def record(self, example: Example, row: Row, min_confidence: float = 0) -> dict[str, Any]:
        """Returns one line of `predict`'s output, or of a run's `predictions.jsonl`."""
        fields = dict(zip(self.task.roles, map(as_string, example.texts), strict=True))
        if example.label:
            fields["label"] = self.of(example)
        return {**fields, **self.describe(row, min_confidence)}

    def scorer(self) -> ClassScorer | PairScorer:
        if self.task == CLASSIFY:
            return ClassScorer(self.classes, self.negative, self.positive)
        if self.task == RANK:
            return PairScorer(ranking_scores)
        return PairScorer(functools.partial(duplicate_scores, threshold=self.threshold))

    def scores(self, examples: Sequence[Example], rows: Rows) -> dict[str, float]:
        scorer = self.scorer()
        scorer.add(examples, rows)
        return scorer.scores()

    def outcomes(self, examples: Sequence[Example], rows: Rows) -> list[float]:
        """Returns what the task's main score is the mean of.

        That is 1 or 0 for each example, or in ranking each query's average precision.
        """
        if self.task == RANK:
            scorer = PairScorer(ranking_scores)
            scorer.add(examples, rows)
            return [average_precision(ranking.correct) for ranking in scorer.rankings()]
        truth = class_ids((example.label for example in examples), self.classes)
        return ((rows.argmax(1) == truth) & ~np.isnan(rows).any(1)).astype(float).tolist()
