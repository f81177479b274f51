"""The four word-overlap features of a pair."""

import collections
import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Float

from depcnn_jax.text.tree import Tree

FEATURES = 4
_STOP_WORDS = 50


@dataclasses.dataclass(frozen=True)
class Overlap:
    """Measures the words that two texts share, against what was fitted on training pairs.

    Attributes:
        texts: The number of distinct training texts.
        counts: How many of those hold each lower-cased word.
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
        texts = {tree.words: tree for pair in pairs for tree in pair}.values()
        counts = collections.Counter(word for tree in texts for word in tree.word_set)
        commonest = sorted(counts, key=lambda word: (-counts[word], word))
        unscaled = cls(len(texts), {w: counts[w] for w in commonest}, commonest[:_STOP_WORDS])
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
            row[:] = *self._shares(a, b), *self._shares(a - self._stop_set, b - self._stop_set)
        return ((features - self.mean) / self.scale).astype(np.float32)

    def rarity(self, word: str) -> float:
        """An IDF that is positive even for a word of every text."""
        return math.log1p(self.texts / self.counts.get(word.lower(), 1))

    @functools.cached_property
    def _stop_set(self) -> frozenset[str]:
        return frozenset(self.stop_words)

    def _shares(self, a: set[str], b: set[str]) -> tuple[float, float]:
        shared, size = a & b, max(len(a) + len(b), 1)
        # A set's order changes from run to run, and `fsum` does not depend on it.
        idf = math.fsum(math.log(self.texts / self.counts.get(word, 1)) for word in shared)
        return len(shared) / size, idf / size
