"""The encoder contract."""

from typing import ClassVar

import flax.linen as nn
from jaxtyping import Array, Float

from depcnn_jax.ops.pooling import max_pool
from depcnn_jax.trees.batch import Batch
from depcnn_jax.trees.groups import Products
from depcnn_jax.trees.tree import TreeKind

# The feature in which `Marks` gives each node's learnt weight. The space keeps it from any user's.
SPAN_WEIGHT = "span weight"


class Encoder(nn.Module):
    """Turns each text of a batch into one vector, which must not depend on the other texts.

    A subclass defines `node_vectors`, and perhaps `pool`, or else just `__call__`. Its fields are
    filled from the `model.*` config keys of the same names.

    Attributes:
        trees: The kind of tree that the encoder reads.
        unpenalized: The top-level parameters that the L2 term leaves out, by how their names start.
        is_recursive: Whether each node's vector is that of its whole subtree.
        node_features: The names of the `Tree.features` that it reads from `Batch.features`.
    """

    trees: ClassVar[TreeKind] = "dependency"
    unpenalized: ClassVar[tuple[str, ...]] = ()
    is_recursive: ClassVar[bool] = False
    node_features: ClassVar[tuple[str, ...]] = ()

    def __call__(
        self, rows: Float[Array, "distinct dim"], batch: Batch, train: bool = False
    ) -> Float[Array, "texts features"]:
        """Encodes a batch, given the vectors of its distinct words.

        Node `i` has the vector `rows[batch.index[i]]`. `train` switches dropout on.
        """
        return self.pool(self.node_vectors(rows, batch, train), batch)

    def node_vectors(
        self, rows: Float[Array, "distinct dim"], batch: Batch, train: bool = False
    ) -> Float[Array, "nodes width"]:
        """Returns a vector for each node, before pooling. Those of padding mean nothing."""
        raise NotImplementedError(f"{type(self).__name__} defines no node_vectors")

    def pool(
        self, vectors: Float[Array, "nodes width"], batch: Batch
    ) -> Float[Array, "texts features"]:
        """Makes one vector of each text's node vectors: by default their maximum."""
        return max_pool.unchecked(vectors, batch.segments, batch.texts)

    @nn.nowrap
    def pretrainer(self) -> "Encoder | None":
        """Returns an encoder to train first. Its parameters and the word vectors are then frozen.

        This encoder must hold those parameters under the same names.
        """
        return None

    @nn.nowrap
    def products_to_group(self, batch: Batch) -> list[Products]:
        """Lists the products that `Batch.groups` should hold, for a batch of NumPy arrays."""
        return []


def inherits(encoder: Encoder, base: type[Encoder], *methods: str) -> bool:
    """Tells whether a subclass has left these methods alone, so that a fused op may skip them."""
    return all(getattr(type(encoder), name) is getattr(base, name) for name in methods)


def has_node_vectors(encoder: type[Encoder]) -> bool:
    return encoder.node_vectors is not Encoder.node_vectors
