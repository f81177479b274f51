"""The transformer encoder as Linen modules, over packed pieces."""

import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from depcnn_jax.ops.pooling import maxima
from depcnn_jax.transformer import products
from depcnn_jax.transformer.architecture import ACTIVATIONS, Architecture
from depcnn_jax.transformer.pieces import Links, Pieces

_NORMAL = nn.initializers.normal(0.02)
_FARTHEST_BUCKET = 128  # Greater distances share one attention bias.
_MOST_KEPT_BYTES = 2**31  # Past this, activations are computed again, whatever `remat` says.

States = Float[Array, "pieces dim"]  # The rows of `Pieces`, end to end.


class Transformer(nn.Module):
    """BERT and its relatives. A sequence attends only to itself, wherever it lies in a row.

    The table of piece vectors is not among the parameters: as with an `Encoder`, the caller looks
    the vectors up. They are often most of a model, and fine-tuning does not need to change them.

    Attributes:
        dropout: The rate on the embeddings, and on each block's output.
        remat: Whether the backward pass computes each layer again, and so keeps only its input.
        dtype: What the operands of the layers' products are rounded to, in training alone.
    """

    architecture: Architecture
    dropout: float = 0.0
    remat: bool = False
    dtype: str = "float32"

    @nn.compact
    def __call__(self, vectors: States, pieces: Pieces, train: bool = False) -> States:
        """Returns the last layer's state of every piece. Those of padding mean nothing."""
        shape, (_, window) = self.architecture, pieces.segments.shape
        if not shape.rotary_bases:
            table = self.param("positions", _NORMAL, (shape.window, shape.dim))
            vectors += table[pieces.positions.ravel()]
        if shape.token_types:
            table = self.param("token_types", _NORMAL, (shape.token_types, shape.dim))
            vectors += table[jnp.minimum(pieces.token_types.ravel(), shape.token_types - 1)]
        dropout, dtype = (self.dropout, self.dtype) if train else (0.0, None)
        states = Dropout(dropout)(_norm(shape, "embedding_norm")(vectors))

        bias = None
        if shape.relative_buckets:
            table = self.param("relative_bias", _NORMAL, (shape.relative_buckets, shape.heads))
            bias = table.T[:, relative_buckets(window, shape.relative_buckets)][None]
        kept_bytes = shape.activation_bytes(states.shape[0], window)
        is_large = isinstance(kept_bytes, int) and kept_bytes > _MOST_KEPT_BYTES  # Or symbolic.
        layer = nn.remat(Layer) if self.remat or is_large else Layer
        for depth in range(shape.layers):
            block = layer(shape, depth, dropout, dtype, name=f"layer{depth}")
            states = block(states, pieces, bias)
        return _norm(shape, "final_norm")(states) if shape.pre_norm else states

    def pool(self, states: States, pieces: Pieces, texts: int) -> Float[Array, "texts pooled"]:
        """Makes one vector of each text's states, over all its windows, as in pretraining."""
        return self.pooler(states, pieces, texts)

    def setup(self) -> None:
        self.pooler = Pooler(self.architecture)


