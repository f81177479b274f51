"""Packs examples into batches of the few sizes that an export has a graph for.

An encoder may use any size of its batch as a Python number, so each graph has fixed shapes.
"""

import bisect
from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Int

from depcnn_jax.trees.batch import Size
from depcnn_jax.trees.dataset import Capacity, Dataset, Packed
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


class Batching:
    """Packs the examples of a network that reads words."""

    def batches(self, dataset: Dataset, sizes: Sequence[int]) -> Iterator[tuple[int, Packed, int]]:
        """Yields the examples in order: each batch's size, the batch, and its count of examples."""
        needs = np.max(self._needs(dataset), 0).clip(_LEAST_A_TEXT * dataset.width)
        bounds, first = [0, *needs.cumsum().tolist()], 0
        while first < len(dataset):
            left = bounds[-1] - bounds[first]
            # Two batches cost less than one that is mostly padding, unless that one is small.
            wanted = max(bounds[first + 1] - bounds[first], min(left, 32), min(left / 2, BULK))
            if wanted > sizes[-1]:
                raise UserError(
                    f"a text has over {sizes[-1]:,} words or pieces; shorten or split it"
                )
            size = sizes[bisect.bisect_left(sizes, wanted)]
            count = bisect.bisect_right(bounds, bounds[first] + size) - 1 - first
            count = min(count, _places(dataset, size))
            yield size, self.packed_at(dataset, size, first, count), count
            first += count

    def packed_at(self, dataset: Dataset, size: int, first: int, count: int) -> Packed:
        """Packs some examples that fit. Its shapes depend on the size alone."""
        picks = np.full(_places(dataset, size), -1)
        picks[:count] = np.arange(first, first + count)
        return dataset.pack(picks, self._capacity(dataset, size))

    def _capacity(self, dataset: Dataset, size: int) -> Capacity:
        return Capacity([Size(size, size)] * len(dataset.corpora))

    def _needs(self, dataset: Dataset) -> list[Int[np.ndarray, " examples"]]:
        """Returns the places that the examples take in each of a batch's rows."""
        return [np.diff(corpus.bounds[:: dataset.width]) for corpus in dataset.corpora]


def _places(dataset: Dataset, size: int) -> int:
    return min(size, BULK) // (_LEAST_A_TEXT * dataset.width)
