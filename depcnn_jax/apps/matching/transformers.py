"""Pairs scored by a pretrained sentence encoder or cross-encoder, with no training."""

import functools
from collections.abc import Sequence
from typing import Self

import numpy as np
import scipy.special
from jaxtyping import Bool, Int

from depcnn_jax.apps.matching.pool import SimilarityPool, cached
from depcnn_jax.apps.matching.recall import Points
from depcnn_jax.apps.matching.similarity import Rows, Scores
from depcnn_jax.inputs.mean_vectors import unit_rows
from depcnn_jax.transformer.pretrained import Pretrained
from depcnn_jax.trees.tree import Tree

# tools/studies/measure_matching.py measures these.
THRESHOLDS = {"answer": 0.5, "dedupe": 0.85}

# Encoders differ in the cosine that they give texts with nothing in common: 0 for some, 0.7 for E5.
_UNRELATED = (
    "How long should I boil an egg?",
    "The train to the airport was cancelled.",
    "Who painted the ceiling of the chapel?",
    "My laptop will not turn on.",
    "Interest rates rose again last month.",
    "Is this plant safe for cats?",
    "She scored twice in the final.",
    "Please send me a copy of the lease.",
)
# With this share of unknown pieces, as of emoji or another script, all texts look the same to a
# transformer. Then a pair scores no more than its words do.
_UNREADABLE = 0.25
_TEMPERATURE = 4  # A cross-encoder's logits reach 10, where probabilities could not be told apart.


class _ByMeaning(SimilarityPool):
    """Transformers are easily misled by shared boilerplate, a negation, a number or swapped roles.

    So their scores are lowered for those, just as the likeness of words is.
    """

    def __init__(self, transformer: Pretrained, trees: Sequence[Tree]) -> None:
        super().__init__(trees)
        self._transformer, self._texts = transformer, [tree.text for tree in trees]
        self._is_unreadable = transformer.tokenizer.unknown_shares(self._texts) >= _UNREADABLE

    def search_scores(
        self, rows: Rows, other: Self, others: Rows, top: int, least: float
    ) -> Scores:
        return self.scores(rows, other, others, least)

    def _scores(self, rows: Rows, other: Self, others: Rows, least: float) -> Scores:
        by_meaning = self._by_meaning(rows, other, others)
        blind = np.flatnonzero(self._is_unreadable[rows] | other._is_unreadable[others])
        by_words = self._similarity.likeness(rows[blind], other._similarity, others[blind])
        by_meaning[blind] = np.minimum(by_meaning[blind], by_words.clip(0))
        # A negation or a number in one window says nothing against a match in another.
        whole = np.flatnonzero(self._are_read_whole(rows, other, others))
        by_meaning[whole] = self._similarity.scores(
            rows[whole], other._similarity, others[whole], least, by_meaning[whole]
        )
        return by_meaning.round(6)

    def _are_read_whole(self, rows: Rows, other: Self, others: Rows) -> Bool[np.ndarray, " pairs"]:
        return np.ones(len(rows), bool)

    def _by_meaning(self, rows: Rows, other: Self, others: Rows) -> Scores:
        raise NotImplementedError


class SentencePool(_ByMeaning):
    """Compares texts by the cosine of their vectors, on a scale where unrelated ones have 0."""

    def __init__(self, transformer: Pretrained, trees: Sequence[Tree], keep: bool) -> None:
        super().__init__(transformer, trees)
        embed = functools.partial(transformer.embed, self._texts)
        self._vectors = unit_rows(
            cached([transformer.path.name, self._texts], embed) if keep else embed()
        )

    def points(self, other: Self) -> Points:
        return Points(other._vectors)

    def _by_meaning(self, rows: Rows, other: Self, others: Rows) -> Scores:
        cosines = np.einsum("pd,pd->p", self._vectors[rows], other._vectors[others], dtype=float)
        unrelated = _cosine_of_unrelated_texts(self._transformer)
        return np.clip((cosines - unrelated) / (1 - unrelated), 0, 1)


class CrossEncoderPool(_ByMeaning):
    """Reads each pair as one sequence. A score of 0.5 is the cross-encoder's own boundary."""

    def _are_read_whole(self, rows: Rows, other: Self, others: Rows) -> Bool[np.ndarray, " pairs"]:
        return self._pieces[rows] + other._pieces[others] <= self._transformer.tokenizer.capacity(2)

    @functools.cached_property
    def _pieces(self) -> Int[np.ndarray, " texts"]:
        return np.array(list(map(len, self._transformer.tokenizer.ids(self._texts))), int)

    def _by_meaning(self, rows: Rows, other: Self, others: Rows) -> Scores:
        pairs = [(self._texts[i], other._texts[j]) for i, j in zip(rows, others, strict=True)]
        return scipy.special.expit(
            self._transformer.logits(pairs)[:, 0].astype(float) / _TEMPERATURE
        )


@functools.lru_cache(maxsize=4)
def _cosine_of_unrelated_texts(transformer: Pretrained) -> float:
    vectors = unit_rows(transformer.embed(_UNRELATED))
    return float((vectors @ vectors.T)[np.triu_indices(len(vectors), 1)].mean())