class Layer(nn.Module):
    """Self-attention and then a feed-forward network, each added to its input."""

    architecture: Architecture
    depth: int
    dropout: float
    dtype: str | None

    @nn.compact
    def __call__(
        self, states: States, pieces: Pieces, bias: Float[Array, "1 heads window window"] | None
    ) -> States:
        shape = self.architecture
        blocks: dict[str, Callable[[States], States]] = {
            "attention": functools.partial(self._attention, pieces=pieces, bias=bias),
            "feed_forward": self._feed_forward,
        }
        dropout = Dropout(self.dropout)
        for name, block in blocks.items():
            norm = _norm(shape, f"{name}_norm")
            if not shape.pre_norm:
                states = norm(states + dropout(block(states)))
            elif self.depth == 0 and name == "attention":  # The embeddings have had their norm.
                states += dropout(block(states))
            else:
                states += dropout(block(norm(states)))
        return states

    def _attention(self, states: States, pieces: Pieces, bias: Array | None) -> States:
        shape, (rows, window) = self.architecture, pieces.segments.shape
        projected = _dense(shape, "attention", 3 * shape.dim, "query_key_value", self.dtype)(states)
        query, key, value = (
            part.reshape(rows, window, shape.heads, -1).swapaxes(1, 2)
            for part in jnp.split(projected, 3, axis=1)
        )
        if shape.rotary_bases:
            base = shape.rotary_bases[self.depth]
            query, key = (rotated(array, pieces.positions, base) for array in (query, key))

        is_visible = visible(pieces, shape.local_reach[self.depth] if shape.local_reach else 0)
        mask = jnp.where(is_visible[:, None], 0, jnp.float32(-1e30))
        query, bias = query * query.shape[-1] ** -0.5, mask if bias is None else mask + bias
        mixed = products.attention(query, key, value, bias, self.dtype)
        mixed = mixed.transpose(0, 2, 1, 3).reshape(states.shape)
        return _dense(shape, "attention", shape.dim, "attention_output", self.dtype)(mixed)

    def _feed_forward(self, states: States) -> States:
        shape, activation = self.architecture, ACTIVATIONS[self.architecture.activation]
        width = shape.feed_forward * (2 if shape.gated else 1)
        hidden = _dense(shape, "feed_forward", width, "feed_forward_input", self.dtype)(states)
        if shape.gated:
            hidden, gate = jnp.split(hidden, 2, axis=1)
            hidden = activation(hidden) * gate
        else:
            hidden = activation(hidden)
        return _dense(shape, "feed_forward", shape.dim, "feed_forward_output", self.dtype)(hidden)


class Dense(nn.Module):
    """Has the parameters of `nn.Dense`, and multiplies by `products.dense`."""

    width: int
    has_bias: bool
    dtype: str | None

    @nn.compact
    def __call__(self, inputs: Float[Array, "rows inputs"]) -> Float[Array, "rows width"]:
        kernel = self.param("kernel", _NORMAL, (inputs.shape[1], self.width))
        bias = self.param("bias", nn.initializers.zeros, (self.width,)) if self.has_bias else None
        return products.dense(inputs, kernel, bias, self.dtype)


class Dropout(nn.Module):
    """Gives what `nn.Dropout` gives, and draws its mask only once.

    On a CPU, XLA draws a boolean mask again in each loop that reads it, barrier or not. It does not
    repeat a rounding to bfloat16.
    """

    rate: float

    def __call__(self, states: States) -> States:
        if not self.rate:
            return states
        is_kept = jax.random.bernoulli(self.make_rng("dropout"), 1 - self.rate, states.shape)
        mask = jax.lax.optimization_barrier(jnp.where(is_kept, 1.0, 0.0).astype(jnp.bfloat16))
        return states * mask / (1 - self.rate)


class Pooler(nn.Module):
    """A sentence encoder's pooling, or a classifier's, with the dense layers that follow it."""

    architecture: Architecture

    @nn.compact
    def __call__(self, states: States, pieces: Pieces, texts: int) -> Float[Array, "texts pooled"]:
        shape = self.architecture
        vectors = pooled(states.astype(jnp.float32), pieces, texts, shape.pooling)
        vectors = vectors.astype(states.dtype)
        for number, (width, activation) in enumerate(shape.projections):
            dense = _dense(shape, "projection", width, f"projection{number}", None)
            vectors = ACTIVATIONS[activation](dense(vectors))
        return _norm(shape, "projection_norm")(vectors) if shape.projection_norm else vectors


def parameter_shapes(architecture: Architecture) -> dict[str, Any]:
    """Returns the parameters of a `Transformer` as shapes, with no value drawn."""
    row, no_links = jnp.zeros((1, 1), int), jnp.zeros(0, int)
    pieces = Pieces(row, row, row, row, row, Links(no_links, no_links, jnp.zeros(0)))

    def run(module: Transformer) -> Array:
        return module.pool(module(jnp.zeros((1, architecture.dim)), pieces), pieces, 1)

    initialise = nn.init(run, Transformer(architecture))
    return jax.eval_shape(initialise, jax.random.key(0))["params"]


