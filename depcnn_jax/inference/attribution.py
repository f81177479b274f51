"""What each word adds to a prediction, and what the encoder saw, from the real forward pass."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

from depcnn_jax.data.batch import one_row_a_node
from depcnn_jax.data.batching import batches_in_order
from depcnn_jax.data.dataset import Packed, distinct_vectors
from depcnn_jax.data.preprocessor import Texts
from depcnn_jax.linear.model import LinearModel
from depcnn_jax.models.network import Network, Params
from depcnn_jax.tasks.base import Logits, Task

_SCALES = (np.arange(32, dtype=np.float32) + 0.5) / 32
_SOWN = ("depth_weights", "pooled_shares")

# Values for each node of one text: `contributions`, and any of `_SOWN` that the encoder sows.
NodeValues = dict[str, Float[np.ndarray, " nodes"]]
# With the overlap features' contribution, and the mean gradient in the logits along the path.
_Found = tuple[list[NodeValues], float, Float[np.ndarray, " outputs"]]


class Parts(NamedTuple):
    """All that gives a model's logits: `share` of the network's, if any, and the linear models'."""

    task: Task
    network: Network
    members: Sequence[Params]
    share: float
    linear: Sequence[LinearModel]


def attribute(
    parts: Parts, texts: Texts, logits: Logits
) -> Iterator[tuple[list[NodeValues], float]]:
    """Yields, for each example, its texts' values and the overlap features' contribution.

    Contributions are integrated gradients (Sundararajan, Taly and Yan 2017). They divide up what
    `task.explained` gains as the word vectors and all features grow from zero together.
    What the members of an ensemble sow is averaged.
    """
    if not len(texts):
        return
    blank = np.zeros_like(logits) + sum(model.bias for model in parts.linear)
    added = np.zeros_like(logits) + sum(model.logits(texts) for model in parts.linear) - blank
    found = (_through_network if parts.members else _without_network)(parts, texts, added, blank)
    for example, (values, overlap, slopes) in enumerate(found):
        for model in parts.linear:
            shares = model.node_logits(texts, example) @ slopes
            ends = np.cumsum([len(tree.words) for tree in texts.trees[example]])
            for own, more in zip(values, np.split(shares, ends[:-1]), strict=True):
                own["contributions"] = own["contributions"] + more[: len(own["contributions"])]
        yield values, overlap


def _through_network(parts: Parts, texts: Texts, added: Logits, blank: Logits) -> Iterator[_Found]:
    dataset, first = texts.dataset, 0
    for packed, count in batches_in_order(dataset):
        packed = packed.replace(
            batches=tuple(map(one_row_a_node, packed.batches))
        )  # For gradients.
        picks = (first + np.arange(len(packed.features))) % len(added)
        vectors, linear = distinct_vectors(dataset.vectors, packed), (added[picks], blank[picks])
        with jax.default_matmul_precision("highest"):  # As in prediction, so the same nodes win.
            found = _attribute(*parts[:4], vectors, packed, *linear)
        by_encoder, overlaps, slopes = jax.device_get(found)
        for example in range(count):
            own = [
                {name: found[batch.segments == text] for name, found in values.items()}
                for batch, values in zip(packed.batches, by_encoder, strict=True)
                for text in range(example * dataset.width, (example + 1) * dataset.width)
            ]
            yield own, float(overlaps[example]), slopes[example]
        first += count


def _without_network(parts: Parts, texts: Texts, added: Logits, blank: Logits) -> Iterator[_Found]:
    for trees, slopes in zip(
        texts.trees, np.asarray(_slopes(parts.task, added, blank)), strict=True
    ):
        yield [{"contributions": np.zeros(len(tree.words))} for tree in trees], 0.0, slopes


@jax.jit(static_argnums=0)
def _slopes(task: Task, added: Array, blank: Array) -> Float[Array, "examples outputs"]:
    slope = jax.grad(lambda logits: task.explained(logits, blank + added).sum())
    return jax.lax.map(lambda scale: slope(blank + scale * added), _SCALES).mean(0)


@jax.jit(static_argnums=(0, 1))
def _attribute(
    task: Task,
    network: Network,
    members: Sequence[Params],
    share: float,
    vectors: Sequence[Float[Array, "nodes dim"]],
    packed: Packed,
    added: Float[Array, "examples outputs"],
    blank: Float[Array, "examples outputs"],
) -> tuple[list[dict[str, Array]], Float[Array, " examples"], Float[Array, "examples outputs"]]:
    variables = [{"params": params} for params in members]
    passes = [network.apply(own, vectors, packed, mutable="intermediates") for own in variables]
    actual, seen = _mean(passes)
    actual = share * actual + added + blank
    embedded = [network.apply(own, vectors, packed, method="embed") for own in variables]
    inputs = (embedded, packed.features)

    def from_words(net: Network, words: Sequence[Array], features: Array) -> Array:
        return net.head(net.encode(words, packed), features)

    def explained(embedded: Sequence[Sequence[Array]], features: Array, rest: Array) -> Array:
        pairs = zip(variables, embedded, strict=True)
        logits = _mean([network.apply(*pair, features, method=from_words) for pair in pairs])
        return task.explained(share * logits + rest, actual).sum()

    def at_scale(scale: Float[Array, ""]) -> Any:
        scaled = jax.tree.map(lambda x: scale * x, inputs)
        *gradients, slopes = jax.grad(explained, (0, 1, 2))(*scaled, blank + scale * added)
        return *jax.tree.map(lambda slope, x: (slope * x).sum(1), tuple(gradients), inputs), slopes

    # Side by side, the scales share each step of a walk over a deep tree.
    path = jax.lax.map(at_scale, _SCALES, batch_size=8)
    by_member, overlaps, slopes = jax.tree.map(lambda steps: steps.mean(0), path)
    contributions = list(map(sum, zip(*by_member, strict=True)))
    sown = [
        seen.get("intermediates", {}).get(name, {})
        for name in ("query_encoder", "encoder")[-len(contributions) :]
    ]
    return (
        [
            {"contributions": ours, **{name: theirs[name][0] for name in _SOWN if name in theirs}}
            for ours, theirs in zip(contributions, sown, strict=True)
        ],
        overlaps,
        slopes,
    )


def _mean(trees: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *arrays: sum(arrays) / len(arrays), *trees)
