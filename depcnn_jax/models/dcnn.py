"""The dynamic convolutional net (Kalchbrenner, Grefenstette and Blunsom 2014)."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from depcnn_jax.data.batch import Batch
from depcnn_jax.errors import UserError
from depcnn_jax.models.dropout import Dropout
from depcnn_jax.models.encoder import Encoder, register_encoder
from depcnn_jax.ops.k_max import k_max_pool


@register_encoder("dcnn")
class DCNN(Encoder):
    """Layers of wide convolution, folding, dynamic k-max pooling and tanh.

    Each row of the word vectors is convolved alone, and folding adds neighbouring rows. Of a text
    of n words, layer l of L keeps k = max(slots, ceil(n (L - l) / L)) places.

    Attributes:
        windows: The width of each layer's filters.
        filters: The rows that word vectors are projected to. Each layer halves them.
        maps: The first layer's number of feature maps. Layer l has l times as many.
        slots: The k of the last layer.
        embedding_dropout: The dropout rate on the vectors of the batch's distinct words.
    """

    windows: tuple[int, ...] = (10, 7)
    filters: int = 48
    maps: int = 6
    slots: int = 5
    embedding_dropout: float = 0.0

    @nn.compact
    def __call__(
        self, rows: Float[Array, "distinct dim"], batch: Batch, train: bool = False
    ) -> Float[Array, "texts features"]:
        layers, nodes, texts = len(self.windows), len(batch.index), batch.texts
        if self.filters % 2**layers:
            raise UserError(f"each layer folds model.filters; make it a multiple of {2**layers}")
        words = nn.Dense(self.filters, name="words")(Dropout(self.embedding_dropout)(rows, train))

        # Each text is followed by zeros, into which its wide convolution runs on.
        lengths, gap = batch.lengths, self.windows[0] - 1
        room = nodes + texts * gap
        places = jnp.where(batch.segments >= 0, jnp.arange(nodes) + batch.segments * gap, room)
        row = jnp.zeros((room, self.filters), words.dtype)
        row = row.at[places].set(words[batch.index], mode="drop")
        longest = (batch.longest or batch.lengths.max()) + self.slots

        for layer, (width, after) in enumerate(
            zip(self.windows, [*self.windows[1:], 1], strict=True), 1
        ):
            features = self._folded_convolution(row, layer, width)
            segments = _segments(lengths + width - 1, len(row))
            k = jnp.maximum(-(-batch.lengths * (layers - layer) // layers), self.slots)
            spans = k + after - 1
            room = nodes * (layers - layer) // layers + texts * (self.slots + after - 1)
            room += texts * (layer < layers)  # For the rounding up.
            starts = jnp.cumsum(spans) - spans
            row = k_max_pool(features, segments, k, starts, room, longest + width - 1)

            bias = self.param(f"conv{layer}_bias", nn.initializers.zeros, (row.shape[1],))
            owners = _segments(spans, room)
            is_kept = (owners >= 0) & (jnp.arange(room) < (starts + k)[owners])
            row, lengths = jnp.where(is_kept[:, None], jnp.tanh(row + bias[None]), 0), k
        return row.reshape(texts, -1)

    def _folded_convolution(
        self, row: Float[Array, "places inputs"], layer: int, width: int
    ) -> Float[Array, "places outputs"]:
        """Two rows that are convolved and then added are one group of a grouped convolution."""
        groups = self.filters // 2**layer
        inputs = row.shape[1] // groups
        shape = (groups, width * inputs, layer * self.maps)
        kernel = self.param(f"conv{layer}_kernel", nn.initializers.normal(shape[1] ** -0.5), shape)
        padded = jnp.pad(row.T, ((0, 0), (width - 1, 0))).reshape(groups, inputs, -1)
        windows = jnp.hstack([padded[..., tap : tap + len(row)] for tap in range(width)])
        return (kernel.mT @ windows).reshape(-1, len(row)).T


def _segments(lengths: Int[Array, " texts"], room: int) -> Int[Array, " room"]:
    """Returns each place's text, where texts of these lengths lie end to end, or -1 after them."""
    owners = (jnp.arange(room)[:, None] >= jnp.cumsum(lengths)[None]).sum(1)
    return jnp.where(owners < len(lengths), owners, -1)
