"""An export's networks, as the component that they are in the model."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import ClassVar

import numpy as np
from jaxtyping import Float

from depcnn_jax.inference.component import Component, FeatureBatch
from depcnn_jax.inference.runtime.batching import Batching
from depcnn_jax.inference.runtime.graphs import Graph, started
from depcnn_jax.inputs.preprocessor import Texts
from depcnn_jax.settings import NETWORK
from depcnn_jax.trees.dataset import Dataset, Packed

Features = tuple[int, Sequence[Float[np.ndarray, "distinct dim"]], Packed]  # The size first.


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class OnnxNetworks(Component):
    """Runs the graphs that were traced from `Networks.forward`, one for each size of batch."""

    name: str = NETWORK
    graphs: Mapping[int, Graph]
    batching: ClassVar[Batching] = Batching()

    def featurize(self, texts: Texts) -> Iterator[FeatureBatch]:
        return self._batches(texts.dataset)

    def start(self, batches: Iterable[FeatureBatch]) -> Iterator[Float[np.ndarray, "rows outputs"]]:
        return started([functools.partial(self._run, "logits", *batch) for batch in batches])

    def node_logits(self, dataset: Dataset) -> list[Float[np.ndarray, "nodes outputs"]]:
        """Returns the logits at each node of one or more single texts."""
        by_batch = [
            self._run("node_logits", features, int(features[2].batches[0].lengths.sum()))
            for features, _ in self._batches(dataset)
        ]
        return np.split(np.concatenate(by_batch), dataset.corpora[0].bounds[1:-1])

    def _batches(self, dataset: Dataset) -> Iterator[FeatureBatch]:
        for size, packed, count in self.batching.batches(dataset, list(self.graphs)):
            yield FeatureBatch((size, dataset.vectors, packed), count)

    def _run(self, output: str, features: Features, rows: int) -> Float[np.ndarray, "rows outputs"]:
        size, tables, packed = features
        vectors = packed.distinct_vectors(tables)  # Only now, so that waiting batches are small.
        return self.graphs[size](output, vectors=vectors, packed=packed)[:rows]
