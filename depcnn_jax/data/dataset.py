"""Examples of any task as arrays, and how they are packed for the network."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import flax.struct
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from depcnn_jax.data.batch import Batch, Corpus, Size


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

    def nodes_of(
        self, picks: Int[np.ndarray, "*batches examples"], packed: Packed
    ) -> Int[np.ndarray, "*batches nodes"]:
        """Returns each packed node's place in the corpus of single texts, or -1 for padding."""
        [corpus], [batch] = self.corpora, packed.batches
        starts = np.take_along_axis(corpus.bounds[picks], np.asarray(batch.segments), -1)
        return np.where(batch.segments < 0, -1, starts + batch.positions)

    def _text_lengths(self) -> Int[np.ndarray, "examples texts"]:
        return np.hstack([corpus.lengths.reshape(-1, self.width) for corpus in self.corpora])


def distinct_vectors(tables: Sequence[Any], packed: Packed) -> list[Any]:
    """Picks each batch's distinct words from its table in `Dataset.vectors`."""
    return [table[batch.vector_rows] for table, batch in zip(tables, packed.batches, strict=True)]
