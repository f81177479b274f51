"""The words, relations and tags of the training data, and the starting vector of any word."""

import collections
import dataclasses
import functools
import logging
from collections.abc import Iterable, Sequence

import numpy as np
from jaxtyping import Float, Int

from depcnn_jax.inputs.embedders.base import Embedder
from depcnn_jax.inputs.text.copies import rare_words
from depcnn_jax.support.terms import HASHED, TermTable, stored_form
from depcnn_jax.trees.corpus import EmbeddedWords
from depcnn_jax.trees.tree import Tree

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Vocabulary:
    """Numbers words, relations and tags. Id 0 stands for every one that it does not list.

    A word keeps its capitals only if it has a pretrained vector as written; otherwise it is the
    same word as its lower-cased form.

    Attributes:
        words: The training words by id, starting with "" for id 0. In a trained model's
            vocabulary, a hash stands for each word that only one text had.
        relations: The commonest training relations by id, likewise.
        tags: All parts of speech, the commonest first. Constituency trees give none, since their
            tags may be the very labels that are to be predicted.
        embedder: Where the words' starting vectors come from.
        seed: Fixes the vectors of words that have no pretrained one.
    """

    words: Sequence[str]
    relations: Sequence[str]
    tags: Sequence[str]
    embedder: Embedder
    seed: int = 0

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
        # Prediction needs only one kind.
        from depcnn_jax.inputs.embedders.catalog import open_embedder

        blank = cls.blank(open_embedder(vectors or "", trees, dim), seed)
        return blank.extended(trees, relations, hashes_rare_words=False)

    @classmethod
    def blank(cls, embedder: Embedder, seed: int) -> "Vocabulary":
        return cls(("",), ("",), ("",), embedder, seed)

    def extended(
        self, trees: Sequence[Tree], relations: int, hashes_rare_words: bool = True
    ) -> "Vocabulary":
        """Adds the words and tags of more trees, and their relations while there is room."""
        counts = collections.Counter(word for tree in trees for word in tree.words if word)
        edges = (
            relation
            for tree in trees
            for relation, head in zip(tree.relations, tree.parents, strict=True)
            if head >= 0
        )
        # Only an edge between two words shows that a tree is a dependency tree.
        tagged = [t for t in trees if t.is_a("dependency") and max(t.parents, default=-1) >= 0]
        tags = _by_frequency(self.tags, (tag for tree in tagged for tag in tree.tags))
        self.embedder.log_coverage(counts)
        new = sorted(word for word in set(self.embedder.spell(list(counts))) if not self.has(word))
        rare = rare_words(trees) if hashes_rare_words else ()
        # A word that is not kept still takes an id, since checkpoints have a row for every word.
        words = (*self.words, *(stored_form(word, word.lower() in rare) or HASHED for word in new))
        found = _by_frequency(self.relations, edges)
        kept = found[: max(relations + 1, len(self.relations))]
        if rest := len(found) - len(kept):
            log.info(
                "The %d rarest relations share one id, as model.relations is %d", rest, relations
            )
        return dataclasses.replace(self, words=words, relations=kept, tags=tags)

    @property
    def dim(self) -> int:
        """The width of the word vectors."""
        return self.embedder.dim

    @property
    def readable_words(self) -> list[str]:
        """The words that are not hashed."""
        return [word for word in self.words if word and not word.startswith(HASHED)]

    def lookup(
        self, words: Sequence[str]
    ) -> tuple[Int[np.ndarray, " words"], Float[np.ndarray, "words dim"]]:
        """Returns each word's id and its starting vector, whether or not training saw it.

        The vector is the pretrained one, or else drawn from U(-0.25, 0.25) by a hash of the word.
        An inner node's "" gets zeros. A transformer reads each word alone.
        """
        spellings, vectors = self.embedder.lookup(words, self.seed)
        return self.ids(spellings), vectors

    def embed(self, trees: Sequence[Tree], lengths: Sequence[int]) -> EmbeddedWords:
        """Looks up the first `lengths` nodes of each tree."""
        spellings, vectors, rows = self.embedder.embed(trees, lengths, self.seed)
        return self.ids(spellings), vectors, rows

    def ids(self, spellings: Sequence[str]) -> Int[np.ndarray, " words"]:
        return np.array([self._ids.get(word) or 0 for word in spellings], np.int32)

    def has(self, spelling: str) -> bool:
        return bool(self._ids.get(spelling))

    @functools.cached_property
    def _ids(self) -> TermTable:
        return TermTable({word: number for number, word in enumerate(self.words)})


def _by_frequency(known: Sequence[str], names: Iterable[str]) -> tuple[str, ...]:
    """Lists the new names after the known ones, the commonest first."""
    counts = collections.Counter(names)
    return (*known, *sorted(counts.keys() - {*known}, key=lambda name: (-counts[name], name)))
