"""The words and relations of the training data, and the starting vector of any word."""

import collections
import dataclasses
import functools
import hashlib
import itertools
import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from depcnn_jax.text.transformer import Transformer
from depcnn_jax.text.tree import Tree
from depcnn_jax.text.vectors import Vectors, open_vectors

log = logging.getLogger(__name__)


class Table(NamedTuple):
    """The id and the vector of each distinct word of some trees, and each node's row among them."""

    ids: Int[np.ndarray, " distinct"]
    vectors: Float[np.ndarray, "distinct dim"]
    rows: Int[np.ndarray, " nodes"]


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
        pretrained: The pretrained vectors or the transformer, if any.
    """

    words: Sequence[str]
    relations: Sequence[str]
    dim: int
    seed: int = 0
    pretrained: Vectors | Transformer | None = None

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
            vectors: `glove:6B.300d`, `spacy:NAME_OR_FOLDER`, `hf:NAME_OR_FOLDER`, `skipgram`,
                a vector file, or None.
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
        if isinstance(pretrained, Vectors):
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
        An inner node's "" gets zeros. A transformer reads each word alone.
        """
        spellings, found = _spell(words, self.pretrained)
        if isinstance(self.pretrained, Transformer):
            states = self.pretrained.states([(word,) for word in spellings if word])
            found = {text[0]: rows[0] for text, rows in states.items() if text}
        vectors = np.zeros((len(words), self.dim), np.float32)
        for row, word in enumerate(spellings):
            if word:
                vectors[row] = found[word] if word in found else self._random_vector(word)
        return self._number(spellings), vectors

    def table(self, trees: Sequence[Tree], lengths: Sequence[int]) -> Table:
        """Returns the vectors of the first `lengths` nodes of each tree."""
        kept = [tree.words[:length] for tree, length in zip(trees, lengths, strict=True)]
        if not isinstance(self.pretrained, Transformer):
            rows = {"": 0}
            places = [rows.setdefault(word, len(rows)) for words in kept for word in words]
            return Table(*self.lookup(list(rows)), np.array(places, np.int32))

        # A word has a row for each place that it has in a distinct text.
        texts = [tree.tokens for tree in trees]
        states = self.pretrained.states(texts)
        row_words, blocks = [""], [np.zeros((1, self.dim), np.float32)]
        starts, places = dict[tuple[str, ...], int](), []
        for text, words in zip(texts, kept, strict=True):
            if text not in starts:
                starts[text], count = len(row_words), sum(map(bool, words))
                row_words += text[:count]
                blocks.append(states[text][:count])
            row = itertools.count(starts[text])
            places += [next(row) if word else 0 for word in words]
        ids = self._number(_spell(row_words, self.pretrained)[0])
        return Table(ids, np.concatenate(blocks), np.array(places, np.int32))

    def _number(self, spellings: Sequence[str]) -> Int[np.ndarray, " words"]:
        return np.array([self._ids.get(word, 0) for word in spellings], np.int32)

    @functools.cached_property
    def _ids(self) -> dict[str, int]:
        return {word: number for number, word in enumerate(self.words)}

    def _random_vector(self, word: str) -> Float[np.ndarray, " dim"]:
        # Saved models rely on these values, and NumPy does not promise stable random streams.
        noise = hashlib.shake_128(f"{self.seed} {word}".encode()).digest(2 * self.dim)
        return (np.frombuffer(noise, "<i2") + 0.5) / 2**17


def _spell(
    words: Sequence[str], pretrained: Vectors | Transformer | None
) -> tuple[list[str], dict[str, Float[np.ndarray, " dim"]]]:
    """Returns the spelling that each word goes by, and the pretrained vectors of those."""
    if not isinstance(pretrained, Vectors):
        return [word.lower() for word in words], {}
    found = pretrained.lookup(words)
    spellings = [word if word in found else word.lower() for word in words]
    return spellings, found | pretrained.lookup(set(spellings) - found.keys())
