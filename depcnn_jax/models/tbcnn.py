"""Tree-based convolution over dependency trees and over constituency trees."""

from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from depcnn_jax.models.encoder import Encoder, inherits
from depcnn_jax.models.layers import Dropout, drops
from depcnn_jax.models.recursive import Composition, RecursiveNet, sides
from depcnn_jax.ops.grouped_conv import Grouped, grouped_tree_conv, pooled_binary_conv
from depcnn_jax.ops.pooling import k_slot_pool, max_pool, three_slot_pool
from depcnn_jax.trees.batch import Batch
from depcnn_jax.trees.errors import check_choice
from depcnn_jax.trees.groups import Products, binary_products, dependency_products, groups_for
from depcnn_jax.trees.tree import TreeKind

POOLINGS = ("global", "k_slot", "three_slot")


def commonest_relations(batch: Batch, count: int) -> Int[Array, " nodes"]:
    """Returns the nodes' relations, with 0 for any past `count`: the vocabulary may list more."""
    return batch.relations * (batch.relations <= count)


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
        grouped: Grouped | None = None,
    ) -> Float[Array, "nodes filters"]:
        """Applies `y[p] = relu(W_p x[p] + sum(W_r(c) x[c] for each child c) + b)` in each layer.

        `grouped` holds the same `features` in a form that a CPU multiplies faster.
        """
        for layer in range(self.layers):
            weights = self._weights(layer, features.shape[1], matrices)
            sums = grouped_tree_conv(features, batch.parents, relations, weights, grouped)
            features, grouped = nn.relu(sums), None
        if self.is_mutable_collection("intermediates"):
            self.sow("intermediates", "pooled_shares", self._pooled_shares(features, batch))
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

    @nn.nowrap
    def _pooled_shares(
        self, features: Float[Array, "nodes filters"], batch: Batch
    ) -> Float[Array, " nodes"]:
        """Returns the share of its text's pooled features that each node wins."""
        # Pooling's gradient is 1 at each winner. A feature that is 0 everywhere has none.
        is_winner = jax.grad(lambda nodes: self.pool(nodes, batch).sum())(features)
        wins = (is_winner * (features > 0)).sum(1)
        totals = jax.ops.segment_sum(wins, batch.segments, batch.texts)[batch.segments]
        return wins / jnp.maximum(totals, 1)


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
        grouped = [rows], groups_for(self, batch)
        return self.convolve(rows[index], relations, self.relations + 1, batch, grouped)

    @nn.nowrap
    def products_to_group(self, batch: Batch) -> list[Products]:
        relations = commonest_relations(batch, self.relations)
        return dependency_products(batch, relations, self.relations + 1, not self._masks_each_use)

    @property
    def _masks_each_use(self) -> bool:
        return drops(self.embedding_dropout) and not self.dropout_by_word


class CTBCNN(_TBCNN):
    """Convolves each constituent with its two children, on a pretrained recursive net's vectors."""

    pooling: str = "three_slot"

    trees: ClassVar[TreeKind] = "constituency"

    @nn.compact
    def node_vectors(
        self, rows: Float[Array, "distinct dim"], batch: Batch, train: bool = False
    ) -> Float[Array, "nodes filters"]:
        vectors, grouped = self._constituents(rows, batch, train)
        return self.convolve(vectors, sides(batch), 2, batch, grouped)

    def _constituents(
        self, rows: Float[Array, "distinct dim"], batch: Batch, train: bool
    ) -> tuple[Float[Array, "nodes dim"], Grouped]:
        """Returns the recursive net's vectors after dropout, plain and grouped."""
        vectors = Composition(name="composition")(rows, batch)
        vectors = Dropout(self.embedding_dropout)(vectors, train)
        tables = [vectors] if drops(self.embedding_dropout) else [rows, vectors]
        return vectors, (tables, groups_for(self, batch))

    def __call__(
        self, rows: Float[Array, "distinct dim"], batch: Batch, train: bool = False
    ) -> Float[Array, "texts features"]:
        """Pools `node_vectors`. One layer and one slot are fused, for a cheaper gradient."""
        fuses = groups_for(self, batch) and self.layers == 1 and self.pooling == "global"
        if fuses and inherits(self, CTBCNN, "node_vectors", "convolve", "pool"):
            return self._fused(rows, batch, train)
        return super().__call__(rows, batch, train)

    @nn.compact
    def _fused(
        self, rows: Float[Array, "distinct dim"], batch: Batch, train: bool
    ) -> Float[Array, "texts filters"]:
        vectors, grouped = self._constituents(rows, batch, train)
        operands = vectors, batch.parents, sides(batch), self._weights(0, vectors.shape[1], 2)
        return nn.relu(pooled_binary_conv(*operands, grouped, batch.segments, batch.texts))

    @nn.nowrap
    def products_to_group(self, batch: Batch) -> list[Products]:
        return binary_products(batch, by_word=not drops(self.embedding_dropout))

    @nn.nowrap
    def pretrainer(self) -> Encoder:
        return RecursiveNet()
