"""Window and tree convolution in one gated layer: the encoder of the `best` recipe."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from depcnn_jax.models.encoder import SPAN_WEIGHT, Encoder, inherits
from depcnn_jax.models.layers import Dropout
from depcnn_jax.models.tbcnn import commonest_relations
from depcnn_jax.ops.pooling import at_winners, winners
from depcnn_jax.ops.sparse_gradients import kernel_gradient
from depcnn_jax.trees.batch import Batch

Nodes = Float[Array, "nodes filters"]


class HybridCNN(Encoder):
    """Stacked convolutions over each word, the words beside it, its head and its dependents.

        h = the projected word vector
        in each layer, with x = LayerNorm(h):
            h[i] += GLU(W [x[i], x[i - 1], x[i + 1], down[r[i]] * x[head of i],
                           sum(up[r[c]] * x[c] for each dependent c of i) / 2] + b)
        text = the maximum of h

    A relation `r` scales each feature, where d-TBCNN gives it a matrix. So a layer is one product,
    however many relations there are. With marked spans, `x` is scaled by its weight from `Marks`.

    Attributes:
        filters: The width of `h`.
        layers: The number of layers. Each lets a word see one step further.
        relations: How many of the commonest relations have weights of their own.
        embedding_dropout: The dropout rate on the vectors of the batch's distinct words.
        word_dropout: The proportion of words whose whole vector is dropped.
    """

    filters: int = 96
    layers: int = 2
    relations: int = 40
    embedding_dropout: float = 0.0
    word_dropout: float = 0.0

    def __call__(
        self, rows: Float[Array, "distinct dim"], batch: Batch, train: bool = False
    ) -> Float[Array, "texts filters"]:
        """Takes the maximum of `node_vectors`, with a cheaper gradient for the last kernel."""
        if not (train and inherits(self, HybridCNN, "node_vectors", "pool")):
            return super().__call__(rows, batch, train)
        features, neighbourhood, kernel, bias = self._up_to_last_product(rows, batch, train)
        sums = neighbourhood @ jax.lax.stop_gradient(kernel) + bias[None]
        best = winners(features + nn.glu(sums), batch.segments, batch.texts)
        both_halves = jnp.tile(best, 2)
        sums = at_winners(sums, both_halves) + kernel_gradient(neighbourhood, kernel, both_halves)
        return at_winners(features, best) + nn.glu(sums)

    def node_vectors(
        self, rows: Float[Array, "distinct dim"], batch: Batch, train: bool = False
    ) -> Nodes:
        return _gated(*self._up_to_last_product(rows, batch, train))

    @nn.compact
    def _up_to_last_product(
        self, rows: Float[Array, "distinct dim"], batch: Batch, train: bool
    ) -> tuple[Array, Array, Array, Array]:
        """Returns the arguments of `_gated` for the last layer."""
        batch = batch.replace(relations=commonest_relations(batch, self.relations))
        rows = Dropout(self.embedding_dropout)(rows, train)
        words = nn.Dense(self.filters, name="words")(rows)[batch.index]
        features = Dropout(self.word_dropout, whole_rows=True)(words, train)
        for layer in range(self.layers):
            normed = nn.LayerNorm(name=f"norm{layer}")(features)
            if SPAN_WEIGHT in batch.features:  # The norm has undone the weight of the input.
                normed *= batch.features[SPAN_WEIGHT][:, None]
            neighbourhood = jnp.hstack(
                [normed, *self.window(normed, batch), *self.tree(normed, batch, layer)]
            )
            weights = _Weights(name=f"conv{layer}")(neighbourhood.shape[1], 2 * self.filters)
            operands = features, neighbourhood, *weights
            features = _gated(*operands)
        return operands

    def window(self, features: Nodes, batch: Batch) -> list[Nodes]:
        joined = (batch.segments[1:] == batch.segments[:-1])[:, None]
        return [
            jnp.pad(jnp.where(joined, features[:-1], 0), ((1, 0), (0, 0))),
            jnp.pad(jnp.where(joined, features[1:], 0), ((0, 1), (0, 0))),
        ]

    def tree(self, features: Nodes, batch: Batch, layer: int) -> list[Nodes]:
        shape = (2, self.relations + 1, self.filters)
        down, up = self.param(f"scales{layer}", nn.initializers.ones, shape)
        heads = jnp.where(batch.parents[:, None] >= 0, features[batch.parents], 0)
        sent = up[batch.relations] * features / 2
        return [down[batch.relations] * heads, jax.ops.segment_sum(sent, batch.parents, len(sent))]


class _Weights(nn.Module):
    """The kernel and bias of `nn.Dense`, without its product."""

    @nn.compact
    def __call__(self, inputs: int, outputs: int) -> tuple[Array, Array]:
        kernel = self.param("kernel", nn.initializers.lecun_normal(), (inputs, outputs))
        return kernel, self.param("bias", nn.initializers.zeros, (outputs,))


def _gated(features: Nodes, neighbourhood: Array, kernel: Array, bias: Array) -> Nodes:
    return features + nn.glu(neighbourhood @ kernel + bias[None])
