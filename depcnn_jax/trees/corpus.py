"""Parsed texts as flat arrays, from which batches are packed."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol

import numpy as np
from jaxtyping import Bool, Float, Int

from depcnn_jax.trees.batch import GROWTH, SMALL, Batch, Size
from depcnn_jax.trees.tree import Tree

# The id and the vector of each distinct word, and each node's distinct word.
EmbeddedWords = tuple[
    Int[np.ndarray, " distinct"], Float[np.ndarray, "distinct dim"], Int[np.ndarray, " nodes"]
]


class Lexicon(Protocol):
    """What a corpus needs of a `Vocabulary`. Relations and tags are listed by id."""

    @property
    def relations(self) -> Sequence[str]: ...

    @property
    def tags(self) -> Sequence[str]: ...

    def embed(self, trees: Sequence[Tree], lengths: Sequence[int]) -> EmbeddedWords:
        """Looks up the first `lengths` nodes of each tree."""


@dataclasses.dataclass(frozen=True)
class Corpus:
    """Parsed texts as flat arrays, ready to be packed in any order.

    Attributes:
        vectors: The starting vector of each distinct word of the corpus. With contextual vectors, a
            word counts anew at each place in each distinct text.
        words: The vocabulary id of each distinct word.
        vector_rows: Each node's distinct word.
        shared: Whether each node is marked as being in its pair's other text.
        parents: Each node's head within its text.
        relations: Each node's relation id.
        tags: Each node's tag id.
        depths: Each node's depth in its uncut tree.
        bounds: Where each text's nodes start, and where the last one's end.
        features: By name, each node's value in `Tree.features`, or 0 if its tree has none.
        cut: How many texts were longer than `max_length`.
    """

    vectors: Float[np.ndarray, "distinct dim"]
    words: Int[np.ndarray, " distinct"]
    vector_rows: Int[np.ndarray, " nodes"]
    shared: Bool[np.ndarray, " nodes"]
    parents: Int[np.ndarray, " nodes"]
    relations: Int[np.ndarray, " nodes"]
    tags: Int[np.ndarray, " nodes"]
    depths: Int[np.ndarray, " nodes"]
    bounds: Int[np.ndarray, " texts+1"]
    features: Mapping[str, Float[np.ndarray, " nodes"]]
    cut: int

    @classmethod
    def encode(
        cls,
        trees: Sequence[Tree],
        vocabulary: Lexicon,
        max_length: int | None = None,
        features: Iterable[str] | None = None,
    ) -> "Corpus":
        """Encodes the first `max_length` words of each tree. A node whose head is cut is a root.

        `features` names those to keep. By default they are all that any tree has.
        """
        lengths = [tree.nodes_within(max_length or len(tree.words)) for tree in trees]

        def column(name: str) -> itertools.chain:
            kept = (getattr(tree, name)[:n] for tree, n in zip(trees, lengths, strict=True))
            return itertools.chain.from_iterable(kept)

        def ids(name: str) -> Int[np.ndarray, " nodes"]:
            known = {value: number for number, value in enumerate(getattr(vocabulary, name))}
            return np.fromiter(map(known.get, column(name), itertools.repeat(0)), np.int32)

        def feature(name: str) -> Float[np.ndarray, " nodes"]:
            kept = (t.features.get(name, (0,) * n)[:n] for t, n in zip(trees, lengths, strict=True))
            return np.fromiter(itertools.chain.from_iterable(kept), np.float32)

        if features is None:
            features = sorted({name for tree in trees for name in tree.features})
        words, vectors, vector_rows = vocabulary.embed(trees, lengths)
        parents = np.fromiter(column("parents"), np.int32)
        return cls(
            vectors=vectors,
            words=words,
            vector_rows=vector_rows,
            shared=np.zeros(len(vector_rows), bool),
            parents=np.where(parents < np.repeat(np.array(lengths, int), lengths), parents, -1),
            relations=ids("relations"),
            tags=ids("tags"),
            depths=np.fromiter(column("depths"), np.int32),
            bounds=np.cumsum([0, *lengths]),
            features={name: feature(name) for name in features},
            cut=sum(n < len(tree.words) for tree, n in zip(trees, lengths, strict=True)),
        )

    def __len__(self) -> int:
        return len(self.bounds) - 1

    @property
    def lengths(self) -> Int[np.ndarray, " texts"]:
        return np.diff(self.bounds)

    def texts_within(self, first: int, size: Size) -> int:
        """Returns how many texts, in order from `first`, fit into a batch of that size."""
        start = self.bounds[first]
        nodes = slice(start, start + size.nodes)
        _, first_uses = np.unique(
            2 * self.vector_rows[nodes] + self.shared[nodes], return_index=True
        )
        capacity = (
            np.sort(first_uses)[size.distinct] if len(first_uses) > size.distinct else size.nodes
        )
        return int(np.searchsorted(self.bounds, start + capacity, "right")) - 1 - first

    def batch(
        self, picks: Sequence[int] | Int[np.ndarray, "*batches texts"], size: Size = SMALL
    ) -> Batch:
        """Packs the picked texts into a batch of NumPy arrays.

        Args:
            picks: The texts by number, with -1 for a spare place. Leading axes give a stack of
                batches of one size.
            size: The least capacity to give. It grows by halves until the texts fit.
        """
        picks = np.asarray(picks, int)
        stack = picks.shape[:-1]
        texts = picks.shape[-1]
        picks = picks.reshape(-1, texts)
        lengths = np.where(picks < 0, 0, self.bounds[picks + 1] - self.bounds[picks])

        # For every picked node: its batch, its text, and its place in each and in the corpus.
        slot = np.arange(picks.size).repeat(lengths.ravel())
        batch, segment = np.divmod(slot, texts)
        position = count_within(lengths.ravel())
        place = count_within(lengths.sum(1))
        node = self.bounds[picks.ravel()[slot]] + position
        parents = np.where(self.parents[node] < 0, -1, self.parents[node] + place - position)

        # For every distinct word of every batch: its batch, its vector and its place in the batch.
        kinds = (len(picks), len(self.words), 2)
        keys = np.ravel_multi_index((batch, self.vector_rows[node], self.shared[node]), kinds)
        keys, word = np.unique(keys, return_inverse=True)
        word_batch, vector_rows, shared = np.unravel_index(keys, kinds)
        distinct = np.bincount(word_batch, minlength=len(picks))
        word_place = count_within(distinct)

        while size.nodes < lengths.sum(1).max() or size.distinct < distinct.max():
            size = Size(*(math.ceil(capacity * GROWTH) for capacity in size))

        def lay_out(
            values: np.ndarray, at: np.ndarray, capacity: int, padding: int = 0
        ) -> np.ndarray:
            out = np.empty(
                len(picks) * capacity, np.float32 if values.dtype.kind == "f" else np.int32
            )
            out.fill(padding)
            out[at] = values
            return out.reshape(*stack, capacity)

        words_at = word_batch * size.distinct + word_place
        nodes_at = batch * size.nodes + place
        arrays = {
            "words": lay_out(self.words[vector_rows], words_at, size.distinct),
            "vector_rows": lay_out(vector_rows, words_at, size.distinct),
            "shared": lay_out(shared, words_at, size.distinct),
            "index": lay_out(word_place[word], nodes_at, size.nodes),
            "parents": lay_out(parents, nodes_at, size.nodes, -1),
            "relations": lay_out(self.relations[node], nodes_at, size.nodes),
            "tags": lay_out(self.tags[node], nodes_at, size.nodes),
            "depths": lay_out(self.depths[node], nodes_at, size.nodes, -1),
            "segments": lay_out(segment, nodes_at, size.nodes, -1),
            "positions": lay_out(position, nodes_at, size.nodes),
            "lengths": lengths.astype(np.int32).reshape(*stack, texts),
        }
        features = {
            name: lay_out(v[node], nodes_at, size.nodes) for name, v in self.features.items()
        }
        return Batch(**arrays, features=features)  # type: ignore[arg-type]


def count_within(counts: Int[np.ndarray, " groups"]) -> Int[np.ndarray, " items"]:
    """Numbers the items of consecutive groups from 0: sizes 2, 3 give 0, 1, 0, 1, 2."""
    starts = (counts.cumsum() - counts).repeat(counts)
    return np.arange(len(starts)) - starts
