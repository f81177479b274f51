"""Duplicate detection."""

import functools
from collections.abc import Sequence
from typing import Self

import numpy as np

from depcnn_jax.evaluation.metrics import PairScorer
from depcnn_jax.evaluation.pairs import best_threshold, duplicate_scores
from depcnn_jax.settings import BLEND, ModelSettings
from depcnn_jax.tasks.base import Logits, register_task
from depcnn_jax.tasks.matches import MatchTask
from depcnn_jax.text.example import Example


@register_task("duplicates")
class Duplicates(MatchTask):
    """Tells whether two texts ask the same, whatever their order.

    Attributes:
        threshold: The least score of a match, as chosen on dev.
    """

    threshold: float | None = None

    roles = ("text1", "text2")
    goals = ("accuracy", "f1", "likelihood")
    baselines = (*MatchTask.baselines, BLEND)
    use = "finds duplicates: in pairs with `predict`, and in single texts with `answer` or `dedupe`"
    suggestions = (
        "{depcnn} predict {model} --input=PAIRS.csv  # with the columns text1 and text2",
        "{depcnn} answer {model} --faq=SOLVED.csv --input=NEW.txt  # with question and answer",
        "{depcnn} dedupe {model} --input=TEXTS.txt",
    )

    def is_symmetric(self, settings: ModelSettings) -> bool:
        return True

    def choose_thresholds(self, examples: Sequence[Example], logits: Logits) -> Self:
        scores = np.nan_to_num(self.probabilities(logits)[:, 1])
        return self.replace(threshold=best_threshold(scores, self.targets(examples) == 1))

    def scorer(self) -> PairScorer:
        return PairScorer(functools.partial(duplicate_scores, threshold=self.threshold))
