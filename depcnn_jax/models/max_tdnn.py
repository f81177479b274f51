"""The one-layer convolution that Kalchbrenner, Grefenstette and Blunsom (2014) call Max-TDNN."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from depcnn_jax.data.batch import Batch
from depcnn_jax.models.dropout import Dropout
from depcnn_jax.models.encoder import Encoder, register_encoder
from depcnn_jax.ops.pooling import max_pool


@register_encoder("max_tdnn")
class MaxTDNN(Encoder):
    """A narrow convolution of each row of the word vectors alone, tanh, and the maximum.

        y[i] = tanh(sum(kernel[k] * x[i + k] for k < width) + bias)

    Only windows that lie within the text count. A shorter text has one, padded with zeros.

    Attributes:
        width: The width of the window.
        embedding_dropout: The dropout rate on the vectors of the batch's distinct words.
    """

    width: int = 6
    embedding_dropout: float = 0.0

    @nn.compact
    def node_vectors(
        self, rows: Float[Array, "distinct dim"], batch: Batch, train: bool = False
    ) -> Float[Array, "nodes dim"]:
        shape = (self.width, rows.shape[1])
        kernel = self.param("kernel", nn.initializers.normal(self.width**-0.5), shape)
        total = self.param("bias", nn.initializers.zeros, shape[1:])[None]
        words = Dropout(self.embedding_dropout)(rows, train)[batch.index]
        words, left = jnp.pad(words, ((0, self.width - 1), (0, 0))), _words_left(batch)[:, None]
        for tap in range(self.width):
            total += jnp.where(left > tap, words[tap : tap + len(left)], 0) * kernel[tap][None]
        return jnp.tanh(total)

    def pool(self, vectors: Float[Array, "nodes dim"], batch: Batch) -> Float[Array, "texts dim"]:
        counts = (_words_left(batch) >= self.width) | (batch.positions == 0)
        return max_pool(vectors, jnp.where(counts, batch.segments, -1), batch.texts)


def _words_left(batch: Batch) -> Array:
    return jnp.asarray(batch.lengths)[batch.segments] - batch.positions
