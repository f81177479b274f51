"""The one batch type: several trees as padded parent-index arrays."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import flax.struct
import numpy as np
from jaxtyping import Array, Float, Int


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
        features: By name, each node's value in `Tree.features`, or 0 if it has none.
        groups: What the trainer adds on a CPU to speed up a tree convolution: see `groups.py`.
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
    features: Mapping[str, Float[Array, "*batches nodes"]] = flax.struct.field(default_factory=dict)
    groups: tuple[Any, ...] = ()

    @property
    def texts(self) -> int:
        """The number of places for texts. It is static under `jit`."""
        return self.lengths.shape[-1]


ID_ARRAYS = tuple(field.name for field in dataclasses.fields(Batch))[:11]  # Up to `lengths`.


class Size(NamedTuple):
    """The padded size of a batch."""

    nodes: int
    distinct: int


SMALL = Size(nodes=64, distinct=64)
GROWTH = 1.5  # Between one batch size and the next, so that few programs are ever compiled.


def with_bounds(batch: Batch, least_height: int = 0, least_length: int = 0) -> Batch:
    """Gives a batch of NumPy arrays its `height` and `longest`, rounded up to one of few values."""

    def rounded(values: Array, least: int) -> int:
        return math.ceil(GROWTH ** math.ceil(math.log(max(int(values.max()), least, 8), GROWTH)))

    return batch.replace(
        height=rounded(batch.depths, least_height), longest=rounded(batch.lengths, least_length)
    )


def one_row_a_node(batch: Batch) -> Batch:
    """Gives each use of a word its own vector, in a batch of NumPy arrays or of JAX's."""
    index, names = batch.index, ("words", "vector_rows", "shared")
    xp: Any = index.__array_namespace__()
    rows = {name: xp.take_along_axis(getattr(batch, name), index, -1) for name in names}
    return batch.replace(**rows, index=xp.indices(index.shape, np.int32)[-1])


def stacked(batches: Sequence[Batch]) -> Batch:
    """Stacks batches of NumPy arrays, with the capacity of the largest."""

    def join(arrays: Sequence[Any], padding: int = 0) -> Any:
        capacity = max(array.shape[-1] for array in arrays)
        out = np.full((len(arrays), *arrays[0].shape[:-1], capacity), padding, arrays[0].dtype)
        for row, array in zip(out, arrays, strict=True):
            row[..., : array.shape[-1]] = array
        return out

    fields = {
        name: join(
            [getattr(b, name) for b in batches], -(name in ("parents", "depths", "segments"))
        )
        for name in ID_ARRAYS
    }
    features = {name: join([b.features[name] for b in batches]) for name in batches[0].features}
    return Batch(**fields, features=features)
