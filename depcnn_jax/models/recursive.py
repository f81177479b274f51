"""The recursive net over binary constituency trees."""

from typing import ClassVar

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from depcnn_jax.models.encoder import Encoder
from depcnn_jax.ops.pooling import max_pool
from depcnn_jax.ops.recursive import recursive_vectors
from depcnn_jax.trees.batch import Batch
from depcnn_jax.trees.tree import TreeKind


def sides(batch: Batch) -> Int[Array, " nodes"]:
    """Returns 0 for a left child and 1 for a right one: trees lie in reading order."""
    return (jnp.arange(len(batch.parents)) > batch.parents).astype(jnp.int32)


def at_roots(
    vectors: Float[Array, "nodes dim"], parents: Int[Array, " nodes"], batch: Batch
) -> Float[Array, "texts dim"]:
    """Returns the vector of each text's root, or the maximum over the roots of its sentences."""
    return max_pool.unchecked(vectors, jnp.where(parents < 0, batch.segments, -1), batch.texts)


class Composition(nn.Module):
    """Gives every node a vector: its word's, or one composed from its children's."""

    @nn.compact
    def __call__(
        self, rows: Float[Array, "distinct dim"], batch: Batch
    ) -> Float[Array, "nodes dim"]:
        dim = rows.shape[1]
        kernel = self.param("kernel", nn.initializers.lecun_normal(), (2, dim, dim))
        bias = self.param("bias", nn.initializers.zeros, (dim,))
        words = rows[batch.index]
        return recursive_vectors.unchecked(
            words, batch.parents, sides(batch), kernel, bias, batch.height
        )


class RecursiveNet(Encoder):
    """Encodes a text as its root's vector."""

    trees: ClassVar[TreeKind] = "constituency"
    is_recursive: ClassVar[bool] = True

    @nn.compact
    def node_vectors(
        self, rows: Float[Array, "distinct dim"], batch: Batch, train: bool = False
    ) -> Float[Array, "nodes dim"]:
        return Composition(name="composition")(rows, batch)

    def pool(self, vectors: Float[Array, "nodes dim"], batch: Batch) -> Float[Array, "texts dim"]:
        return at_roots(vectors, batch.parents, batch)
