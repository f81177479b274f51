"""depCNN, and the plain CNN that it extends."""

from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from depcnn_jax.models.encoder import Encoder, inherits
from depcnn_jax.models.layers import Dropout, drops
from depcnn_jax.ops.depth import depth_weights
from depcnn_jax.ops.window_conv import dependency_conv, pooled_dependency_conv
from depcnn_jax.trees.batch import Batch

_SMALL = nn.initializers.normal(0.005)  # Better on dev than a start scaled by fan-in.


class CNN(Encoder):
    """Kim's CNN: windows of several widths, ReLU, and the maximum over each text.

    Attributes:
        windows: The widths of the windows.
        filters: The number of filters of each width.
        embedding_dropout: The dropout rate on the word vectors.
    """

    windows: tuple[int, ...] = (3, 4, 5)
    filters: int = 100
    embedding_dropout: float = 0.0

    unpenalized: ClassVar[tuple[str, ...]] = ("conv",)

    def __call__(
        self, rows: Float[Array, "distinct dim"], batch: Batch, train: bool = False
    ) -> Float[Array, "texts features"]:
        """Takes the maximum of `node_vectors`, in one product and with a cheaper gradient."""
        if not inherits(self, CNN, "node_vectors", "pool"):
            return super().__call__(rows, batch, train)
        words, kernel, bias = self._operands(rows, batch, train)
        pooled = pooled_dependency_conv.unchecked(*words, kernel, bias, batch.texts, self.windows)
        # ReLU and the maximum commute, and there are fewer texts than windows.
        return nn.relu(pooled)

    def node_vectors(
        self, rows: Float[Array, "distinct dim"], batch: Batch, train: bool = False
    ) -> Float[Array, "nodes features"]:
        """Gives each word the features of the windows that start at it."""
        words, kernel, bias = self._operands(rows, batch, train)
        kernels = jnp.split(kernel, np.cumsum(self.windows)[:-1])
        widths = zip(kernels, jnp.split(bias, len(kernels)), strict=True)
        return nn.relu(jnp.hstack([dependency_conv.unchecked(*words, *width) for width in widths]))

    @nn.compact
    def _operands(
        self, rows: Float[Array, "distinct dim"], batch: Batch, train: bool
    ) -> tuple[tuple[Array, Array, Array, Array], Array, Array]:
        """Returns the convolution's four arguments that describe the words, its kernel and bias."""
        index = batch.index
        if train and drops(self.embedding_dropout):  # Each use of a word gets its own vector.
            rows = Dropout(self.embedding_dropout)(rows[index], train)
            index = jnp.arange(len(index))
        weights = self.word_weights(batch)

        # Stored with `dim` last, the order in which it is read and its gradient is written.
        kernel = self.param("conv_kernel", _SMALL, (sum(self.windows), self.filters, rows.shape[1]))
        bias = self.param("conv_bias", nn.initializers.zeros, (len(self.windows) * self.filters,))
        return (rows, index, weights, batch.segments), kernel.mT, bias

    def word_weights(self, batch: Batch) -> Float[Array, " nodes"]:
        return jnp.ones(batch.index.shape)


class DepCNN(CNN):
    """The CNN with each word weighted by a learned function of its text's dependency depths.

    Attributes:
        max_length: The most words that a text can have, as `Corpus.encode` cuts it.
        depth_span: The paper's `l`, unless `max_length` is less. A longer text is weighted in
            stretches of this many words, each as if it were a text.
    """

    max_length: int = 50
    depth_span: int = 50

    def word_weights(self, batch: Batch) -> Float[Array, " nodes"]:
        span = min(self.max_length, self.depth_span)
        kernel = self.param("depth_kernel", nn.initializers.normal(0.01), (span, span))
        bias = self.param("depth_bias", nn.initializers.zeros, (span,))

        # A text's first stretch has the text's number, and the later ones follow all of those.
        real = batch.segments >= 0
        places = batch.positions % span
        later = batch.positions >= span
        numbers = batch.texts - 1 + jnp.cumsum(later & (places == 0))
        count = batch.texts + (len(places) // span if self.max_length > span else 0)
        stretches = jnp.where(real, jnp.where(later, numbers, batch.segments), count)
        profiles = jnp.full((count, span), -1).at[stretches, places].set(batch.depths, mode="drop")

        table = jax.vmap(depth_weights.unchecked, (0, None, None))(profiles, kernel, bias)
        # A text past `max_length` may have no stretch left, and must then show as NaN.
        weights = jnp.where(real, table.at[stretches, places].get(mode="fill"), 0)
        self.sow("intermediates", "depth_weights", weights)
        return weights
