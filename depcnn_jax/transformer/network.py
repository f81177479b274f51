"""The `Network` whose words come from a transformer."""

import math
from collections.abc import Sequence
from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from depcnn_jax.models.network import Network
from depcnn_jax.ops.pooling import maxima
from depcnn_jax.transformer.dataset import PackedPieces, PieceDataset
from depcnn_jax.transformer.modules import States, Transformer, word_states
from depcnn_jax.transformer.pieces import Pieces, Windows
from depcnn_jax.trees.dataset import Dataset, Packed
from depcnn_jax.trees.tree import SPAN_FEATURES

TRANSFORMER = "transformer"  # Its part of the parameters.

_OPERATIONS_PER_CALL = 2.5e11  # About two seconds of two cores.


class TransformerNetwork(Network, kw_only=True):
    """Takes the vectors of pieces, and gives the encoders a state for each use of a word."""

    transformer: Transformer

    is_large: ClassVar[bool] = True

    def embed(
        self, vectors: Sequence[Float[Array, "pieces dim"]], packed: Packed
    ) -> list[Float[Array, "pieces dim"]]:
        return list(vectors)

    def in_context(
        self, embedded: Sequence[Float[Array, "pieces dim"]], packed: Packed, train: bool = False
    ) -> Sequence[Float[Array, "nodes width"]]:
        states = self.transformer(embedded[0], _pieces(packed), train)
        *starts, nodes = np.cumsum([len(batch.index) for batch in packed.batches])
        by_batch = jnp.split(word_states(states, _pieces(packed), nodes), starts)
        return list(map(self.embedding, by_batch, packed.batches))

    @nn.nowrap
    def faded(self, rows: Float[Array, "pieces dim"], packed: Packed, scale: Array) -> Array:
        """Special pieces belong to no word, and do not fade."""
        return jnp.where(_words_of_piece(_pieces(packed)) > 0, scale, 1)[:, None] * rows

    @nn.nowrap
    def by_node(self, values: Sequence[Float[Array, " pieces"]], packed: Packed) -> Sequence[Array]:
        """A piece that overlaps several words is divided among them."""
        pieces = _pieces(packed)
        by_link = (values[0] / jnp.maximum(_words_of_piece(pieces), 1))[pieces.links.pieces]
        *starts, nodes = np.cumsum([len(batch.index) for batch in packed.batches])
        return jnp.split(jax.ops.segment_sum(by_link, pieces.links.words, nodes), starts)

    @nn.nowrap
    def in_precision(self, dtype: str, arrays: PyTree) -> tuple[Network, PyTree]:
        """Only the transformer's products are rounded, since nothing else gains by it."""
        return self.clone(transformer=self.transformer.clone(dtype=dtype)), arrays

    @nn.nowrap
    def activation_bytes(self, dataset: Dataset, batch_size: int, devices: int) -> int:
        assert isinstance(dataset, PieceDataset)
        pieces = math.ceil(dataset.lengths.mean() * batch_size / devices)
        window = int(np.quantile(dataset.sequences.longest, 1 - 1 / (batch_size + 1)))
        return self.transformer.architecture.activation_bytes(pieces, window)

    @nn.nowrap
    def steps_per_call(self, dataset: Dataset, batch_size: int, on_accelerator: bool) -> int:
        """Each call has a cost of its own: on a CPU, it must map its memory anew."""
        weights = self.transformer.architecture.layer_weights
        operations = 6 * weights * dataset.lengths.mean() * batch_size
        return int(
            np.clip(_OPERATIONS_PER_CALL * (100 if on_accelerator else 1) // operations, 1, 8)
        )


class PooledNetwork(TransformerNetwork, kw_only=True):
    """Has no encoder of its own, and pools the states as in pretraining, special pieces included.

    Attributes:
        windows: How a long example's windows give its logits.
        marked_spans: How many a text has. Each one's mean state follows the text's vector, as in
            R-BERT (Wu and He 2019).
    """

    windows: Windows = "mean"
    marked_spans: int = 0

    def logits(
        self,
        embedded: Sequence[Float[Array, "pieces dim"]],
        packed: Packed,
        features: Float[Array, "examples features"],
        train: bool = False,
    ) -> Float[Array, "examples outputs"]:
        if not (pieces := _pieces(packed)).least_window:
            return self.head(self.encode(embedded, packed, train), features, train)
        windows = features.shape[0] + pieces.segments.size // pieces.least_window  # At most.
        owners = jax.ops.segment_max(pieces.texts.ravel(), pieces.segments.ravel(), windows)
        owners = jnp.maximum(owners, -1)
        by_window = packed.replace(pieces=pieces.replace(texts=pieces.segments))
        texts = self._pooled(embedded[0], by_window, windows, train)
        logits = self.head(texts, features[owners], train)
        return of_windows(logits, owners, features.shape[0], self.windows)

    def encode(
        self, embedded: Sequence[Float[Array, "pieces dim"]], packed: Packed, train: bool = False
    ) -> list[Float[Array, "examples pooled"]]:
        return self._pooled(embedded[0], packed, packed.features.shape[0], train)

    def _pooled(
        self, vectors: Float[Array, "pieces dim"], packed: Packed, rows: int, train: bool
    ) -> list[Float[Array, "rows pooled"]]:
        """The texts of a joint pair both get the vector of the whole."""
        pieces = _pieces(packed)
        examples, width = packed.features.shape[0], pieces.width
        states = self.transformer(vectors, pieces, train)
        pooled = self.transformer.pool(states, pieces, rows * width)
        if not self.transformer.architecture.labels:  # So the head compares by cosine.
            pooled = _rms_normalized(pooled)
        if self.marked_spans:
            pooled = jnp.hstack([pooled, *self._span_vectors(states, packed)])
        texts = sum(batch.texts for batch in packed.batches) // examples
        return [pooled[side % width :: width] for side in range(texts)]

    def _span_vectors(self, states: States, packed: Packed) -> list[Float[Array, "examples dim"]]:
        [batch] = packed.batches
        words = word_states(states, _pieces(packed), len(batch.index)).astype(jnp.float32)
        marks = (batch.features[name][:, None] for name in SPAN_FEATURES[: self.marked_spans])
        sums = (jax.ops.segment_sum(words * mark, batch.segments, batch.texts) for mark in marks)
        return [_rms_normalized(total).astype(states.dtype) for total in sums]


def of_windows(
    logits: Float[Array, "windows outputs"],
    owners: Int[Array, " windows"],
    examples: int,
    rule: Windows,
) -> Float[Array, "examples outputs"]:
    """Gives each example its logits from those of its windows. A spare window's owner is -1.

    A match has the odds of its best window, and a label its largest logit. A class may rest on one
    sentence or on the whole text, so its logit is halfway between the largest and the mean.
    """
    counts = jax.ops.segment_sum(jnp.ones_like(owners), owners, examples)[:, None]
    best = maxima(logits, owners, examples)
    if rule == "match":
        best = jnp.where(counts > 1, maxima(logits - logits[:, :1], owners, examples), best)
    elif rule == "classes":
        best = (best + jax.ops.segment_sum(logits, owners, examples) / jnp.maximum(counts, 1)) / 2
    return jnp.where(counts > 0, best, 0)


def _rms_normalized(vectors: Float[Array, "rows dim"]) -> Float[Array, "rows dim"]:
    return vectors * jax.lax.rsqrt(jnp.mean(vectors**2, 1, keepdims=True) + 1e-12)


def _pieces(packed: Packed) -> Pieces:
    assert isinstance(packed, PackedPieces)
    return packed.pieces


def _words_of_piece(pieces: Pieces) -> Float[Array, " pieces"]:
    is_link = (pieces.links.words >= 0).astype(float)
    return jax.ops.segment_sum(is_link, pieces.links.pieces, pieces.vector_rows.size)
