"""How alike two texts are, with no trained model."""

import functools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from depcnn_jax.apps.matching import boilerplate, conflicts
from depcnn_jax.apps.matching.bags import Bags, Lexicon
from depcnn_jax.apps.matching.recall import Points
from depcnn_jax.apps.matching.wording import Words, WordSplitter
from depcnn_jax.inputs.embedders.base import Embedder
from depcnn_jax.inputs.embedders.subword import SubwordEmbedder
from depcnn_jax.inputs.mean_vectors import unit_rows
from depcnn_jax.inputs.text.normalize import Cleanup

PARSER = WordSplitter("words", "dependency")
PARSER.cleanup = Cleanup(plain_spelling=True, lowercase=True)  # As its words are spelt.
# tools/studies/measure_matching.py measures these. A question needs less to be answered like
# another than to be the same as it.
THRESHOLDS = {"answer": 0.5, "dedupe": 0.78}

# What two texts share may be boilerplate or the message. It counts for as much as a question, whose
# vector has a length of about 15, where either text says little else, and for nothing where both
# say a message's worth. Each map is from the length of the shorter rest to that of the shared part.
_SHARED_CLAUSES = ([3, 7], [15, 0])
_SHARED_PHRASE = ([5, 9], [30, 0])
# A run of words is a phrase of the message if the texts share little. This map is from the words.
_IS_PHRASE = ([7, 13], [1, 0])
# A shared run is part of one sentence if what is left is alike too. This map is from its likeness.
_RELATED_RESTS = ([0.2, 0.7], [0, 15])
# The more alike two texts are otherwise, the surer it is that a conflict makes them opposites.
_IN_CONFLICT = ([0, 0.75, 1], [0, 0.7, 0.45])
_DISORDER = 0.005
_COMMON = 10  # Fewer texts with the same boilerplate cannot crowd out a text's nearest neighbours.
_COMMON_LENGTH = 5

Rows = Int[np.ndarray, " pairs"]
Scores = Float[np.ndarray, " pairs"]
Pair = tuple[Words, Words]


class Similarity:
    """Scores a pair by its likeness as bags of words, without its boilerplate, less any conflict.

    A pair's score is symmetric and depends on no other text, so one threshold suits any file.
    """

    def __init__(self, texts: Sequence[Words], embedder: Embedder | None = None) -> None:
        """If `embedder` is a model's copy of the subword table, it replaces the installed one."""
        self._texts = texts
        self._lexicon = Lexicon(
            texts,
            embedder if isinstance(embedder, SubwordEmbedder) else SubwordEmbedder.installed(),
        )

    def points(self, other: "Similarity") -> Points:
        """Places some texts for a search among ours, where what many of ours say counts little."""
        vectors = other._lexicon.vectors(other._texts)
        if self._common:
            rests = [boilerplate.without_clauses(words, self._common) for words in other._texts]
            rest = other._lexicon.vectors(rests)
            lengths = np.linalg.norm(vectors - rest, axis=1, keepdims=True)
            vectors = rest + (vectors - rest) / np.maximum(lengths / _COMMON_LENGTH, 1)
        return Points(unit_rows(vectors))

    def likeness(self, rows: Rows, other: "Similarity", others: Rows) -> Scores:
        """Compares whole texts as bags of words. That is quick, and no pair's score is higher."""
        return self._bags.take(rows).likeness(other._bags.take(others)).astype(float).round(6)

    def scores(
        self,
        rows: Rows,
        other: "Similarity",
        others: Rows,
        least: float = 0,
        by_meaning: Scores | None = None,
    ) -> Scores:
        """Scores our texts against another's. A score under `least` may be too high.

        `by_meaning` takes the place of the likeness, and loses as large a part to boilerplate.
        """
        whole = self.likeness(rows, other, others)
        scores = whole.copy()
        chosen = np.flatnonzero((whole if by_meaning is None else by_meaning) >= least)
        texts = [(self._texts[rows[n]], other._texts[others[n]]) for n in chosen]

        contents = [
            self._lexicon.content.intersection(first) | other._lexicon.content.intersection(second)
            for first, second in texts
        ]
        messages = [
            boilerplate.without_shared_clauses(*pair, content)
            for pair, content in zip(texts, contents, strict=True)
        ]
        changed, likeness, lengths = self._compare_rests(other, texts, messages)
        shared = np.interp(lengths.min(0), *_SHARED_CLAUSES)
        np.minimum.at(scores, chosen[changed], _with_shared(likeness, lengths, shared))

        rests = [
            boilerplate.without_shared_runs(*pair, content)
            for pair, content in zip(messages, contents, strict=True)
        ]
        changed, likeness, lengths = self._compare_rests(other, messages, rests)
        lost = np.array([_count(texts[n]) - _count(rests[n]) for n in changed]) / 2
        as_boilerplate = np.interp(lengths.min(0), *_SHARED_CLAUSES)
        as_phrase = np.interp(lengths.min(0), *_SHARED_PHRASE)
        shared = as_boilerplate + np.interp(lost, *_IS_PHRASE) * (as_phrase - as_boilerplate)
        shared += np.interp(likeness, *_RELATED_RESTS)
        np.minimum.at(scores, chosen[changed], _with_shared(likeness, lengths, shared))

        if by_meaning is not None:
            scores = by_meaning * np.divide(
                scores, whole, np.ones(len(whole)), where=whole > 0
            ).clip(0)
        for n, (first, second), content in zip(chosen, messages, contents, strict=True):
            if scores[n].round(6) >= least:
                scores[n] = _less_conflicts(scores[n], first, second, content)
        return scores.round(6)

    def _compare_rests(
        self, other: "Similarity", pairs: Sequence[Pair], rests: Sequence[Pair]
    ) -> tuple[Rows, Scores, Float[np.ndarray, "2 pairs"]]:
        """Returns the pairs that have lost words, and the likeness and lengths of their rests."""
        changed = np.flatnonzero([pair != rest for pair, rest in zip(pairs, rests, strict=True)])
        if not len(changed):
            return changed, np.zeros(0), np.zeros((2, 0))
        ours = self._lexicon.bags([rests[n][0] for n in changed.tolist()])
        theirs = other._lexicon.bags([rests[n][1] for n in changed.tolist()])
        return changed, ours.likeness(theirs), np.stack([ours.lengths, theirs.lengths])

    @functools.cached_property
    def _bags(self) -> Bags:
        return self._lexicon.bags(self._texts)

    @functools.cached_property
    def _common(self) -> set[Words]:
        return boilerplate.common_clauses(self._texts, _COMMON)


def _count(pair: Pair) -> int:
    return sum(map(len, pair))


def _with_shared(likeness: Scores, lengths: Float[np.ndarray, "2 pairs"], shared: Scores) -> Scores:
    """Returns the cosine of two vectors, once both gain one of length `shared` at right angles."""
    return (likeness * lengths.prod(0) + shared**2) / np.hypot(lengths, shared).prod(0)


def _less_conflicts(score: float, first: Words, second: Words, content: set[str]) -> float:
    if (
        conflicts.differ_in_negation(first, second, content)
        or conflicts.differ_in_numbers(first, second, content)
        or conflicts.swap_roles(first, second, content)
    ):
        score = float(np.interp(score, *_IN_CONFLICT))
    return score * (1 - _DISORDER * conflicts.disorder(first, second, content))