def pooled(states: States, pieces: Pieces, texts: int, pooling: str) -> Float[Array, "texts dim"]:
    """Pools each text's states. A place with no text gets zeros."""
    owners, positions = pieces.texts.ravel(), pieces.positions.ravel()
    if pooling == "max":
        largest = maxima(states, owners, texts)
        return jnp.where(jnp.isneginf(largest), 0, largest)
    weights = {
        "cls": positions == 0,
        "lasttoken": jnp.append(positions[1:], 0) == 0,
        "weightedmean": positions + 1,
    }.get(pooling, jnp.ones_like(positions))[:, None]
    totals = jnp.maximum(jax.ops.segment_sum(weights.astype(states.dtype), owners, texts), 1)
    sums = jax.ops.segment_sum(weights * states, owners, texts)
    return sums / (jnp.sqrt(totals) if pooling == "mean_sqrt_len_tokens" else totals)


def word_states(states: States, pieces: Pieces, words: int) -> Float[Array, "words dim"]:
    """Gives each word the mean state of the pieces that overlap it, or zeros if none does."""
    links = pieces.links
    weighted = states[links.pieces] * links.weights[:, None].astype(states.dtype)
    return jax.ops.segment_sum(weighted, links.words, words)


def visible(pieces: Pieces, reach: int) -> Bool[Array, "rows window window"]:
    """Tells which pieces each piece attends to: those of its sequence, within any `reach`."""
    is_visible = pieces.segments[:, :, None] == pieces.segments[:, None, :]
    places = jnp.arange(pieces.segments.shape[1])
    return (
        is_visible & (abs(places[:, None] - places[None]) <= reach)[None] if reach else is_visible
    )


def rotated(
    vectors: Float[Array, "rows heads window size"],
    positions: Int[Array, "rows window"],
    base: float,
) -> Float[Array, "rows heads window size"]:
    """Applies rotary position embeddings (Su et al. 2021) to the two halves of each vector."""
    size = vectors.shape[-1]
    dtype = jnp.promote_types(vectors.dtype, jnp.float32)  # Pretraining rounded to float32.
    frequencies = 1 / base ** (np.arange(0, size, 2, dtype=dtype) / size)
    angles = positions[:, None, :, None] * frequencies[None, None, None]
    cos, sin = jnp.cos(angles).astype(vectors.dtype), jnp.sin(angles).astype(vectors.dtype)
    first, second = jnp.split(vectors, 2, axis=-1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)


def relative_buckets(window: int, buckets: int) -> Int[Array, "window window"]:
    """Buckets the distance from each query to each key: exactly if near, and else by its log.

    A sequence is never broken up in a row, so distances in the row are those in the sequence.
    """
    offsets = np.arange(-_FARTHEST_BUCKET, _FARTHEST_BUCKET + 1)
    distances, per_side, exact = abs(offsets), buckets // 2, buckets // 4
    far = np.log2(np.maximum(distances, 1) / exact) / np.log2(_FARTHEST_BUCKET / exact)
    far = np.minimum(exact + (far * (per_side - exact)).astype(int), per_side - 1)
    by_offset = jnp.asarray(np.where(distances < exact, distances, far) + per_side * (offsets > 0))
    places = jnp.arange(window)  # In an export, the window's size is symbolic.
    return by_offset[
        jnp.clip(places[None] - places[:, None] + _FARTHEST_BUCKET, 0, len(offsets) - 1)
    ]


def _dense(shape: Architecture, kind: str, width: int, name: str, dtype: str | None) -> Dense:
    return Dense(width, kind not in shape.unbiased, dtype, name=name)


def _norm(shape: Architecture, name: str) -> nn.LayerNorm:
    has_bias = "norm" not in shape.unbiased
    return nn.LayerNorm(shape.norm_epsilon, use_bias=has_bias, use_fast_variance=False, name=name)
