"""Answer ranking."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from depcnn_jax.data.links import number_texts
from depcnn_jax.errors import UserError
from depcnn_jax.evaluation.metrics import PairScorer
from depcnn_jax.evaluation.pairs import average_precision, ranking_scores, rankings, trec_lines
from depcnn_jax.settings import RunSettings
from depcnn_jax.tasks.base import Logits, Result, register_task
from depcnn_jax.tasks.matches import MatchTask
from depcnn_jax.text.example import Example, plain


@register_task("rank")
class Rank(MatchTask):
    """Tells how well a candidate answers a query. Each side has an encoder of its own."""

    roles = ("query", "candidate")
    goals = ("map", "mrr", "likelihood")
    encoders = 2
    use = "ranks candidates, with `predict` on rows of a query and a candidate"
    suggestions = (
        "{depcnn} predict {model} --input=PAIRS.csv  # with the columns query and candidate",
    )
    file_names = ("test.run", "test.qrels")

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

    def files(self, records: Sequence[Result]) -> list[str]:
        """Returns the test part as `trec_eval` reads it."""
        ranked = rankings(
            number_texts(plain(row["query"]) for row in records),
            np.array([row["score"] or 0.0 for row in records]),
            np.array([row["label"] == "1" for row in records]),
        )
        return ["".join(lines) for lines in zip(*trec_lines(ranked), strict=True)]
