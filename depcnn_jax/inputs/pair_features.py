"""Features of a pair of texts: the words that they share, and words that match softly."""

import collections
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
from jaxtyping import Float

from depcnn_jax.inputs.mean_vectors import unit_rows
from depcnn_jax.inputs.text.copies import rare_words
from depcnn_jax.support.terms import TermTable, stored_form
from depcnn_jax.trees.corpus import Corpus
from depcnn_jax.trees.tree import Tree

FEATURES = 4
_STOP_WORDS = 50

_COSINES = np.array([0.8, 0.6, 0.4], np.float32)
_SCALE = 5  # Gives proportions about the spread of the standardised overlap features.


@dataclasses.dataclass(frozen=True)
class Overlap:
    """Measures the words that two texts share, against what was fitted on training pairs.

    It has each word in its `stored_form`.

    Attributes:
        texts: The number of distinct training texts.
        counts: How many of those hold each lower-cased word, where that is more than one.
        stop_words: The commonest training words, which serve as stop words in any language.
        mean: With `scale`, standardises the features.
    """

    texts: int
    counts: Mapping[str, int]
    stop_words: Sequence[str]
    mean: Sequence[float] = (0.0,) * FEATURES
    scale: Sequence[float] = (1.0,) * FEATURES

    @classmethod
    def fit(cls, pairs: Sequence[Sequence[Tree]]) -> "Overlap":
        texts = list({tree.words: tree for pair in pairs for tree in pair}.values())
        counts = collections.Counter(word for tree in texts for word in tree.word_set)
        rare = rare_words(texts)
        commonest = sorted(counts, key=lambda word: (-counts[word], word))
        stop_words = filter(None, (stored_form(w, w in rare) for w in commonest[:_STOP_WORDS]))
        repeated = ((stored_form(w, w in rare), count) for w, count in counts.items() if count > 1)
        stored_counts = dict(sorted((form, count) for form, count in repeated if form))
        unscaled = cls(len(texts), stored_counts, sorted(stop_words))
        features = unscaled.features(pairs).astype(float)
        scale = np.where(np.ptp(features, axis=0) > 0, features.std(0), 1)
        return dataclasses.replace(unscaled, mean=features.mean(0).tolist(), scale=scale.tolist())

    def features(self, pairs: Sequence[Sequence[Tree]]) -> Float[np.ndarray, "pairs 4"]:
        """Returns the shared words' number and their total IDF, with and then without stop words.

        Each is divided by |A| + |B|, the texts' numbers of distinct words of the same kind.
        """
        features = np.zeros((len(pairs), FEATURES))
        for row, (first, second) in zip(features, pairs, strict=True):
            a, b = first.word_set, second.word_set
            row[:] = *self._overlap(a, b), *self._overlap(self._content(a), self._content(b))
        return ((features - self.mean) / self.scale).astype(np.float32)

    def rarity(self, word: str) -> float:
        """An IDF that is positive even for a word of every text."""
        return math.log1p(self.texts / (self._counts.get(word.lower()) or 1))

    @functools.cached_property
    def _counts(self) -> TermTable:
        return TermTable(self.counts)

    @functools.cached_property
    def _stop_words(self) -> TermTable:
        return TermTable(dict.fromkeys(self.stop_words, True))

    def _content(self, words: set[str]) -> set[str]:
        return set(itertools.filterfalse(self._stop_words.get, words))

    def _overlap(self, a: set[str], b: set[str]) -> tuple[float, float]:
        shared = a & b
        size = max(len(a) + len(b), 1)
        # A set's order changes from run to run, and `fsum` does not depend on it.
        idf = math.fsum(math.log(self.texts / (self._counts.get(word) or 1)) for word in shared)
        return len(shared) / size, idf / size


def soft_matches(
    pairs: Sequence[Sequence[Tree]],
    corpora: Sequence[Corpus],
    rarity: Callable[[str], float],
    symmetric: bool,
) -> Float[np.ndarray, "pairs 8"]:
    """Measures how well each text of a pair is covered by the other.

    A word's match is the largest cosine of its starting vector with any of the other text's. A text
    has the mean match of its words, and the proportions of them whose match is above 0.8, 0.6 and
    0.4, all weighted by `rarity`.

    The first text's four come first, or if the pair is `symmetric`, the smaller of each.
    """
    sides = [_unit_vectors(corpus) for corpus in corpora]
    covered = np.zeros((len(pairs), 2, 1 + len(_COSINES)), np.float32)
    for row, trees, first, second in zip(covered, pairs, sides[0], sides[-1], strict=True):
        if len(first) and len(second):
            cosines = first @ second.T
            row[0] = _coverage(cosines.max(1), trees[0].words, rarity)
            row[1] = _coverage(cosines.max(0), trees[1].words, rarity)
    if symmetric:
        covered.sort(axis=1)
    return _SCALE * (np.hstack([covered[:, 0], covered[:, 1]]) - 0.5)


def _unit_vectors(corpus: Corpus) -> Iterator[Float[np.ndarray, "nodes dim"]]:
    units = unit_rows(corpus.vectors)
    for start, end in itertools.pairwise(corpus.bounds.tolist()):
        yield units[corpus.vector_rows[start:end]]


def _coverage(
    matches: Float[np.ndarray, " nodes"], words: Sequence[str], rarity: Callable[[str], float]
) -> list[float]:
    weights = np.array([rarity(word) if word else 0 for word in words[: len(matches)]])
    weights /= weights.sum()
    return [weights @ matches, *weights @ (matches[:, None] > _COSINES)]
