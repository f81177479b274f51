"""The first stage for a model that does without the built-in similarity."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import normalize

from depcnn_jax.apps.matching.recall import Points
from depcnn_jax.inputs.vocabulary import Vocabulary
from depcnn_jax.trees.tree import Tree


class Recall:
    """Compares texts by two cosines: of their TF-IDF, and of their IDF-weighted word vectors.

    The first holds on to names and rare words; the second finds a text in other words.
    """

    def __init__(self, trees: Sequence[Tree], vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._tfidf = TfidfVectorizer(analyzer=lambda tree: tree.word_set, dtype=np.float32)
        words = self._tfidf.fit_transform(trees)
        self._idf = dict(zip(self._tfidf.get_feature_names_out(), self._tfidf.idf_, strict=True))
        meanings = self._mean_vectors(trees)
        # Word vectors share a large common part, which would make all texts look alike.
        # A lone text is not centred, since nothing would be left of it.
        self._centre = meanings.mean(0, keepdims=True) * min(len(trees) - 1, 1)
        self.known = Points(normalize(meanings - self._centre), words)

    def points(self, trees: Sequence[Tree]) -> Points:
        meanings = normalize(self._mean_vectors(trees) - self._centre)
        return Points(meanings, self._tfidf.transform(trees))

    def _mean_vectors(self, trees: Sequence[Tree]) -> Float[np.ndarray, "texts dim"]:
        present = TfidfVectorizer(analyzer=lambda tree: tree.word_set, use_idf=False, norm=None)
        counts = present.fit_transform(trees)
        words = present.get_feature_names_out()
        _, vectors = self._vocabulary.lookup(words)
        rarest = self._tfidf.idf_.max()
        vectors = normalize(vectors) * np.array([self._idf.get(w, rarest) for w in words])[:, None]
        return normalize(counts.astype(np.float32) @ vectors)
