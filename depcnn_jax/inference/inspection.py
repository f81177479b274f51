"""What an encoder computes on the way to a text's vector."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import traverse_util
from flax.core import DenyList
from jaxtyping import Array, Float

from depcnn_jax.inputs.preprocessor import Preprocessor
from depcnn_jax.models.encoder import has_node_vectors
from depcnn_jax.models.network import Network, Params
from depcnn_jax.trees.batch import SMALL, Batch, Size, one_row_a_node
from depcnn_jax.trees.dataset import Capacity, Packed
from depcnn_jax.trees.tree import Tree


class Inspection(NamedTuple):
    """One text as the encoder read it. Every axis over nodes is cut to those that it read.

    Attributes:
        tree: The tree that the encoder got.
        vectors: Its node vectors, or None if it has only one vector for a text.
        sown: Each value that it sows, by its path, as in `attention` or `layer0/attention`. A name
            that is sown several times has `/0`, `/1` and so on after it.
    """

    tree: Tree
    vectors: Float[np.ndarray, "nodes width"] | None
    sown: dict[str, np.ndarray]


def inspect_trees(
    network: Network, params: Params, preprocessor: Preprocessor, trees: Sequence[Tree]
) -> list[Inspection]:
    dataset = preprocessor.encode_singly(trees)
    inspections = []

    def inputs(text: int, size: Size = SMALL) -> tuple[list[np.ndarray], Packed]:
        packed = dataset.pack(np.array([text]), Capacity([size]))
        packed = packed.replace(batches=tuple(map(one_row_a_node, packed.batches)))
        return packed.distinct_vectors(dataset.vectors), packed

    for text, (tree, length) in enumerate(zip(trees, dataset.corpora[0].lengths, strict=True)):
        rows, packed = inputs(text)
        nodes = len(packed.batches[0].index)
        # The axes over nodes are those that grow with the row.
        wider = _intermediates.eval_shape(network, params, *inputs(text, Size(nodes + 1, nodes)))

        def cut(array: Array, other: Any, length: int = length) -> np.ndarray:
            sizes = zip(array.shape, other.shape, strict=True)
            return np.array(array)[tuple(slice(None if a == b else length) for a, b in sizes)]

        vectors, sown = jax.tree.map(cut, _intermediates(network, params, rows, packed), wider)
        inspections.append(Inspection(preprocessor.seen(tree), vectors, sown))
    return inspections


@jax.jit(static_argnums=0)
def _intermediates(
    network: Network, params: Params, inputs: Sequence[Array], packed: Packed
) -> tuple[Any, dict]:
    [batch] = packed.batches

    def read(network: Network) -> tuple[Array, Batch]:
        [rows] = network.in_context(network.embed(inputs, packed), packed)
        return network.marks(rows, batch) if network.marks else (rows, batch)

    def encode(network: Network) -> Array:
        return network.encoder(*read(network), False)

    def nodes(network: Network) -> Array:
        return network.encoder.node_vectors(*read(network), False)

    variables = {"params": params}
    sown: dict[str, Array] = {}
    with jax.default_matmul_precision("highest"):
        _, state = network.apply(variables, method=encode, mutable=DenyList("params"))
        vectors = (
            network.apply(variables, method=nodes)
            if has_node_vectors(type(network.encoder))
            else None
        )
    for collection in state.values():
        for name, values in traverse_util.flatten_dict(
            collection.get("encoder", {}), sep="/"
        ).items():
            each = values if isinstance(values, tuple) else (values,)
            for number, value in enumerate(each):
                sown[f"{name}/{number}" if len(each) > 1 else name] = value
    return vectors, sown
