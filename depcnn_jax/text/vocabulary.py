"""The words and relations of the training data, and the starting vector of any word."""

import collections
import dataclasses
import functools
import hashlib
import logging
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from depcnn_jax.text.tree import Tree
from depcnn_jax.text.vectors import Vectors, open_vectors

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Vocabulary:
    """Numbers words and relations. Id 0 stands for every one that it does not list.

    A word keeps its capitals only if it has a pretrained vector as written; otherwise it is the
    same word as its lower-cased form.

    Attributes:
        words: The training words by id, starting with "" for id 0.
        relations: The commonest training relations by id, starting with "" for id 0.
        dim: The width of the word vectors.
        seed: Fixes the vectors of words that have no pretrained one.
        pretrained: The pretrained vectors, if any.
    """

    words: Sequence[str]
    relations: Sequence[str]
    dim: int
    seed: int = 0
    pretrained: Vectors | None = None

    @classmethod
    def fit(
        cls,
        trees: Sequence[Tree],
        vectors: str | None = None,
        *,
        dim: int = 300,
        relations: int = 15,
        seed: int = 0,
    ) -> "Vocabulary":
        """Collects the vocabulary of training trees.

        Args:
            trees: The parsed training texts.
            vectors: `glove:6B.300d`, `spacy:NAME_OR_FOLDER`, `skipgram`, a vector file, or None.
            dim: The width of the word vectors with `skipgram` or None.
            relations: How many of the commonest relations get an id of their own.
            seed: Fixes the vectors of words that have no pretrained one.
        """
        counts = collections.Counter(word for tree in trees for word in tree.words if word)
        edges = collections.Counter(
            relation
            for tree in trees
            for relation, head in zip(tree.relations, tree.parents, strict=True)
            if relation and head >= 0
        )
        commonest = sorted(edges, key=lambda relation: (-edges[relation], relation))[:relations]
        pretrained = open_vectors(vectors, trees, dim) if vectors else None
        spellings, found = _spell(list(counts), pretrained)
        if pretrained:
            covered = [
                n for n, word in zip(counts.values(), spellings, strict=True) if word in found
            ]
            log.info(
                "Vectors cover %.1f%% of the distinct training words and %.1f%% of all",
                100 * len(covered) / max(len(counts), 1),
                100 * sum(covered) / max(counts.total(), 1),
            )
        words = ("", *sorted(set(spellings)))
        return cls(words, ("", *commonest), pretrained.dim if pretrained else dim, seed, pretrained)

    def lookup(
        self, words: Sequence[str]
    ) -> tuple[Int[np.ndarray, " words"], Float[np.ndarray, "words dim"]]:
        """Returns each word's id and its starting vector, whether or not training saw it.

        The vector is the pretrained one, or else drawn from U(-0.25, 0.25) by a hash of the word.
        An inner node's "" gets zeros.
        """
        spellings, found = _spell(words, self.pretrained)
        vectors = np.zeros((len(words), self.dim), np.float32)
        for row, word in enumerate(spellings):
            if word:
                vectors[row] = found[word] if word in found else self._random_vector(word)
        return np.array([self._ids.get(word, 0) for word in spellings], np.int32), vectors

    @functools.cached_property
    def _ids(self) -> dict[str, int]:
        return {word: number for number, word in enumerate(self.words)}

    def _random_vector(self, word: str) -> Float[np.ndarray, " dim"]:
        # Saved models rely on these values, and NumPy does not promise stable random streams.
        noise = hashlib.shake_128(f"{self.seed} {word}".encode()).digest(2 * self.dim)
        return (np.frombuffer(noise, "<i2") + 0.5) / 2**17


def _spell(
    words: Sequence[str], pretrained: Vectors | None
) -> tuple[list[str], dict[str, Float[np.ndarray, " dim"]]]:
    """Returns the spelling that each word goes by, and the pretrained vectors of those."""
    found = pretrained.lookup(words) if pretrained else {}
    spellings = [word if word in found else word.lower() for word in words]
    if pretrained:
        found |= pretrained.lookup(set(spellings) - found.keys())
    return spellings, found
