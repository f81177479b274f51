"""The forward pass that dev scores, test scores and predictions all go through.

`members` holds the parameters of each member of an ensemble, whose logits are averaged. A single
model is an ensemble of one.
"""

import collections
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import flax.struct
import jax
import numpy as np
from jaxtyping import Array, Float

from depcnn_jax.data.batch import Corpus
from depcnn_jax.data.batching import batches_in_order
from depcnn_jax.data.dataset import Dataset, Packed, distinct_vectors
from depcnn_jax.models.network import Network, Params

_PAIRS_PER_CALL = 512
_CALLS_AHEAD = 3


class Inputs(flax.struct.PyTreeNode):
    """What the network takes for one batch, and the number of examples in it."""

    vectors: Sequence[Float[Array, "distinct dim"]]
    batch: Packed
    count: int = flax.struct.field(pytree_node=False)


def packed(dataset: Dataset) -> Iterator[Inputs]:
    for batch, count in batches_in_order(dataset):
        yield Inputs(distinct_vectors(dataset.vectors, batch), batch, count)


def logits(
    network: Network, members: Sequence[Params], dataset: Dataset, kept: Sequence[Inputs] = ()
) -> Float[np.ndarray, "examples outputs"]:
    """Returns the logits of one or more examples, with a row of NaN if a text has no words.

    A dataset that is scored often can be `packed` once, and `kept` on the device.
    """
    return start_logits(network, members, dataset, kept)()


def start_logits(
    network: Network, members: Sequence[Params], dataset: Dataset, kept: Sequence[Inputs] = ()
) -> Callable[[], Float[np.ndarray, "examples outputs"]]:
    """Starts on the first batches, and returns a function that waits for all the `logits`."""
    batches = _outputs(network, None, members, kept or packed(dataset))

    def wait() -> Float[np.ndarray, "examples outputs"]:
        parts = [found.mean(0) for found in batches]
        return np.where(dataset.has_empty_text[:, None], np.nan, np.concatenate(parts))

    return wait


def node_logits(
    network: Network, members: Sequence[Params], dataset: Dataset
) -> list[Float[np.ndarray, "nodes outputs"]]:
    """Returns the logits at each node of one or more single texts."""
    batches = (
        own.replace(count=int(own.batch.batches[0].lengths.sum())) for own in packed(dataset)
    )
    found = np.concatenate([*_outputs(network, "node_logits", members, batches)], axis=1).mean(0)
    return np.split(found, dataset.corpora[0].bounds[1:-1])


def text_vectors(
    network: Network, members: Sequence[Params], corpus: Corpus
) -> Float[np.ndarray, "members texts encoded"]:
    """Runs only the encoder, on one or more single texts."""
    batches = packed(Dataset.of(corpus))
    return np.concatenate([*_outputs(network, _encoder, members, batches)], axis=1)


def head_logits(
    network: Network,
    members: Sequence[Params],
    texts: Sequence[Float[np.ndarray, "members pairs encoded"]],
    features: Float[np.ndarray, "pairs features"],
) -> Float[np.ndarray, "pairs outputs"]:
    """Runs only the head, on the `text_vectors` of one or more pairs."""
    parts = []
    for start in range(0, len(features), _PAIRS_PER_CALL):
        picks = np.arange(start, start + _PAIRS_PER_CALL) % len(features)  # One shape for all.
        found = [
            _run(network, _head, params, [text[n, picks] for text in texts], features[picks])
            for n, params in enumerate(members)
        ]
        parts.append(np.stack(found).mean(0))
    return np.concatenate(parts)[: len(features)]


def _outputs(
    network: Network, method: Any, members: Sequence[Params], batches: Iterable[Inputs]
) -> Iterator[Float[np.ndarray, "members examples outputs"]]:
    calls = (
        ([_run(network, method, params, own.vectors, own.batch) for params in members], own.count)
        for own in batches
    )
    # A call returns at once, so later batches are packed while earlier ones run.
    running = collections.deque(itertools.islice(calls, _CALLS_AHEAD))

    def finished() -> Iterator[Float[np.ndarray, "members examples outputs"]]:
        while running:
            outputs, count = running.popleft()
            running.extend(itertools.islice(calls, 1))
            yield np.stack(outputs)[:, :count]

    return finished()


@jax.jit(static_argnums=(0, 1))
def _run(network: Network, method: Any, params: Params, *inputs: Any) -> Any:
    # Accelerators round products by default, which would let a text's batch show in its result.
    with jax.default_matmul_precision("highest"):
        return network.apply({"params": params}, *inputs, method=method)


def _encoder(
    network: Network, vectors: Sequence[Float[Array, "distinct dim"]], packed: Packed
) -> Float[Array, "texts encoded"]:
    return network.encoder(network.embed(vectors, packed)[0], packed.batches[0])


def _head(network: Network, *inputs: Any) -> Float[Array, "examples outputs"]:
    return network.head(*inputs)
