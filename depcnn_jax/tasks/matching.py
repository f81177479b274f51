"""Duplicate detection and answer ranking, in which a pair either matches or does not."""

import functools
from collections.abc import Sequence
from typing import ClassVar, Self

import numpy as np

from depcnn_jax.inputs.example import Example
from depcnn_jax.inputs.files.label_columns import as_switch
from depcnn_jax.settings import BLEND, PAIR_BASELINES, ModelSettings, RunSettings
from depcnn_jax.tasks.base import Logits, register_task
from depcnn_jax.tasks.decoding import MatchDecoder
from depcnn_jax.tasks.evaluation.metrics import PairScorer
from depcnn_jax.tasks.evaluation.pairs import (
    average_precision,
    best_threshold,
    duplicate_scores,
    ranking_scores,
)
from depcnn_jax.tasks.softmax import SoftmaxTask
from depcnn_jax.trees.errors import UserError


class MatchTask(SoftmaxTask, MatchDecoder):
    """Learns from pairs that are labelled as matching or not."""

    options = (*SoftmaxTask.options, "data.random_negatives")
    learners: ClassVar[tuple[str, ...]] = PAIR_BASELINES

    def read_label(self, label: str) -> str:
        if (is_match := as_switch(label)) is None:
            raise ValueError(
                "label pairs with 1 or 0, true or false, or yes or no, or train with "
                "--config=pair_classify for other classes, or --config=pair_regress for numbers"
            )
        return "1" if is_match else "0"


@register_task("duplicates")
class Duplicates(MatchTask):
    """Tells whether two texts ask the same, whatever their order.

    Attributes:
        threshold: The least score of a match, as chosen on dev.
    """

    threshold: float | None = None

    roles = ("text1", "text2")
    goals = ("accuracy", "f1", "likelihood")
    learners = (*MatchTask.learners, BLEND)

    def is_symmetric(self, settings: ModelSettings) -> bool:
        return True

    def choose_thresholds(self, examples: Sequence[Example], logits: Logits) -> Self:
        scores = np.nan_to_num(self.probabilities(logits)[:, 1])
        return self.replace(threshold=best_threshold(scores, self.targets(examples) == 1))

    def scorer(self) -> PairScorer:
        return PairScorer(functools.partial(duplicate_scores, threshold=self.threshold))


@register_task("rank")
class Rank(MatchTask):
    """Tells how well a candidate answers a query. Each side has an encoder of its own."""

    roles = ("query", "candidate")
    goals = ("map", "mrr", "likelihood")
    encoders = 2
    scores_by_query = True

    @classmethod
    def from_settings(cls, settings: RunSettings) -> Self:
        if settings.data.split == "row":
            raise UserError("ranking keeps a query's candidates together; set data.split to text")
        return super().from_settings(settings)

    def scorer(self) -> PairScorer:
        return PairScorer(ranking_scores)

    def outcomes(self, examples: Sequence[Example], logits: Logits) -> list[float]:
        """Returns each query's average precision."""
        scorer = self.scorer()
        scorer.add(examples, self.probabilities(logits))
        return [average_precision(ranking.correct) for ranking in scorer.rankings()]
