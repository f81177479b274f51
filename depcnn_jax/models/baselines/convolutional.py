"""Convolutional sentence models that read no tree: Max-TDNN, DCNN and AdaSent."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from depcnn_jax.models.encoder import Encoder
from depcnn_jax.models.layers import Dropout
from depcnn_jax.ops.k_max import k_max_pool
from depcnn_jax.ops.levels import put
from depcnn_jax.ops.pooling import max_pool
from depcnn_jax.trees.batch import Batch
from depcnn_jax.trees.errors import UserError

Level = Float[Array, "nodes filters"]


class MaxTDNN(Encoder):
    """The one-layer convolution that Kalchbrenner, Grefenstette and Blunsom (2014) call Max-TDNN.

    A narrow convolution of each row of the word vectors alone, tanh, and the maximum.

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
        words = jnp.pad(words, ((0, self.width - 1), (0, 0)))
        left = _words_left(batch)[:, None]
        for tap in range(self.width):
            total += jnp.where(left > tap, words[tap : tap + len(left)], 0) * kernel[tap][None]
        return jnp.tanh(total)

    def pool(self, vectors: Float[Array, "nodes dim"], batch: Batch) -> Float[Array, "texts dim"]:
        is_pooled = (_words_left(batch) >= self.width) | (batch.positions == 0)
        return max_pool.unchecked(vectors, jnp.where(is_pooled, batch.segments, -1), batch.texts)


class DCNN(Encoder):
    """The dynamic convolutional net (Kalchbrenner, Grefenstette and Blunsom 2014).

    Layers of wide convolution, folding, dynamic k-max pooling and tanh.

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
        layers = len(self.windows)
        nodes = len(batch.index)
        texts = batch.texts
        if self.filters % 2**layers:
            raise UserError(f"each layer folds model.filters; make it a multiple of {2**layers}")
        words = nn.Dense(self.filters, name="words")(Dropout(self.embedding_dropout)(rows, train))

        # Each text is followed by zeros, into which its wide convolution runs on.
        lengths = batch.lengths
        gap = self.windows[0] - 1
        capacity = nodes + texts * gap
        places = jnp.where(batch.segments >= 0, jnp.arange(nodes) + batch.segments * gap, capacity)
        row = jnp.zeros((capacity, self.filters), words.dtype)
        row = put(row, places, words[batch.index])
        longest = (batch.longest or batch.lengths.max()) + self.slots

        next_widths = [*self.windows[1:], 1]
        for layer, (width, after) in enumerate(zip(self.windows, next_widths, strict=True), 1):
            features = self._folded_convolution(row, layer, width)
            segments = _segments(lengths + width - 1, len(row))
            k = jnp.maximum(-(-batch.lengths * (layers - layer) // layers), self.slots)
            spans = k + after - 1
            capacity = nodes * (layers - layer) // layers + texts * (self.slots + after - 1)
            if layer < layers:
                capacity += texts  # For the rounding up of k.
            starts = jnp.cumsum(spans) - spans
            row = k_max_pool(features, segments, k, starts, capacity, longest + width - 1)

            bias = self.param(f"conv{layer}_bias", nn.initializers.zeros, (row.shape[1],))
            owners = _segments(spans, capacity)
            is_kept = (owners >= 0) & (jnp.arange(capacity) < (starts + k)[owners])
            row = jnp.where(is_kept[:, None], jnp.tanh(row + bias[None]), 0)
            lengths = k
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


class AdaSent(Encoder):
    """AdaSent, the self-adaptive hierarchical sentence model (Zhao, Lu and Poupart 2015).

    Builds a pyramid of ever longer phrases, and weighs its levels by a gating network.

        l, r = h_t[i], h_t[i + 1],  starting from the projected word vectors
        h_{t+1}[i] = g . [l, r, tanh(W [l, r] + b)],  with g = softmax(G [l, r] + c)
        text = sum(softmax(w . z_t) z_t),  with z_t = tanh(D mean(h_t) + d)

    So a linear head mixes the levels' logits, where the paper mixes their probabilities.

    Attributes:
        filters: The width of `h` and `z`.
        levels: The most levels. A longer text lacks the top of its pyramid.
        embedding_dropout: The dropout rate on the vectors of the batch's distinct words.
    """

    filters: int = 64
    levels: int = 40
    embedding_dropout: float = 0.0

    @nn.compact
    def __call__(
        self, rows: Float[Array, "distinct dim"], batch: Batch, train: bool = False
    ) -> Float[Array, "texts filters"]:
        width = self.filters
        lengths = jnp.asarray(batch.lengths)
        words = nn.Dense(width, name="words")(Dropout(self.embedding_dropout)(rows, train))
        # The last three columns are those of G.
        kernel = self.param("kernel", nn.initializers.lecun_normal(), (2 * width, width + 3))
        bias = self.param("bias", nn.initializers.zeros, (width + 3,))
        left = lengths[batch.segments] - batch.positions

        def rise(level: Level, height: Array) -> tuple[Level, Float[Array, "texts filters"]]:
            inside = jnp.where(left > height, batch.segments, -1)
            total = jax.ops.segment_sum(level, inside, batch.texts)
            right = jnp.roll(level, -1, 0)  # What crosses the end of a text is never inside.
            new, gates = jnp.split(jnp.hstack([level, right]) @ kernel + bias[None], [width], 1)
            g_left, g_right, g_new = jnp.hsplit(nn.softmax(gates), 3)
            return g_left * level + g_right * right + g_new * jnp.tanh(new), total

        @jax.checkpoint  # Or each level that is skipped would still store its intermediates.
        def step(level: Level, height: Array) -> tuple[Level, Array]:
            nothing = jnp.zeros((batch.texts, width), level.dtype)
            return jax.lax.cond(
                height < lengths.max(), rise, lambda *_: (level, nothing), level, height
            )

        heights = jnp.arange(min(self.levels, batch.longest or self.levels))
        # With a bound, few levels are empty, and a GPU would ask the host at each condition.
        _, totals = jax.lax.scan(rise if batch.longest else step, words[batch.index], heights)
        counts = (lengths[None] - heights[:, None])[..., None]
        levels = jnp.tanh(nn.Dense(width, name="levels")(totals / jnp.maximum(counts, 1)))
        scores = nn.Dense(1, use_bias=False, name="belief")(levels)
        return (nn.softmax(scores, 0, where=counts > 0) * levels).sum(0)


def _words_left(batch: Batch) -> Int[Array, " nodes"]:
    """Counts the words from each one to the end of its text, itself included."""
    return jnp.asarray(batch.lengths)[batch.segments] - batch.positions


def _segments(lengths: Int[Array, " texts"], capacity: int) -> Int[Array, " capacity"]:
    """Returns each place's text, where texts of these lengths lie end to end, or -1 after them."""
    owners = (jnp.arange(capacity)[:, None] >= jnp.cumsum(lengths)[None]).sum(1)
    return jnp.where(owners < len(lengths), owners, -1)
