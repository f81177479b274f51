"""The forward pass that dev scores, test scores and predictions all go through."""

import jax
import numpy as np
from jaxtyping import Array, Float

from depcnn_jax.data.batch import Batch, Corpus
from depcnn_jax.data.schedule import in_order
from depcnn_jax.models.network import Network, Params


def probabilities(
    network: Network, params: Params, corpus: Corpus
) -> Float[np.ndarray, "texts classes"]:
    """Returns each text's class probabilities. A text with no words gets a row of NaN."""
    parts = [np.zeros((0, network.head.classes), np.float32)]
    for batch, count in in_order(corpus):
        output = _forward(network, params, corpus.vectors[batch.vector_rows], batch)
        parts.append(np.asarray(output)[:count])
    return np.where(corpus.lengths[:, None] > 0, np.concatenate(parts), np.nan)


@jax.jit(static_argnums=0)
def _forward(
    network: Network, params: Params, vectors: Float[Array, "distinct dim"], batch: Batch
) -> Float[Array, "texts classes"]:
    # Accelerators round products by default, which would let a text's batch show in its result.
    with jax.default_matmul_precision("highest"):
        return jax.nn.softmax(network.apply({"params": params}, vectors, batch))  # type: ignore[arg-type]
