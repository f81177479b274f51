"""What lets any encoder read marked spans: depCNN's weight by depth, measured from the spans."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from depcnn_jax.models.encoder import SPAN_WEIGHT, Encoder, has_node_vectors
from depcnn_jax.trees.batch import Batch, one_row_a_node
from depcnn_jax.trees.distances import DISTANCES, OFFSETS, PATH_DISTANCE
from depcnn_jax.trees.groups import bound_to
from depcnn_jax.trees.tree import SPAN_FEATURES

# Any greater value shares the parameters of these.
_MAX_PATH_DISTANCE, _MAX_DISTANCE, _MAX_OFFSET = 5, 8, 10


class Marks(nn.Module):
    """Tells an encoder where each word lies from the spans, and the head what the spans hold.

        places = a word's distance from the path, and its offset and distance from each span
        weight = sigmoid(sum of a learnt number for each place)
        the encoder reads weight * [word vector, sum of an embedding for each place]
        text = [pool(weight * node vectors), each span's mean node vector and mean word vector]

    An encoder that has no node vectors gives its own vector for the text, in place of those.

    Attributes:
        spans: How many each text marks.
        width: That of the embeddings.
    """

    spans: int
    width: int = 32

    @nn.compact
    def __call__(
        self, rows: Float[Array, "distinct dim"], batch: Batch
    ) -> tuple[Float[Array, "nodes dim+width"], Batch]:
        """Returns what the encoder reads: a row for each node, and a batch with the weights."""
        embeddings, logits = [], []
        for name, (places, count) in self._places(batch).items():
            table = self.param(name, nn.initializers.normal(0.2), (count, self.width))
            start = _falling if name == PATH_DISTANCE else nn.initializers.zeros
            embeddings.append(table[places])
            logits.append(self.param(f"{name}_logits", start, (count,))[places])
        weights = nn.sigmoid(sum(logits))
        self.sow("intermediates", "span_weights", weights)
        rows = weights[:, None] * jnp.hstack([rows[batch.index], sum(embeddings)])
        return rows, one_row_a_node(batch).replace(
            features={**batch.features, SPAN_WEIGHT: weights}
        )

    def encode(
        self, encoder: Encoder, rows: Float[Array, "distinct dim"], batch: Batch, train: bool
    ) -> Float[Array, "texts features"]:
        """Encodes each text with its spans."""
        of_spans = [rows[batch.index]]
        rows, batch = self(rows, batch)
        batch = bound_to(encoder, batch)
        if has_node_vectors(type(encoder)):
            nodes = encoder.node_vectors(rows, batch, train)
            text = encoder.pool(batch.features[SPAN_WEIGHT][:, None] * nodes, batch)
            of_spans.append(nodes)
        else:
            text = encoder(rows, batch, train)
        marks = [batch.features[name] for name in SPAN_FEATURES[: self.spans]]
        return jnp.hstack([text, *(_mean(v, marked, batch) for v in of_spans for marked in marks)])

    @nn.nowrap
    def _places(self, batch: Batch) -> dict[str, tuple[Int[Array, " nodes"], int]]:
        """Returns each node's row in each table, and the table's number of rows."""
        ranges = {PATH_DISTANCE: (0, _MAX_PATH_DISTANCE)}
        ranges |= dict.fromkeys(DISTANCES[: self.spans], (0, _MAX_DISTANCE))
        ranges |= dict.fromkeys(OFFSETS[: self.spans], (-_MAX_OFFSET, _MAX_OFFSET))
        return {
            name: (jnp.clip(batch.features[name], low, high).astype(int) - low, high - low + 1)
            for name, (low, high) in ranges.items()
        }


def _falling(key: Array, shape: tuple[int]) -> Float[Array, " distances"]:
    """Starts the weights at 0.88 on the path, and at a half two edges from it."""
    return 2.0 - jnp.arange(*shape)


def _mean(
    vectors: Float[Array, "nodes width"], marked: Float[Array, " nodes"], batch: Batch
) -> Float[Array, "texts width"]:
    segments = jnp.where(marked != 0, batch.segments, -1)
    counts = jax.ops.segment_sum(jnp.ones_like(segments), segments, batch.texts)
    sums = jax.ops.segment_sum(vectors, segments, batch.texts)
    return sums / jnp.maximum(counts, 1)[:, None].astype(sums.dtype)
