"""Writes a model's graphs, by tracing the functions that it predicts with."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from depcnn_jax.apps.exporting.onnx_graphs.writer import GraphWriter
from depcnn_jax.inference.familiarity import Familiarity, largest_products
from depcnn_jax.inference.networks import NetworkFeatures, Networks
from depcnn_jax.inference.runtime.batching import Batching, sizes_up_to
from depcnn_jax.inference.runtime.loading import FAMILIARITY
from depcnn_jax.inputs.preprocessor import Preprocessor
from depcnn_jax.inputs.text.normalize import MAX_CHARACTERS
from depcnn_jax.models.catalog import ENCODERS
from depcnn_jax.models.network import Params
from depcnn_jax.trees.dataset import Dataset
from depcnn_jax.trees.tree import Tree


class NetworkTracer:
    """Traces a model's networks from their word vectors to their logits."""

    batching = Batching()

    def __init__(self, networks: Networks, preprocessor: Preprocessor) -> None:
        self.networks, self.preprocessor = networks, preprocessor

    def write(self, writer: GraphWriter) -> list[int]:
        """Writes a graph for each size of batch, and returns the sizes."""
        dataset = self.preprocessor.encode([[Tree((), ())] * self.preprocessor.texts])

        def forward(members: Sequence[Params], inputs: Mapping[str, Any]) -> dict[str, Array]:
            features = inputs["vectors"], inputs["packed"]
            outputs = {"logits": self.forward(None, members, features)}
            if self.preprocessor.labels_nodes:
                outputs["node_logits"] = self.forward("node_logits", members, features)
            return outputs

        for size in (sizes := sizes_up_to(self._largest_example())):
            inputs = self._inputs(dataset, size)
            writer.write(f"network-{size}.onnx", forward, self.networks.members, inputs)
        return sizes

    def forward(
        self, method: str | None, members: Sequence[Params], features: NetworkFeatures
    ) -> Float[Array, "rows outputs"]:
        return self.networks.averaged(method, members, features)

    def _inputs(self, dataset: Dataset, size: int) -> dict[str, Any]:
        packed = self.batching.packed_at(dataset, size, 0, 0)
        vectors = jax.eval_shape(type(packed).distinct_vectors, packed, dataset.vectors)
        return {"vectors": vectors, "packed": packed}

    def _largest_example(self) -> int:
        """Returns the most nodes that one encoder can be given of one example."""
        preprocessor = self.preprocessor
        words = min(max(preprocessor.max_lengths), MAX_CHARACTERS)
        is_binary = ENCODERS[preprocessor.settings.encoder].trees == "constituency"
        return (2 * words if is_binary else words) * preprocessor.texts // preprocessor.encoders


def write_familiarity(writer: GraphWriter, familiarity: Familiarity) -> None:
    def forward(centres: Array, inputs: Mapping[str, Array]) -> dict[str, Array]:
        return {"cosines": largest_products(inputs["means"], centres.astype(jnp.float32))}

    shape = jax.export.symbolic_shape(f"rows, {familiarity.centres.shape[1]}")
    means = jax.ShapeDtypeStruct(shape, np.float32)
    writer.write(FAMILIARITY, forward, familiarity.centres, {"means": means})
