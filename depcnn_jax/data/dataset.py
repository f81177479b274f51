"""Examples of any task as arrays: how they are encoded, and packed for the network."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import flax.struct
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from depcnn_jax.data.batch import Batch, Corpus, Size
from depcnn_jax.data.controls import controlled
from depcnn_jax.data.overlap import Overlap
from depcnn_jax.data.soft_matches import soft_matches
from depcnn_jax.data.tasks import Task
from depcnn_jax.text.tree import Tree
from depcnn_jax.text.vocabulary import Vocabulary


class Packed(flax.struct.PyTreeNode):
    """Several examples: a batch of texts for each encoder, and the pairs' overlap features."""

    batches: tuple[Batch, ...]
    features: Float[Array, "*batches examples features"]


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Encoded examples.

    Attributes:
        corpora: The texts that each encoder reads, in the examples' order. If one encoder reads
            both texts of a pair, they lie side by side.
        features: Each example's overlap features and soft matches, if the model has any.
    """

    corpora: tuple[Corpus, ...]
    features: Float[np.ndarray, "examples features"]

    @classmethod
    def of(cls, corpus: Corpus) -> "Dataset":
        """Makes each text an example."""
        return cls((corpus,), np.zeros((len(corpus), 0), np.float32))

    def __len__(self) -> int:
        return len(self.features)

    @property
    def width(self) -> int:
        """The number of texts that each corpus has for an example."""
        return len(self.corpora[0]) // len(self) if len(self) else 1

    @property
    def lengths(self) -> Int[np.ndarray, " examples"]:
        return self._text_lengths().sum(1)

    @property
    def has_empty_text(self) -> Bool[np.ndarray, " examples"]:
        return (self._text_lengths() == 0).any(1)

    @property
    def vectors(self) -> tuple[Float[np.ndarray, "distinct dim"], ...]:
        return tuple(corpus.vectors for corpus in self.corpora)

    @property
    def cut(self) -> int:
        return sum(corpus.cut for corpus in self.corpora)

    def pack(self, picks: Int[np.ndarray, "*batches examples"], sizes: Sequence[Size]) -> Packed:
        """Packs the picked examples, as `Corpus.batch` packs texts. -1 is a spare place."""
        texts = picks[..., None] * self.width + np.arange(self.width)
        texts = np.where(picks[..., None] < 0, -1, texts).reshape(*picks.shape[:-1], -1)
        batches = (c.batch(texts, size) for c, size in zip(self.corpora, sizes, strict=True))
        return Packed(tuple(batches), self.features[picks])

    def _text_lengths(self) -> Int[np.ndarray, "examples texts"]:
        return np.hstack([corpus.lengths.reshape(-1, self.width) for corpus in self.corpora])


def distinct_vectors(tables: Sequence[Any], packed: Packed) -> list[Any]:
    """Picks each batch's distinct words from its table in `Dataset.vectors`."""
    return [table[batch.vector_rows] for table, batch in zip(tables, packed.batches, strict=True)]


@dataclasses.dataclass(frozen=True)
class Encoding:
    """All that turns parsed examples into a network's inputs.

    Attributes:
        task: The kind of example.
        settings: The `model.*` config keys.
        vocabulary: The words, relations and pretrained vectors.
        overlap: What the overlap features were fitted to, if the model has them.
    """

    task: Task
    settings: Mapping[str, Any]
    vocabulary: Vocabulary
    overlap: Overlap | None = None

    @property
    def max_lengths(self) -> list[int]:
        """The words that each encoder reads of a text."""
        longest = self.settings["max_length"]
        return [self.settings["query_length"] or longest, longest][-self.task.encoders :]

    def encode(self, examples: Sequence[Sequence[Tree]]) -> Dataset:
        trees = [tree for example in examples for tree in example]
        others = [tree for example in examples for tree in reversed(example)]
        corpora = []
        for number, max_length in enumerate(self.max_lengths):
            own = slice(number, None, self.task.encoders)
            corpus = self.corpus(trees[own], max_length)
            if self.settings["overlap_embedding"]:
                shared = _shared_nodes(trees[own], others[own], corpus.lengths)
                corpus = dataclasses.replace(corpus, shared=shared)
            corpora.append(corpus)
        features = self.features(examples)
        if self.overlap and self.settings["soft_matches"]:
            features = np.hstack([features, soft_matches(examples, corpora, self.overlap.rarity)])
        return Dataset(tuple(corpora), features)

    def corpus(self, trees: Sequence[Tree], max_length: int) -> Corpus:
        return Corpus.encode(list(map(self.seen, trees)), self.vocabulary, max_length)

    def seen(self, tree: Tree) -> Tree:
        """Returns the tree that the encoder gets for a parsed one."""
        return controlled(tree, self.settings["trees"], self.vocabulary.seed)

    def features(
        self, examples: Sequence[Sequence[Tree]]
    ) -> Float[np.ndarray, "examples features"]:
        if self.overlap:
            return self.overlap.features(examples)
        return np.zeros((len(examples), 0), np.float32)

    def describe_cut(self, count: int) -> str:
        lengths = " and ".join(map(str, dict.fromkeys(self.max_lengths)))
        return f"Texts cut to the model's {lengths} words: {count}"


def _shared_nodes(
    trees: Sequence[Tree], others: Sequence[Tree], lengths: Int[np.ndarray, " texts"]
) -> Bool[np.ndarray, " nodes"]:
    texts = zip(trees, (other.word_set for other in others), lengths, strict=True)
    return np.fromiter(
        (word.lower() in known for tree, known, length in texts for word in tree.words[:length]),
        bool,
    )
