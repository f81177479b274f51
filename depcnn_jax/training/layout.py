"""Gives training batches the groups that their encoders ask for, in sizes fixed for a whole run."""

import math

import numpy as np

from depcnn_jax.models.network import Network
from depcnn_jax.trees.dataset import Capacity, Dataset, Packed, shuffled_batches
from depcnn_jax.trees.groups import laid_out, usual_sizes

_SAMPLE = 128  # Batches.
_MOST_GROUPS = 64  # Each is three products to compile.


class Layout:
    """Finds the groups' sizes from a sample of batches, which is the same for any seed."""

    def __init__(
        self, network: Network, dataset: Dataset, capacity: Capacity, batch_size: int, shards: int
    ) -> None:
        self._products = network.products_to_group
        self._encoders = network.encoders(len(dataset.corpora))
        self._sizes: list[list[tuple[int, ...]]] = []
        example = dataset.pack(np.array([0]), capacity).batches[-1]
        count = sum(each.group_count for each in self._products(network.encoder, example))
        if not 0 < count <= _MOST_GROUPS:
            return
        rng, steps = np.random.default_rng(0), math.ceil(len(dataset) / batch_size)
        epochs = range(math.ceil(_SAMPLE / steps))
        picks = np.hstack(
            [shuffled_batches(dataset.lengths, batch_size, shards, rng) for _ in epochs]
        )
        sample = dataset.pack(picks[:, :_SAMPLE], capacity)
        for encoder, batch in zip(self._encoders, sample.batches, strict=True):
            self._sizes.append(list(map(usual_sizes, self._products(encoder, batch))))

    def with_groups(self, packed: Packed) -> Packed:
        """Adds the groups. If one would overflow, it adds none, and the step uses `tree_conv`."""
        if not self._sizes:
            return packed
        batches = []
        for encoder, batch, sizes in zip(self._encoders, packed.batches, self._sizes, strict=True):
            groups = tuple(map(laid_out, self._products(encoder, batch), sizes))
            if None in groups:
                return packed
            batches.append(batch.replace(groups=groups))
        return packed.replace(batches=tuple(batches))
