"""Which examples go into which batch, so that few batch sizes are needed and little is padding."""

import math
from collections.abc import Iterator

import numpy as np
from jaxtyping import Int

from depcnn_jax.data.batch import SMALL, Size
from depcnn_jax.data.dataset import Dataset, Packed

_MEDIUM = Size(nodes=2048, distinct=1024)
_LARGE = Size(nodes=16384, distinct=4096)  # The more words, the more of them recur.
_NODES_PER_TEXT = 8


def shuffled_batches(
    lengths: Int[np.ndarray, " examples"], batch_size: int, devices: int, rng: np.random.Generator
) -> Int[np.ndarray, "devices steps places"]:
    """Deals every example into the batches of one epoch. Spare places hold -1.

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


def usual_sizes(dataset: Dataset, batch_size: int, devices: int) -> list[Size]:
    """Returns each encoder's room for all but a rare batch of an epoch, for any seed."""
    sample = shuffled_batches(dataset.lengths, batch_size, devices, np.random.default_rng(0))[
        :, :128
    ]
    sizes = []
    for batches in dataset.pack(sample, [SMALL] * len(dataset.corpora)).batches:
        nodes = np.quantile(batches.lengths.sum(-1).max(0), 0.95)
        distinct = np.quantile(batches.index.max(-1).max(0) + 1, 0.95)
        # The margins leave room for the largest of some thousands of batches.
        needs = (1.03 * nodes + 8, 1.05 * distinct + 24)
        sizes.append(Size(*(16 * math.ceil(need / 16) for need in needs)))
    return sizes


def batches_in_order(dataset: Dataset) -> Iterator[tuple[Packed, int]]:
    """Yields batches that cover the examples in order, each with the number of examples in it."""
    start, per_example = 0, _NODES_PER_TEXT * dataset.width

    def left() -> int:
        nodes = (c.bounds[-1] - c.bounds[start * dataset.width] for c in dataset.corpora)
        return max(*nodes, (len(dataset) - start) * per_example)

    def fitting(size: Size) -> int:
        return min(c.texts_within(start * dataset.width, size) for c in dataset.corpora)

    least = SMALL if left() <= SMALL.nodes else _MEDIUM
    while start < len(dataset):
        is_large = left() > _LARGE.nodes // 2 or fitting(least) < dataset.width
        size = _LARGE if is_large else least
        places = size.nodes // per_example
        count = min(max(fitting(size) // dataset.width, 1), places)
        picks = np.where(np.arange(places) < count, start + np.arange(places), -1)
        yield dataset.pack(picks, [size] * len(dataset.corpora)), count
        start += count
