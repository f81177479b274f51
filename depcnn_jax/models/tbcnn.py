"""Tree-based convolution over dependency trees and over constituency trees."""

from collections.abc import Sequence
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from depcnn_jax.models.encoder import Encoder
from depcnn_jax.models.layers import Dropout, drops
from depcnn_jax.models.recursive import Composition, RecursiveNet, sides
from depcnn_jax.ops.compose import children_of
from depcnn_jax.ops.levels import take
from depcnn_jax.ops.pooling import at_winners, k_slot_pool, max_pool, three_slot_pool, winners
from depcnn_jax.ops.sparse_gradients import kernel_gradient
from depcnn_jax.ops.tree_conv import tree_conv, tree_conv_in_runs
from depcnn_jax.trees.batch import Batch
from depcnn_jax.trees.errors import check_choice
from depcnn_jax.trees.groups import Products
from depcnn_jax.trees.tree import TreeKind

POOLINGS = ("global", "k_slot", "three_slot")


def commonest_relations(batch: Batch, count: int) -> Int[Array, " nodes"]:
    """Returns the nodes' relations, with 0 for any past `count`: the vocabulary may list more."""
    return batch.relations * (batch.relations <= count)


def _conv_products(
    batch: Batch, rows: Any, relations: Any, matrices: int, table: Any = 0, tables: int = 1
) -> list[Products]:
    """Returns what `tree_conv_in_runs` needs, given each node's row, relation and table."""
    as_parents = np.where(batch.segments < 0, -1, table)
    as_children = np.where(batch.parents < 0, -1, table * matrices + relations)
    return [Products(as_parents, rows, tables), Products(as_children, rows, tables * matrices)]


class _TBCNN(Encoder):
    """Stacked tree convolutions with ReLU, then pooling.

    Attributes:
        filters: The number of filters in each layer.
        layers: The number of layers. Each lets a node see one level further down.
        pooling: `global`, `k_slot` or `three_slot`.
        slots: The k of `k_slot`.
        embedding_dropout: The dropout rate on the nodes' vectors.
    """

    filters: int = 300
    layers: int = 1
    pooling: str = "global"
    slots: int = 2
    embedding_dropout: float = 0.0

    def _weights(self, layer: int, dim: int, matrices: int) -> tuple[Array, Array, Array]:
        """Returns a layer's parent kernel, child kernels and bias."""
        # A node has one child on average, so its input is as wide as two vectors.
        init, shape = nn.initializers.normal((2 * dim) ** -0.5), (dim, self.filters)
        return (
            self.param(f"conv{layer}_parent_kernel", init, shape),
            self.param(f"conv{layer}_child_kernels", init, (matrices, *shape)),
            self.param(f"conv{layer}_bias", nn.initializers.zeros, (self.filters,)),
        )

    def convolve(
        self,
        features: Float[Array, "nodes dim"],
        relations: Int[Array, " nodes"],
        matrices: int,
        batch: Batch,
        tables: Sequence[Float[Array, "_ dim"]],
    ) -> Float[Array, "nodes filters"]:
        """If the batch has runs, the first layer reads the same features from `tables`."""
        for layer in range(self.layers):
            weights = self._weights(layer, features.shape[1], matrices)
            if layer == 0 and batch.runs:
                features = nn.relu(tree_conv_in_runs(tables, batch.parents, batch.runs, *weights))
            else:
                features = nn.relu(
                    tree_conv.unchecked(features, batch.parents, relations, *weights)
                )

        if self.is_mutable_collection("intermediates"):
            # Pooling's gradient is 1 at each winner. A feature that is 0 everywhere has none.
            is_winner = jax.grad(lambda nodes: self.pool(nodes, batch).sum())(features)
            wins = (is_winner * (features > 0)).sum(1)
            totals = jax.ops.segment_sum(wins, batch.segments, batch.texts)[batch.segments]
            self.sow("intermediates", "pooled_shares", wins / jnp.maximum(totals, 1))
        return features

    @nn.nowrap
    def pool(
        self, features: Float[Array, "nodes filters"], batch: Batch
    ) -> Float[Array, "texts features"]:
        check_choice("pooling", self.pooling, POOLINGS)
        if self.pooling == "k_slot":
            pooled = k_slot_pool.unchecked(features, batch.segments, batch.texts, self.slots)
        elif self.pooling == "three_slot":
            pooled = three_slot_pool.unchecked(features, batch.parents, batch.segments, batch.texts)
        else:
            pooled = max_pool.unchecked(features, batch.segments, batch.texts)
        return pooled.reshape(batch.texts, -1)


