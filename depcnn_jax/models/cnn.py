"""depCNN, and the plain CNN that it extends."""

from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from depcnn_jax.data.batch import Batch
from depcnn_jax.models.encoder import Encoder, register_encoder
from depcnn_jax.ops.depth import depth_weights
from depcnn_jax.ops.window_conv import pooled_dependency_conv

_SMALL = nn.initializers.normal(0.005)  # Better on dev than a start scaled by fan-in.


@register_encoder("cnn")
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

    @nn.compact
    def __call__(
        self, rows: Float[Array, "distinct dim"], batch: Batch, train: bool = False
    ) -> Float[Array, "texts features"]:
        index = batch.index
        if train and self.embedding_dropout:  # Each use of a word then has a vector of its own.
            rows = nn.Dropout(self.embedding_dropout, deterministic=False)(rows[index])
            index = jnp.arange(len(index))
        weights = self.word_weights(batch)

        pooled = []
        for width in self.windows:
            shape = (width, rows.shape[1], self.filters)
            kernel = self.param(f"conv{width}_kernel", _SMALL, shape)
            bias = self.param(f"conv{width}_bias", nn.initializers.zeros, (self.filters,))
            pooled.append(
                pooled_dependency_conv(
                    rows, index, weights, batch.segments, kernel, bias, batch.texts
                )
            )
        # ReLU and the maximum commute, and there are fewer texts than windows.
        return nn.relu(jnp.concatenate(pooled, axis=1))

    def word_weights(self, batch: Batch) -> Float[Array, " nodes"]:
        return jnp.ones(batch.index.shape)


@register_encoder("depcnn")
class DepCNN(CNN):
    """The CNN with each word weighted by a learned function of its text's dependency depths.

    Attributes:
        max_length: The paper's `l`. Texts must be cut to it, as `Corpus.encode` does; a longer
            one gives NaN.
    """

    max_length: int = 50

    def word_weights(self, batch: Batch) -> Float[Array, " nodes"]:
        length = self.max_length
        kernel = self.param("depth_kernel", nn.initializers.normal(0.01), (length, length))
        bias = self.param("depth_bias", nn.initializers.zeros, (length,))

        lengths, places = jnp.asarray(batch.lengths)[:, None], jnp.arange(length)[None]
        starts = jnp.cumsum(lengths, axis=0) - lengths
        profiles = jnp.where(places < lengths, jnp.asarray(batch.depths)[starts + places], -1)
        weights = jax.vmap(depth_weights, (0, None, None))(profiles, kernel, bias)
        return weights.at[batch.segments, batch.positions].get(mode="fill", fill_value=jnp.nan)
