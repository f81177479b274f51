"""What each word adds to a prediction, and what the encoder saw, from the real forward pass."""

from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from depcnn_jax.data.batch import Batch
from depcnn_jax.data.batching import batches_in_order
from depcnn_jax.data.dataset import Dataset, Packed, distinct_vectors
from depcnn_jax.models.network import Network, Params
from depcnn_jax.tasks import Task

_STEPS = 32
_SOWN = ("depth_weights", "pooled_shares")

# Values for each node of one text: `contributions`, and any of `_SOWN` that the encoder sows.
NodeValues = dict[str, Float[np.ndarray, " nodes"]]


def attribute(
    task: Task, network: Network, members: Sequence[Params], dataset: Dataset
) -> Iterator[tuple[list[NodeValues], float]]:
    """Yields, for each example, its texts' values and the overlap features' contribution.

    Contributions are integrated gradients (Sundararajan, Taly and Yan 2017). They divide up what
    `task.explained` gains as the word vectors and features grow from zero.
    What the members of an ensemble sow is averaged.
    """
    for packed, count in batches_in_order(dataset):
        packed = packed.replace(batches=tuple(map(_one_row_a_node, packed.batches)))
        vectors = distinct_vectors(dataset.vectors, packed)
        by_encoder, overlaps = jax.device_get(_attribute(task, network, members, vectors, packed))
        for example in range(count):
            texts = [
                {name: found[batch.segments == text] for name, found in values.items()}
                for batch, values in zip(packed.batches, by_encoder, strict=True)
                for text in range(example * dataset.width, (example + 1) * dataset.width)
            ]
            yield texts, float(overlaps[example])


def _one_row_a_node(batch: Batch) -> Batch:
    """Gives each use of a word its own vector, and so its own gradient."""
    rows = {name: getattr(batch, name)[batch.index] for name in ("words", "vector_rows", "shared")}
    return batch.replace(**rows, index=np.arange(len(batch.index), dtype=np.int32))


@jax.jit(static_argnums=(0, 1))
def _attribute(
    task: Task,
    network: Network,
    members: Sequence[Params],
    vectors: Sequence[Float[Array, "nodes dim"]],
    packed: Packed,
) -> tuple[list[dict[str, Float[Array, " nodes"]]], Float[Array, " examples"]]:
    variables = [{"params": params} for params in members]
    passes = [network.apply(own, vectors, packed, mutable="intermediates") for own in variables]
    actual, seen = _mean(passes)
    embedded = [network.apply(own, vectors, packed, method="embed") for own in variables]
    inputs = (embedded, packed.features)

    def from_words(net: Network, words: Sequence[Array], features: Array) -> Array:
        return net.head(net.encode(words, packed), features)

    def explained(embedded: Sequence[Sequence[Array]], features: Array) -> Float[Array, ""]:
        pairs = zip(variables, embedded, strict=True)
        logits = _mean([network.apply(*pair, features, method=from_words) for pair in pairs])
        return task.explained(logits, actual).sum()

    def at_scale(scale: Float[Array, ""]) -> Any:
        gradients = jax.grad(explained, (0, 1))(*jax.tree.map(lambda x: scale * x, inputs))
        return jax.tree.map(lambda gradient, x: (gradient * x).sum(1), gradients, inputs)

    path = jax.lax.map(at_scale, (jnp.arange(_STEPS) + 0.5) / _STEPS)
    by_member, overlaps = jax.tree.map(lambda steps: steps.mean(0), path)
    contributions = list(map(sum, zip(*by_member, strict=True)))
    sown = [
        seen.get("intermediates", {}).get(name, {})
        for name in ("query_encoder", "encoder")[-len(contributions) :]
    ]
    return [
        {"contributions": ours, **{name: theirs[name][0] for name in _SOWN if name in theirs}}
        for ours, theirs in zip(contributions, sown, strict=True)
    ], overlaps


def _mean(trees: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *arrays: sum(arrays) / len(arrays), *trees)
