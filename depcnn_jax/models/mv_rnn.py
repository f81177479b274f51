"""The matrix-vector recursive net (Socher et al. 2012)."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from depcnn_jax.models.binary import BinaryNet, States
from depcnn_jax.models.encoder import register_encoder


@register_encoder("mv_rnn")
class MVRNN(BinaryNet):
    """Gives each node a vector for its meaning, and a matrix for what it does to its sibling's.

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
        a, b = (side[:, None, :width] for side in (left, right))
        of_a, of_b = (side[:, width:].reshape(-1, width, width) for side in (left, right))
        vector = jnp.tanh(jnp.hstack([(of_b * a).sum(2), (of_a * b).sum(2)]) @ kernel + bias)
        matrix = jnp.einsum("ik,nkj->nij", mixer, jnp.hstack([of_a, of_b]))
        return jnp.hstack([vector, matrix.reshape(len(left), -1)])
