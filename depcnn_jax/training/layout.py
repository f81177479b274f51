"""Gives training batches the runs that their encoders ask for, with sizes fixed for a whole run."""

import math

import numpy as np

from depcnn_jax.models.network import Network
from depcnn_jax.trees.dataset import Capacity, Dataset, Packed, shuffled_batches
from depcnn_jax.trees.groups import laid_out, usual_sizes

_SAMPLE = 128  # Batches.
_MOST_RUNS = 64  # Each is three products to compile.


class Layout:
    """Finds the runs' sizes from a sample of batches, which is the same for any seed."""

    def __init__(
        self, network: Network, dataset: Dataset, capacity: Capacity, batch_size: int, shards: int
    ) -> None:
        self._encoders = network.encoders(len(dataset.corpora))
        self._sizes: list[list[tuple[int, ...]]] = []
        example = dataset.pack(np.array([0]), capacity).batches[-1]
        count = sum(products.run_count for products in network.encoder.products_in_runs(example))
        # A user's subclass may change the batch, and the runs would then be those of another.
        if not (network.encoder.is_shipped() and 0 < count <= _MOST_RUNS):
            return
        rng, steps = np.random.default_rng(0), math.ceil(len(dataset) / batch_size)
        epochs = range(math.ceil(_SAMPLE / steps))
        picks = np.hstack(
            [shuffled_batches(dataset.lengths, batch_size, shards, rng) for _ in epochs]
        )
        sample = dataset.pack(picks[:, :_SAMPLE], capacity)
        for encoder, batch in zip(self._encoders, sample.batches, strict=True):
            self._sizes.append(list(map(usual_sizes, encoder.products_in_runs(batch))))

    def with_runs(self, packed: Packed) -> Packed:
        """If a run would overflow, no batch gets any, and the step takes the general way."""
        if not self._sizes:
            return packed
        batches = []
        for encoder, batch, sizes in zip(self._encoders, packed.batches, self._sizes, strict=True):
            runs = tuple(map(laid_out, encoder.products_in_runs(batch), sizes))
            if None in runs:
                return packed
            batches.append(batch.replace(runs=runs))
        return packed.replace(batches=tuple(batches))
