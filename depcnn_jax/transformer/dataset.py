"""The `Dataset` of a network that reads subword pieces. It needs no JAX, so an export ships it."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
from jaxtyping import Float, Int

from depcnn_jax.transformer.pieces import Pieces, Sequences, Shape
from depcnn_jax.trees.batch import Batch, Size, one_row_a_node
from depcnn_jax.trees.dataset import Capacity, Dataset, Packed, shuffled_batches

_FEW_EPOCHS = 5  # Fine-tuning takes about so many.
_SMALL_SHAPE = Shape(rows=1, window=16)


class PackedPieces(Packed):
    """Also has the texts as a transformer reads them.

    The pieces' words are numbered through the batches' rows of nodes, one after the other.
    """

    pieces: Pieces

    def distinct_vectors(self, tables: Sequence[Any]) -> list[Any]:
        return [tables[0][self.pieces.vector_rows.ravel()]]

    def with_bounds(self, least: Sequence[tuple[int, int]]) -> Self:
        return self  # No encoder's loop is worth compiling a transformer again.


@dataclasses.dataclass(frozen=True)
class PieceCapacity(Capacity):
    """Also has the shapes to choose from for the pieces."""

    shapes: Sequence[Shape]


@dataclasses.dataclass(frozen=True)
class PieceDataset(Dataset):
    """Also has the examples as `sequences` of pieces, which set the size of a batch."""

    sequences: Sequences

    @property
    def lengths(self) -> Int[np.ndarray, " examples"]:
        return self.sequences.lengths

    @property
    def vectors(self) -> tuple[Float[np.ndarray, "distinct dim"], ...]:
        return (self.sequences.vectors,)

    def pack(
        self, picks: Int[np.ndarray, "*batches examples"], capacity: Capacity | None = None
    ) -> PackedPieces:
        batches = self._batches(picks, capacity)
        pieces = self.sequences.batch(picks, _shapes(capacity), _first_nodes(batches, picks.shape))
        return PackedPieces(tuple(map(one_row_a_node, batches)), self.features[picks], pieces)

    def usual_capacity(
        self, batch_size: int, shards: int, compile_steps: float = 30
    ) -> PieceCapacity:
        rng, steps = np.random.default_rng(0), math.ceil(len(self) / batch_size)
        epochs = range(math.ceil(256 / (shards * steps)))
        draws = np.concatenate(
            [shuffled_batches(self.lengths, batch_size, shards, rng) for _ in epochs]
        )
        picks = rng.permutation(draws.reshape(-1, draws.shape[-1]))[:2048]
        usual, largest = (self.sequences.least_shape(picks, quantile) for quantile in (0.9, 1))
        # A rare long text compiles a program of its own, and does not widen every other batch.
        if largest.cost > 2 * usual.cost:
            largest = Shape(usual.rows, math.ceil(1.25 * usual.window))
        largest = Shape(largest.rows, math.ceil(1.04 * largest.window))
        steps_saved = _FEW_EPOCHS * steps * (largest.pieces / usual.pieces - 1)
        shapes = [usual, largest] if steps_saved > compile_steps else [largest]
        return PieceCapacity(super().usual_capacity(batch_size, shards).sizes, shapes)

    def alike_steps(self, picks: Int[np.ndarray, "devices steps ..."], capacity: Capacity) -> int:
        if picks.shape[1] == 1:
            return 1
        shapes = (self.sequences.fitting_shape(p, _shapes(capacity)) for p in picks.swapaxes(0, 1))
        _, alike = next(itertools.groupby(shapes))
        return len(list(alike))

    def batches_in_order(self, in_bulk: bool = True) -> Iterator[tuple[Packed, int]]:
        for picks, shape in self.sequences.in_order():
            # A text seldom has more words than pieces.
            sizes = [Size(shape.pieces, shape.pieces)] * len(self.corpora)
            yield self.pack(picks, PieceCapacity(sizes, [shape])), int((picks >= 0).sum())

    def _with_margins(self, nodes: float, distinct: float) -> tuple[float, float]:
        """Beside a transformer, spare nodes cost less than another program."""
        return 1.3 * nodes + 32, 1.3 * nodes + 32


def _shapes(capacity: Capacity | None) -> Sequence[Shape]:
    return capacity.shapes if isinstance(capacity, PieceCapacity) else [_SMALL_SHAPE]


def _first_nodes(
    batches: Sequence[Batch], shape: tuple[int, ...]
) -> Int[np.ndarray, "*batches examples texts"]:
    """Returns where each text starts, with the batches' rows of nodes laid end to end."""
    starts, earlier = [], 0
    for batch in batches:
        starts.append(earlier + (batch.lengths.cumsum(-1) - batch.lengths).reshape(*shape, -1))
        earlier += batch.index.shape[-1]
    return np.concatenate(starts, axis=-1)
