"""Recursive nets over binary constituency trees: MV-RNN, RNTN, the deep net and the Tree-LSTM."""

from typing import Any, ClassVar

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from depcnn_jax.models.encoder import Encoder
from depcnn_jax.models.layers import Dropout
from depcnn_jax.models.recursive import at_roots, sides
from depcnn_jax.ops.compose import compose_trees
from depcnn_jax.trees.batch import Batch
from depcnn_jax.trees.tree import TreeKind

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
        states = compose_trees(
            self.compose, self.weights(), leaves, batch.parents, sides(batch), batch.height
        )
        return states[:, : self.filters]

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


class MVRNN(BinaryNet):
    """The matrix-vector recursive net (Socher et al. 2012).

    Gives each node a vector for its meaning, and a matrix for what it does to its sibling's.

        h[p] = tanh(W [M[right] h[left], M[left] h[right]] + b)
        M[p] = W_M [M[left]; M[right]]

    The paper stores a matrix for each word. Here it is the identity plus a linear function of the
    word's vector, so that a word which training never saw has one too.
    """

    filters: int = 25

    def leaves(self, words: Float[Array, "some dim"]) -> States:
        small = nn.initializers.normal(0.001)
        matrices = nn.Dense(self.filters**2, kernel_init=small, name="word_matrices")(words)
        vectors = jnp.tanh(nn.Dense(self.filters, name="words")(words))
        return jnp.hstack(
            [vectors, matrices + jnp.eye(self.filters, dtype=words.dtype).reshape(1, -1)]
        )

    def weights(self) -> Any:
        width = self.filters
        # At the start, a node's matrix is the mean of its children's.
        mixer = self.param("matrix_kernel", lambda _: jnp.tile(jnp.eye(width), 2) / 2)
        return mixer, *self.affine("compose", 2 * width, width)

    @staticmethod
    def compose(weights: Any, left: States, right: States) -> States:
        mixer, kernel, bias = weights
        width = len(mixer)
        h_left, h_right = (side[:, None, :width] for side in (left, right))
        m_left, m_right = (side[:, width:].reshape(-1, width, width) for side in (left, right))
        modified = jnp.hstack([(m_right * h_left).sum(2), (m_left * h_right).sum(2)])
        vector = jnp.tanh(modified @ kernel + bias)
        matrix = jnp.einsum("ik,nkj->nij", mixer, jnp.hstack([m_left, m_right]))
        return jnp.hstack([vector, matrix.reshape(len(left), -1)])


class RNTN(BinaryNet):
    """The recursive neural tensor network (Socher et al. 2013).

    Lets each feature of one child multiply each of the other's.

    h[leaf] = tanh(U x + u)
    h[p][k] = tanh(c V[k] c + W[k] c + b[k]),  with c = [h[left], h[right]]
    """

    filters: int = 30

    def leaves(self, words: Float[Array, "some dim"]) -> States:
        return jnp.tanh(nn.Dense(self.filters, name="words")(words))

    def weights(self) -> Any:
        both = 2 * self.filters
        tensor = self.param("tensor", nn.initializers.normal(0.1), (both, both, self.filters))
        # Adam moves every entry alike, and each output sums very many.
        return tensor / both, *self.affine("compose", both, self.filters, as_mean=True)

    @staticmethod
    def compose(weights: Any, left: States, right: States) -> States:
        tensor, kernel, bias = weights
        both = jnp.hstack([left, right])
        halves = (both @ tensor.reshape(len(tensor), -1)).reshape(*both.shape, -1)
        return jnp.tanh((halves * both[..., None]).sum(1) + both @ kernel + bias)


class DeepRecursiveNet(BinaryNet):
    """The deep recursive net (Irsoy and Cardie 2014).

    Stacks recursive nets, so that each layer also reads the same node in the layer below.

        h_i[p] = relu(W_i [h_i[left], h_i[right], h_{i-1}[p]] + b_i),  with no h_{i-1} in the first
        h_i[leaf] = relu(U_i h_{i-1}[leaf] + u_i),  starting from the word's vector

    Unlike in the paper, one `W_i` composes both leaves and inner nodes. A node's vector is that of
    the last layer.

    Attributes:
        layers: The number of layers, each `filters` wide.
    """

    filters: int = 174
    layers: int = 4

    def leaves(self, words: Float[Array, "some dim"]) -> States:
        states = [words]  # The last layer comes first in a state.
        for layer in range(self.layers):
            states.insert(0, nn.relu(nn.Dense(self.filters, name=f"words{layer}")(states[0])))
        return jnp.hstack(states[:-1])

    def weights(self) -> Any:
        # A layer reads two children, and after the first also the layer below.
        inputs = [(3 if layer else 2) * self.filters for layer in range(self.layers)]
        return [
            self.affine(f"compose{n}", size, self.filters, as_mean=True)
            for n, size in enumerate(inputs)
        ]

    @staticmethod
    def compose(weights: Any, left: States, right: States) -> States:
        states: list[Array] = []
        below = (jnp.hsplit(side, len(weights))[::-1] for side in (left, right))
        for (kernel, bias), *children in zip(weights, *below, strict=True):
            states.insert(0, nn.relu(jnp.hstack([*children, *states[:1]]) @ kernel + bias))
        return jnp.hstack(states)


class BinaryTreeLSTM(BinaryNet):
    """The constituency Tree-LSTM (Tai, Socher and Manning 2015).

    An LSTM with a forget gate for each of two children. Only leaves read a word.

    i, o, u, f_left, f_right = W [h[left], h[right]] + b
    c[p] = sigmoid(i) tanh(u) + sigmoid(f_left) c[left] + sigmoid(f_right) c[right]
    h[p] = sigmoid(o) tanh(c[p])
    """

    def leaves(self, words: Float[Array, "some dim"]) -> States:
        return _state(jnp.hsplit(nn.Dense(3 * self.filters, name="words")(words), 3), kept=0)

    def weights(self) -> Any:
        return self.affine("compose", 2 * self.filters, 5 * self.filters)

    @staticmethod
    def compose(weights: Any, left: States, right: States) -> States:
        kernel, bias = weights
        states = (jnp.hsplit(side, 2) for side in (left, right))
        outputs, memories = zip(*states, strict=True)
        gates = jnp.hsplit(jnp.hstack(outputs) @ kernel + bias, 5)
        kept = nn.sigmoid(gates[3]) * memories[0] + nn.sigmoid(gates[4]) * memories[1]
        return _state(gates[:3], kept)


def _state(gates: list[Array], kept: Array | int) -> States:
    input_gate, output_gate, update = gates
    memory = nn.sigmoid(input_gate) * jnp.tanh(update) + kept
    return jnp.hstack([nn.sigmoid(output_gate) * jnp.tanh(memory), memory])
