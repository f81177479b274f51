"""Packs examples into batches of the few sizes that an export has a graph for.

An encoder may use any size of its batch as a Python number, so each graph has fixed shapes.
"""

import bisect
import functools
from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Int

from depcnn_jax.transformer.dataset import PieceCapacity, PieceDataset
from depcnn_jax.transformer.pieces import Shape
from depcnn_jax.trees.batch import Size
from depcnn_jax.trees.dataset import Dataset, Packed
from depcnn_jax.trees.errors import UserError

BULK = 512  # Nodes or pieces. Only a longer example gets a larger batch.
_SMALL_SIZES, _GROWTH = (16, 32, 128), 4
_LEAST_A_TEXT = 4  # A batch has a place for a text for every so many nodes.


def sizes_up_to(most: int) -> list[int]:
    """Returns the sizes for examples of up to so many nodes or pieces.

    >>> sizes_up_to(50), sizes_up_to(10_000)
    ([16, 32, 128, 512], [16, 32, 128, 512, 2048, 8192, 10000])
    """
    sizes = list(_SMALL_SIZES)
    while sizes[-1] < max(most, BULK):
        sizes.append(min(sizes[-1] * _GROWTH, max(most, BULK)))
    return sizes


def packed_at(dataset: Dataset, size: int, first: int, count: int) -> Packed:
    """Packs some examples that fit. Its shapes depend on the size alone."""
    picks = np.full(_places(dataset, size), -1)
    picks[:count] = np.arange(first, first + count)
    return dataset.pack(
        picks, PieceCapacity([Size(size, size)] * len(dataset.corpora), [Shape(1, size)])
    )


def batches(dataset: Dataset, sizes: Sequence[int]) -> Iterator[tuple[int, Packed, int]]:
    """Yields the examples in order: each batch's size, the batch, and its number of examples."""
    bounds, first = [0, *_needs(dataset).cumsum().tolist()], 0
    while first < len(dataset):
        left = bounds[-1] - bounds[first]
        # Two batches cost less than one that is mostly padding, unless that one is small.
        wanted = max(bounds[first + 1] - bounds[first], min(left, 32), min(left / 2, BULK))
        if wanted > sizes[-1]:
            raise UserError(f"a text has over {sizes[-1]:,} words or pieces; shorten or split it")
        size = sizes[bisect.bisect_left(sizes, wanted)]
        count = bisect.bisect_right(bounds, bounds[first] + size) - 1 - first
        count = min(count, _places(dataset, size))
        yield size, packed_at(dataset, size, first, count), count
        first += count


def _places(dataset: Dataset, size: int) -> int:
    return min(size, BULK) // (_LEAST_A_TEXT * dataset.width)


def _needs(dataset: Dataset) -> Int[np.ndarray, " examples"]:
    """Returns the places that each example takes, in whichever of a batch's rows it fills most."""
    width = dataset.width
    needs = [corpus.bounds[width::width] - corpus.bounds[:-1:width] for corpus in dataset.corpora]
    if isinstance(dataset, PieceDataset):
        needs += [dataset.lengths, np.diff(dataset.sequences.link_bounds) // 2 + 1]
    return np.maximum(functools.reduce(np.maximum, needs), _LEAST_A_TEXT * width)