class DTBCNN(_TBCNN):
    """Convolves each word with its dependents, through a matrix for each relation.

    Attributes:
        relations: How many of the commonest relations have a matrix each. The rest share one.
        dropout_by_word: Whether all uses of a word in a batch share one mask, and so one product.
    """

    pooling: str = "k_slot"
    relations: int = 15
    dropout_by_word: bool = False

    @nn.compact
    def node_vectors(
        self, rows: Float[Array, "distinct dim"], batch: Batch, train: bool = False
    ) -> Float[Array, "nodes filters"]:
        index: Array | slice = batch.index
        if self._masks_each_use:
            rows, index = rows[index], slice(None)
        rows = Dropout(self.embedding_dropout)(rows, train)
        relations = commonest_relations(batch, self.relations)
        return self.convolve(rows[index], relations, self.relations + 1, batch, [rows])

    @nn.nowrap
    def products_in_runs(self, batch: Batch) -> list[Products]:
        rows = np.arange(batch.index.shape[-1]) if self._masks_each_use else batch.index
        relations = commonest_relations(batch, self.relations)
        return _conv_products(batch, rows, relations, self.relations + 1)

    @property
    def _masks_each_use(self) -> bool:
        return drops(self.embedding_dropout) and not self.dropout_by_word


class CTBCNN(_TBCNN):
    """Convolves each constituent with its two children, on a pretrained recursive net's vectors."""

    pooling: str = "three_slot"

    trees: ClassVar[TreeKind] = "constituency"

    def __call__(
        self, rows: Float[Array, "distinct dim"], batch: Batch, train: bool = False
    ) -> Float[Array, "texts features"]:
        """Equals the pooled `node_vectors`. Over one slot, the kernels' gradient is cheaper."""
        if batch.runs and self.layers == 1 and self.pooling == "global":
            return self._convolved(rows, batch, train, pooled=True)
        return super().__call__(rows, batch, train)

    def node_vectors(
        self, rows: Float[Array, "distinct dim"], batch: Batch, train: bool = False
    ) -> Float[Array, "nodes filters"]:
        return self._convolved(rows, batch, train, pooled=False)

    @nn.compact
    def _convolved(
        self, rows: Float[Array, "distinct dim"], batch: Batch, train: bool, pooled: bool
    ) -> Float[Array, "_ filters"]:
        vectors = Composition(name="composition")(rows, batch)
        vectors = Dropout(self.embedding_dropout)(vectors, train)
        tables = [vectors] if drops(self.embedding_dropout) else [rows, vectors]
        if not pooled:
            return self.convolve(vectors, sides(batch), 2, batch, tables)

        parent_kernel, child_kernels, bias = self._weights(0, vectors.shape[1], 2)
        kernels = jax.lax.stop_gradient((parent_kernel, child_kernels))
        sums = tree_conv_in_runs(tables, batch.parents, batch.runs, *kernels, bias)
        best = winners(sums, batch.segments, batch.texts)
        sums = at_winners(sums, best) + kernel_gradient(vectors, parent_kernel, best)
        children = children_of(batch.parents, sides(batch))
        for side, kernel in enumerate(jnp.unstack(child_kernels)):
            sums += kernel_gradient(vectors, kernel, take(children[:, side], best, len(vectors)))
        return nn.relu(sums)

    @nn.nowrap
    def products_in_runs(self, batch: Batch) -> list[Products]:
        nodes = np.arange(batch.parents.shape[-1])
        right = nodes > batch.parents
        if drops(self.embedding_dropout):
            return _conv_products(batch, nodes, right, 2)
        # Without masks, all leaves with one word have one vector.
        inner = np.zeros((*right.shape[:-1], len(nodes) + 1), bool)
        np.put_along_axis(inner, np.asarray(batch.parents), True, -1)
        inner = inner[..., :-1]
        return _conv_products(batch, np.where(inner, nodes, batch.index), right, 2, inner, 2)

    @nn.nowrap
    def pretrainer(self) -> Encoder:
        return RecursiveNet()
