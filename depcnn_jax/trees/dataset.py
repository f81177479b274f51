"""Examples of any task as arrays, and which of them go into which batch."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any, Self

import flax.struct
import numpy as np
from jaxtyping import Array, Float, Int

from depcnn_jax.trees.batch import SMALL, Batch, Size, with_bounds
from depcnn_jax.trees.corpus import Corpus

_MEDIUM = Size(nodes=2048, distinct=1024)
_LARGE = Size(nodes=16384, distinct=4096)  # The more words, the more of them recur.
_NODES_PER_TEXT = 8


class Packed(flax.struct.PyTreeNode):
    """Several examples: a batch of texts for each encoder, and the pairs' overlap features."""

    batches: tuple[Batch, ...]
    features: Float[Array, "*batches examples features"]

    def distinct_vectors(self, tables: Sequence[Any]) -> list[Any]:
        """Picks the network's inputs from the tables of `Dataset.vectors`."""
        return [table[b.vector_rows] for table, b in zip(tables, self.batches, strict=True)]

    def with_bounds(self, least: Sequence[tuple[int, int]]) -> Self:
        """Gives each batch its `height` and `longest`, of at least `Dataset.usual_bounds`."""
        batches = (with_bounds(b, *bounds) for b, bounds in zip(self.batches, least, strict=True))
        return self.replace(batches=tuple(batches))


@dataclasses.dataclass(frozen=True)
class Capacity:
    """The padded size of each encoder's batch. It grows if the examples do not fit."""

    sizes: Sequence[Size]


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

    @staticmethod
    def of(corpus: Corpus) -> "Dataset":
        """Makes each text an example."""
        return Dataset((corpus,), np.zeros((len(corpus), 0), np.float32))

    def __len__(self) -> int:
        return len(self.features)

    @property
    def width(self) -> int:
        """The number of texts that each corpus has for an example."""
        return len(self.corpora[0]) // len(self) if len(self) else 1

    @property
    def lengths(self) -> Int[np.ndarray, " examples"]:
        """The length of each example, by which batches are balanced."""
        return np.hstack([corpus.lengths.reshape(-1, self.width) for corpus in self.corpora]).sum(1)

    @property
    def vectors(self) -> tuple[Float[np.ndarray, "distinct dim"], ...]:
        """The tables that the network's inputs are looked up in."""
        return tuple(corpus.vectors for corpus in self.corpora)

    @property
    def cut(self) -> int:
        return sum(corpus.cut for corpus in self.corpora)

    def pack(
        self, picks: Int[np.ndarray, "*batches examples"], capacity: Capacity | None = None
    ) -> Packed:
        """Packs the picked examples, as `Corpus.batch` packs texts. -1 is a spare place."""
        return Packed(self._batches(picks, capacity), self.features[picks])

    def nodes_of(
        self, picks: Int[np.ndarray, "*batches examples"], packed: Packed
    ) -> Int[np.ndarray, "*batches nodes"]:
        """Returns each packed node's place in the corpus of single texts, or -1 for padding."""
        [corpus], [batch] = self.corpora, packed.batches
        starts = np.take_along_axis(corpus.bounds[picks], np.asarray(batch.segments), -1)
        return np.where(batch.segments < 0, -1, starts + batch.positions)

    def usual_capacity(self, batch_size: int, shards: int, compile_steps: float = 30) -> Capacity:
        """Returns the capacity for all but a rare batch of an epoch, for any seed.

        Args:
            compile_steps: How many steps take as long as compiling one, for a subclass that may
                choose among several shapes.
        """
        epoch = shuffled_batches(self.lengths, batch_size, shards, np.random.default_rng(0))
        sizes = []
        for batches in self._batches(epoch[:, :128]):
            nodes = np.quantile(batches.lengths.sum(-1).max(0), 0.95)
            distinct = np.quantile(batches.index.max(-1).max(0) + 1, 0.95)
            needs = self._with_margins(nodes, distinct)
            sizes.append(Size(*(16 * math.ceil(need / 16) for need in needs)))
        return Capacity(sizes)

    def usual_bounds(self) -> list[tuple[int, int]]:
        """Returns each corpus's greatest depth and length, but for rare outliers.

        Bounds that followed each batch would keep compiling new programs.
        """

        def usual(values: Int[np.ndarray, " items"]) -> int:
            return int(min(values.max(), 2 * np.quantile(values, 0.99))) if len(values) else 0

        return [(usual(corpus.depths), usual(corpus.lengths)) for corpus in self.corpora]

    def alike_steps(self, picks: Int[np.ndarray, "devices steps ..."], capacity: Capacity) -> int:
        """Counts the leading steps that should be packed to one shape."""
        return picks.shape[1]

    def batches_in_order(self, in_bulk: bool = True) -> Iterator[tuple[Packed, int]]:
        """Yields batches that cover the examples in order, each with its number of examples.

        Args:
            in_bulk: Whether many examples get the largest size. Otherwise only a long one does.
        """
        start, per_example = 0, _NODES_PER_TEXT * self.width

        def nodes_left() -> int:
            nodes = (c.bounds[-1] - c.bounds[start * self.width] for c in self.corpora)
            return max(*nodes, (len(self) - start) * per_example)

        def texts_that_fit(size: Size) -> int:
            return min(c.texts_within(start * self.width, size) for c in self.corpora)

        least = SMALL if nodes_left() <= SMALL.nodes else _MEDIUM
        while start < len(self):
            are_many = in_bulk and nodes_left() > _LARGE.nodes // 2
            size = _LARGE if are_many or texts_that_fit(least) < self.width else least
            places = size.nodes // per_example
            count = min(max(texts_that_fit(size) // self.width, 1), places)
            picks = np.where(np.arange(places) < count, start + np.arange(places), -1)
            yield self.pack(picks, Capacity([size] * len(self.corpora))), count
            start += count

    def _batches(
        self, picks: Int[np.ndarray, "*batches examples"], capacity: Capacity | None = None
    ) -> tuple[Batch, ...]:
        texts = picks[..., None] * self.width + np.arange(self.width)
        texts = np.where(picks[..., None] < 0, -1, texts).reshape(*picks.shape[:-1], -1)
        sizes = capacity.sizes if capacity else [SMALL] * len(self.corpora)
        return tuple(c.batch(texts, size) for c, size in zip(self.corpora, sizes, strict=True))

    def _with_margins(self, nodes: float, distinct: float) -> tuple[float, float]:
        """Leaves room for the largest of some thousands of batches."""
        return 1.03 * nodes + 8, 1.05 * distinct + 24


def shuffled_batches(
    lengths: Int[np.ndarray, " examples"], batch_size: int, devices: int, rng: np.random.Generator
) -> Int[np.ndarray, "devices steps places"]:
    """Shuffles every example into the batches of one epoch. Spare places hold -1.

    Each batch draws one example at random from each of `batch_size` bands of length. So all hold
    nearly the same number of words, and one compiled program fits them with little padding.
    The batches do not depend on the number of devices that share them.
    """
    steps = math.ceil(len(lengths) / batch_size)
    shuffled = rng.permutation(len(lengths))
    bands = np.full(batch_size * steps, -1)
    bands[-len(lengths) :] = shuffled[np.argsort(lengths[shuffled], kind="stable")]
    bands = rng.permuted(bands.reshape(batch_size, steps), axis=1)
    bands = np.pad(bands, ((-batch_size % devices, 0), (0, 0)), constant_values=-1)
    return bands.reshape(-1, devices, steps).transpose(1, 2, 0)
