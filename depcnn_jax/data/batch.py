"""The one batch type, and the encoded corpus that batches are packed from."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import flax.struct
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from depcnn_jax.text.tree import Tree
from depcnn_jax.text.vocabulary import Vocabulary


class Runs(flax.struct.PyTreeNode):
    """The distinct products that a batch's nodes need, in runs that each have one kernel.

    Attributes:
        rows: The row that each place of the runs multiplies. A spare place has 0.
        places: The place of each node's product, or one past the last if the node has none.
        sizes: The number of places in each run. It is static under `jit`.
    """

    rows: Int[Array, "*batches places"]
    places: Int[Array, "*batches nodes"]
    sizes: tuple[int, ...] = flax.struct.field(pytree_node=False)


class Batch(flax.struct.PyTreeNode):
    """Several texts packed end to end into one row of nodes, followed by padding.

    Attributes:
        words: The vocabulary id of each distinct word of the batch.
        vector_rows: The row of `Corpus.vectors` that each distinct word has.
        shared: 1 for a distinct word that is marked as being in its pair's other text, else 0. A
            word that occurs both marked and unmarked counts as two.
        index: Each node's place among the distinct words.
        parents: Each node's head as a place in the row, or -1 for a root or padding.
        relations: The vocabulary id of each node's relation to its head.
        tags: The vocabulary id of each node's part of speech.
        depths: Each node's depth in its uncut tree, from 1, or -1 for padding.
        segments: Each node's text, or -1 for padding.
        positions: Each node's place within its text, from 0.
        lengths: The number of nodes in each text, which is 0 for a spare place.
        height: A depth that no node exceeds, or 0 if none is given. It is static under `jit`, so
            that a loop over levels can have a fixed length. The trainer gives it on accelerators.
        longest: Likewise, a length that no text exceeds.
        runs: The layout that a tree convolution has asked for, if any. The trainer gives it on a
            CPU. It changes no result.
    """

    words: Int[Array, "*batches distinct"]
    vector_rows: Int[Array, "*batches distinct"]
    shared: Int[Array, "*batches distinct"]
    index: Int[Array, "*batches nodes"]
    parents: Int[Array, "*batches nodes"]
    relations: Int[Array, "*batches nodes"]
    tags: Int[Array, "*batches nodes"]
    depths: Int[Array, "*batches nodes"]
    segments: Int[Array, "*batches nodes"]
    positions: Int[Array, "*batches nodes"]
    lengths: Int[Array, "*batches texts"]
    height: int = flax.struct.field(pytree_node=False, default=0)
    longest: int = flax.struct.field(pytree_node=False, default=0)
    runs: tuple[Runs, ...] = ()

    @property
    def texts(self) -> int:
        """The number of places for texts. It is static under `jit`."""
        return self.lengths.shape[-1]


class Size(NamedTuple):
    """The room in a batch."""

    nodes: int
    distinct: int


SMALL = Size(nodes=64, distinct=64)
_GROWTH = 1.5  # Between one batch size and the next, so that few programs are ever compiled.


def with_bounds(batch: Batch) -> Batch:
    """Gives a batch of NumPy arrays its `height` and `longest`, rounded up to one of few values."""

    def rounded(values: Array) -> int:
        return math.ceil(_GROWTH ** math.ceil(math.log(max(int(values.max()), 8), _GROWTH)))

    return batch.replace(height=rounded(batch.depths), longest=rounded(batch.lengths))


def one_row_a_node(batch: Batch) -> Batch:
    """Gives each use of a word its own vector, in a batch of NumPy arrays."""
    index, names = np.asarray(batch.index), ("words", "vector_rows", "shared")
    rows = {name: np.take_along_axis(getattr(batch, name), index, -1) for name in names}
    return batch.replace(**rows, index=np.indices(index.shape, np.int32)[-1])


def stacked(batches: Sequence[Batch]) -> Batch:
    """Stacks batches of NumPy arrays, with the room of the largest."""

    def join(name: str) -> np.ndarray:
        arrays = [getattr(batch, name) for batch in batches]
        room = max(array.shape[-1] for array in arrays)
        padding = -1 if name in ("parents", "depths", "segments") else 0
        out = np.full((len(arrays), *arrays[0].shape[:-1], room), padding, np.int32)
        for row, array in zip(out, arrays, strict=True):
            row[..., : array.shape[-1]] = array
        return out

    names = (f.name for f in dataclasses.fields(Batch) if f.default is dataclasses.MISSING)
    return Batch(**{name: join(name) for name in names})  # type: ignore[arg-type]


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
    cut: int

    @classmethod
    def encode(
        cls, trees: Sequence[Tree], vocabulary: Vocabulary, max_length: int | None = None
    ) -> "Corpus":
        """Encodes the first `max_length` words of each tree. A node whose head is cut is a root."""
        lengths = [tree.nodes_within(max_length or len(tree.words)) for tree in trees]

        def column(name: str) -> itertools.chain:
            kept = (getattr(tree, name)[:n] for tree, n in zip(trees, lengths, strict=True))
            return itertools.chain.from_iterable(kept)

        def ids(name: str) -> Int[np.ndarray, " nodes"]:
            known = {value: number for number, value in enumerate(getattr(vocabulary, name))}
            return np.fromiter(map(known.get, column(name), itertools.repeat(0)), np.int32)

        spellings, vectors, vector_rows = vocabulary.embedder.embed(trees, lengths, vocabulary.seed)
        parents = np.fromiter(column("parents"), np.int32)
        return cls(
            vectors=vectors,
            words=vocabulary.ids(spellings),
            vector_rows=vector_rows,
            shared=np.zeros(len(vector_rows), bool),
            parents=np.where(parents < np.repeat(np.array(lengths, int), lengths), parents, -1),
            relations=ids("relations"),
            tags=ids("tags"),
            depths=np.fromiter(column("depths"), np.int32),
            bounds=np.cumsum([0, *lengths]),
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
        room = np.sort(first_uses)[size.distinct] if len(first_uses) > size.distinct else size.nodes
        return int(np.searchsorted(self.bounds, start + room, "right")) - 1 - first

    def batch(
        self, picks: Sequence[int] | Int[np.ndarray, "*batches texts"], size: Size = SMALL
    ) -> Batch:
        """Packs the picked texts into a batch of NumPy arrays.

        Args:
            picks: The texts by number, with -1 for a spare place. Leading axes give a stack of
                batches of one size.
            size: The least room to give. It grows by halves until the texts fit.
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
            size = Size(*(math.ceil(room * _GROWTH) for room in size))

        def lay_out(values: np.ndarray, at: np.ndarray, room: int, padding: int = 0) -> np.ndarray:
            out = np.empty(len(picks) * room, np.int32)
            out.fill(padding)
            out[at] = values
            return out.reshape(*stack, room)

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
        return Batch(**arrays)  # type: ignore[arg-type]


def count_within(counts: Int[np.ndarray, " groups"]) -> Int[np.ndarray, " items"]:
    """Numbers the items of consecutive groups from 0: sizes 2, 3 give 0, 1, 0, 1, 2."""
    starts = (counts.cumsum() - counts).repeat(counts)
    return np.arange(len(starts)) - starts
