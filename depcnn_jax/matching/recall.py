"""The quick first stage: which of many texts are worth scoring against a new one."""

from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Float, Int
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import normalize

from depcnn_jax.text.tree import Tree
from depcnn_jax.text.vocabulary import Vocabulary

_CELLS = 2**23  # Similarities held at once.


class Recall:
    """Compares texts by two cosines: of their TF-IDF, and of their IDF-weighted word vectors.

    The first holds on to names and rare words; the second finds a text in other words.
    """

    def __init__(self, trees: Sequence[Tree], vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._tfidf = TfidfVectorizer(analyzer=lambda tree: tree.word_set, dtype=np.float32)
        self._words = self._tfidf.fit_transform(trees)
        self._idf = dict(zip(self._tfidf.get_feature_names_out(), self._tfidf.idf_, strict=True))
        meanings = self._mean_vectors(trees)
        # Word vectors share a large common part, which would make all texts look alike.
        self._centre = meanings.mean(0, keepdims=True) * min(len(trees) - 1, 1)
        self._meanings = normalize(meanings - self._centre)

    def similarities(self, trees: Sequence[Tree]) -> Iterator[Float[np.ndarray, " texts"]]:
        """Yields, for each new text, its similarity to every known one."""
        words = self._tfidf.transform(trees)
        meanings = normalize(self._mean_vectors(trees) - self._centre)
        step = max(_CELLS // max(self._words.shape), 1)
        for start in range(0, len(trees), step):
            block = slice(start, start + step)
            yield from meanings[block] @ self._meanings.T + words[block].toarray() @ self._words.T

    def _mean_vectors(self, trees: Sequence[Tree]) -> Float[np.ndarray, "texts dim"]:
        present = TfidfVectorizer(analyzer=lambda tree: tree.word_set, use_idf=False, norm=None)
        counts, words = present.fit_transform(trees), present.get_feature_names_out()
        _, vectors = self._vocabulary.lookup(words)
        rarest = self._tfidf.idf_.max()
        vectors = normalize(vectors) * np.array([self._idf.get(w, rarest) for w in words])[:, None]
        return normalize(counts.astype(np.float32) @ vectors)


def shortlist(similarities: Float[np.ndarray, " texts"], size: int) -> Int[np.ndarray, " chosen"]:
    """Returns the places of the most similar texts, in order of place. -inf rules one out."""
    size = min(size, len(similarities))
    best = np.sort(np.argpartition(similarities, -size)[-size:])
    return best[similarities[best] > -np.inf]
