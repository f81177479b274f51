"""What each word adds to a prediction, and what the encoder saw, from the real forward pass."""

from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float

from depcnn_jax.inference.linear.model import LinearModel
from depcnn_jax.inference.networks import Networks, predicts_in_bulk
from depcnn_jax.inputs.preprocessor import Texts
from depcnn_jax.models.network import Network, Params
from depcnn_jax.tasks.base import Logits, Task
from depcnn_jax.trees.batch import one_row_a_node
from depcnn_jax.trees.dataset import Packed

_SCALES = (np.arange(32, dtype=np.float32) + 0.5) / 32
_SOWN = ("depth_weights", "pooled_shares")

# Values for each node of one text: `contributions`, and any of `_SOWN` that the encoder sows.
NodeValues = dict[str, Float[np.ndarray, " nodes"]]
# With the overlap features' contribution, and the mean gradient in the logits along the path.
_Attribution = tuple[list[NodeValues], float, Float[np.ndarray, " outputs"]]


def attribute(
    task: Task, networks: Networks | None, linear: Sequence[LinearModel], texts: Texts
) -> Iterator[tuple[list[NodeValues], float]]:
    """Yields, for each example, its texts' values and the overlap features' contribution.

    Contributions are integrated gradients (Sundararajan, Taly and Yan 2017). They divide up what
    `task.explained` gains as the word vectors and all features grow from zero together.
    What the members of an ensemble sow is averaged.
    """
    if not len(texts):
        return
    # The linear models' logits with no words, and what the words add to them.
    linear_bias, linear_words = np.zeros((2, len(texts), task.outputs), np.float32)
    for model in linear:
        bias = model.coefficients.bias
        linear_bias += model.weight * bias
        linear_words += model.weight * (model.coefficients.logits(model.features(texts)) - bias)

    if networks:
        attributions = _through_networks(task, networks, texts, linear_words, linear_bias)
    else:
        attributions = _without_network(task, texts, linear_words, linear_bias)
    for example, (by_text, overlap, slopes) in enumerate(attributions):
        ends = np.cumsum([len(tree.words) for tree in texts.trees[example]])
        for model in linear:
            by_node = model.weight * model.node_logits(texts, example) @ slopes
            for values, from_linear in zip(by_text, np.split(by_node, ends[:-1]), strict=True):
                read = len(values["contributions"])
                values["contributions"] = values["contributions"] + from_linear[:read]
        yield by_text, overlap


def _through_networks(
    task: Task, networks: Networks, texts: Texts, linear_words: Logits, linear_bias: Logits
) -> Iterator[_Attribution]:
    dataset = texts.dataset
    first = 0
    for packed, count in dataset.batches_in_order(predicts_in_bulk(networks.network)):
        # Each use of a word needs a gradient of its own.
        packed = packed.replace(batches=tuple(map(one_row_a_node, packed.batches)))
        picks = (first + np.arange(len(packed.features))) % len(linear_words)
        vectors = packed.distinct_vectors(dataset.vectors)
        with jax.default_matmul_precision("highest"):  # As in prediction, so the same nodes win.
            outputs = _attribute(
                task,
                networks.network,
                networks.members,
                networks.weight,
                vectors,
                packed,
                linear_words[picks],
                linear_bias[picks],
            )
        by_encoder, overlaps, slopes = jax.device_get(outputs)
        for example in range(count):
            by_text = [
                {name: by_node[batch.segments == text] for name, by_node in values.items()}
                for batch, values in zip(packed.batches, by_encoder, strict=True)
                for text in range(example * dataset.width, (example + 1) * dataset.width)
            ]
            yield by_text, float(overlaps[example]), slopes[example]
        first += count


def _without_network(
    task: Task, texts: Texts, linear_words: Logits, linear_bias: Logits
) -> Iterator[_Attribution]:
    for trees, slopes in zip(
        texts.trees, np.asarray(_slopes(task, linear_words, linear_bias)), strict=True
    ):
        yield [{"contributions": np.zeros(len(tree.words))} for tree in trees], 0.0, slopes


@jax.jit(static_argnums=0)
def _slopes(
    task: Task, linear_words: Array, linear_bias: Array
) -> Float[Array, "examples outputs"]:
    slope = jax.grad(lambda logits: task.explained(logits, linear_bias + linear_words).sum())
    return jax.lax.map(lambda scale: slope(linear_bias + scale * linear_words), _SCALES).mean(0)


@jax.jit(static_argnums=(0, 1))
def _attribute(
    task: Task,
    network: Network,
    members: Sequence[Params],
    weight: float,
    vectors: Sequence[Float[Array, "nodes dim"]],
    packed: Packed,
    linear_words: Float[Array, "examples outputs"],
    linear_bias: Float[Array, "examples outputs"],
) -> tuple[list[dict[str, Array]], Float[Array, " examples"], Float[Array, "examples outputs"]]:
    variables = [{"params": params} for params in members]
    passes = [
        network.apply(member, vectors, packed, mutable="intermediates") for member in variables
    ]
    actual, collections = _mean(passes)
    actual = weight * actual + linear_words + linear_bias
    embedded = [network.apply(member, vectors, packed, method="embed") for member in variables]
    inputs = (embedded, packed.features)

    def explained(embedded: Sequence[Sequence[Array]], features: Array, rest: Array) -> Array:
        pairs = zip(variables, embedded, strict=True)
        logits = _mean([network.apply(*pair, packed, features, method="logits") for pair in pairs])
        return task.explained(weight * logits + rest, actual).sum()

    def at_scale(scale: Float[Array, ""]) -> Any:
        words = jax.tree.map(lambda rows: network.faded(rows, packed, scale), embedded)
        scaled = words, scale * packed.features
        *gradients, slopes = jax.grad(explained, (0, 1, 2))(
            *scaled, linear_bias + scale * linear_words
        )
        by_member, overlaps = jax.tree.map(
            lambda gradient, x: (gradient * x).sum(1), tuple(gradients), inputs
        )
        return by_member, overlaps, slopes

    # Side by side, the scales share each step of a walk over a deep tree.
    is_side_by_side = predicts_in_bulk(network) and not network.is_large
    path = jax.lax.map(at_scale, _SCALES, batch_size=8 if is_side_by_side else None)
    by_member, overlaps, slopes = jax.tree.map(lambda steps: steps.mean(0), path)
    by_row: list[Any] = list(map(sum, zip(*by_member, strict=True)))
    contributions = network.by_node(by_row, packed)
    encoders = ("query_encoder", "encoder") if len(contributions) == 2 else ("encoder",)
    by_encoder = []
    for encoder, by_node in zip(encoders, contributions, strict=True):
        sown = collections.get("intermediates", {}).get(encoder, {})
        values = {name: sown[name][0] for name in _SOWN if name in sown}
        by_encoder.append({"contributions": by_node, **values})
    return by_encoder, overlaps, slopes


def _mean(trees: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *arrays: sum(arrays) / len(arrays), *trees)
