"""What the recursive nets over binary constituency trees share."""

from typing import Any, ClassVar

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from depcnn_jax.data.batch import Batch
from depcnn_jax.models.dropout import Dropout
from depcnn_jax.models.encoder import Encoder
from depcnn_jax.models.recursive import at_roots, sides
from depcnn_jax.ops.compose import compose_trees
from depcnn_jax.text.tree import TreeKind

States = Float[Array, "some state"]


class BinaryNet(Encoder):
    """Composes each inner node's state from its children's, and encodes a text as its root.

    A subclass defines `leaves`, `weights` and `compose`. A node's vector is the first `filters`
    numbers of its state.

    Attributes:
        filters: The width of a node's vector.
        embedding_dropout: The dropout rate on the vectors of the batch's distinct words.
    """

    filters: int = 150
    embedding_dropout: float = 0.0

    trees: ClassVar[TreeKind] = "constituency"
    is_recursive: ClassVar[bool] = True

    @nn.compact
    def node_vectors(
        self, rows: Float[Array, "distinct dim"], batch: Batch, train: bool = False
    ) -> Float[Array, "nodes filters"]:
        leaves = self.leaves(Dropout(self.embedding_dropout)(rows, train))[batch.index]
        tree = batch.parents, sides(batch), batch.height
        return compose_trees(self.compose, self.weights(), leaves, *tree)[:, : self.filters]

    def pool(
        self, vectors: Float[Array, "nodes filters"], batch: Batch
    ) -> Float[Array, "texts filters"]:
        return at_roots(vectors, batch.parents, batch)

    def leaves(self, words: Float[Array, "some dim"]) -> States:
        raise NotImplementedError

    def weights(self) -> Any:
        """Returns the parameters that `compose` takes."""
        raise NotImplementedError

    @staticmethod
    def compose(weights: Any, left: States, right: States) -> States:
        raise NotImplementedError

    def affine(
        self, name: str, inputs: int, outputs: int, as_mean: bool = False
    ) -> tuple[Array, Array]:
        """Returns a kernel, and a bias as one row. `as_mean` starts near the children's mean."""

        def start(key: Array) -> Array:
            noise = nn.initializers.lecun_normal()(key, (inputs, outputs))
            halves = jnp.eye(inputs, outputs) + jnp.eye(inputs, outputs, -outputs)
            return halves / 2 + noise / 10 if as_mean else noise

        kernel = self.param(f"{name}_kernel", start)
        return kernel, self.param(f"{name}_bias", nn.initializers.zeros, (outputs,))[None]
