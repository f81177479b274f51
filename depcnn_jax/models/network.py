"""The whole network: word vectors, any encoder, and the head."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util
from jaxtyping import Array, Float, Int

from depcnn_jax.data.batch import SMALL, Batch
from depcnn_jax.data.dataset import Packed, Room, distinct_vectors
from depcnn_jax.data.preprocessor import Preprocessor, Windows
from depcnn_jax.models.encoder import Encoder, build_encoder
from depcnn_jax.models.layers import Head
from depcnn_jax.models.pooled import Pooled
from depcnn_jax.models.recursive import at_roots
from depcnn_jax.ops.pooling import maxima
from depcnn_jax.text.tree import Tree
from depcnn_jax.transformer.modules import Transformer, word_states

EMBEDDINGS = ("rand", "static", "non_static", "multi")
_OVERLAP_DIM = 5
_ENCODER_RATES = ("embedding_dropout", "word_dropout")

TRANSFORMER = "transformer"  # Its part of the parameters.

Params = dict[str, Any]


class Embedding(nn.Module):
    """Word vectors in one of the four modes.

    What is trained is each word's offset from its starting vector. That gives the same updates as
    training the vectors themselves, and a word that training never saw simply has no offset.

    Attributes:
        mode: One of `EMBEDDINGS`. `rand` differs from `non_static` only in the starting vectors.
        words: The number of words whose vectors are trained.
        overlap: Whether to append a learned vector for "this word is in the pair's other text".
    """

    mode: str
    words: int
    overlap: bool = False

    @nn.compact
    def __call__(
        self, vectors: Float[Array, "distinct dim"], batch: Batch
    ) -> Float[Array, "distinct width"]:
        rows = vectors
        if self.mode != "static":
            offsets = self.param("offsets", nn.initializers.zeros, (self.words, vectors.shape[1]))
            rows += jnp.where(batch.words[:, None] > 0, offsets[batch.words], 0)
        if self.mode == "multi":  # Two channels through the same filters equal their sum in one.
            rows += vectors
        if self.overlap:
            table = self.param("overlap", nn.initializers.normal(1.0), (2, _OVERLAP_DIM))
            rows = jnp.concatenate([rows, table[batch.shared]], axis=1)
        return rows

    @nn.nowrap
    def width(self, dim: int) -> int:
        """Returns the width of its rows, for starting vectors that are so wide."""
        return dim + _OVERLAP_DIM if self.overlap else dim


class Network(nn.Module):
    """Maps packed examples and their distinct words' starting vectors, or their pieces', to logits.

    Attributes:
        query_encoder: In ranking, reads the queries. `encoder` reads every other text.
        labels_nodes: Whether the head reads node vectors. A text then has its root's.
        transformer: Reads pieces, and gives the encoders a vector for each use of a word.
        windows: How a long example's windows give its logits, if the transformer is pooled.
    """

    embedding: Embedding
    encoder: Encoder
    head: nn.Module
    query_encoder: Encoder | None = None
    labels_nodes: bool = False
    transformer: Transformer | None = None
    windows: Windows = "mean"

    def __call__(
        self, vectors: Sequence[Float[Array, "distinct dim"]], packed: Packed, train: bool = False
    ) -> Float[Array, "examples outputs"]:
        return self.logits(self.embed(vectors, packed), packed, packed.features, train)

    def logits(
        self,
        embedded: Sequence[Float[Array, "distinct width"]],
        packed: Packed,
        features: Float[Array, "examples features"],
        train: bool = False,
    ) -> Float[Array, "examples outputs"]:
        """Does all that comes after `embed`."""
        if not ((pieces := packed.pieces) and pieces.least_window):
            return self.head(self.encode(embedded, packed, train), features, train)
        windows = features.shape[0] + pieces.segments.size // pieces.least_window  # At most.
        owners = jax.ops.segment_max(pieces.texts.ravel(), pieces.segments.ravel(), windows)
        owners = jnp.maximum(owners, -1)
        by_window = packed.replace(pieces=pieces.replace(texts=pieces.segments))
        texts = self._pooled(embedded[0], by_window, windows, train)
        logits = self.head(texts, features[owners], train)
        return of_windows(logits, owners, features.shape[0], self.windows)

    def node_logits(
        self, vectors: Sequence[Float[Array, "distinct dim"]], packed: Packed, train: bool = False
    ) -> Float[Array, "nodes outputs"]:
        """Applies the head at every node of single texts."""
        [rows] = self.in_context(self.embed(vectors, packed), packed, train)
        [batch] = packed.batches
        nodes = self.encoder.node_vectors(rows, batch, train)
        return self.head([nodes], nodes[:, :0], train)

    def embed(
        self, vectors: Sequence[Float[Array, "distinct dim"]], packed: Packed
    ) -> list[Float[Array, "distinct width"]]:
        """Does all that comes before any context. Explanations fade its output."""
        if self.transformer:
            return list(vectors)
        return list(map(self.embedding, vectors, packed.batches))

    def in_context(
        self,
        embedded: Sequence[Float[Array, "distinct width"]],
        packed: Packed,
        train: bool = False,
    ) -> Sequence[Float[Array, "distinct width"]]:
        """Returns the rows that each encoder gets: the transformer's states, if there is one."""
        if not (self.transformer and packed.pieces):
            return embedded
        states = self.transformer(embedded[0], packed.pieces, train)
        *starts, nodes = np.cumsum([len(batch.index) for batch in packed.batches])
        by_batch = jnp.split(word_states(states, packed.pieces, nodes), starts)
        return list(map(self.embedding, by_batch, packed.batches))

    def encode(
        self,
        embedded: Sequence[Float[Array, "distinct width"]],
        packed: Packed,
        train: bool = False,
    ) -> list[Float[Array, "examples encoded"]]:
        """Returns the vectors of the examples' first texts, and of their second ones if any."""
        if self.transformer and isinstance(self.encoder, Pooled):
            return self._pooled(embedded[0], packed, packed.features.shape[0], train)
        words = self.in_context(embedded, packed, train)
        texts: list[Array] = []
        for encoder, rows, batch in zip(
            self.encoders(len(words)), words, packed.batches, strict=True
        ):
            if self.labels_nodes:
                encoded = at_roots(encoder.node_vectors(rows, batch, train), batch.parents, batch)
            else:
                encoded = encoder(rows, batch, train)
            width = batch.texts // len(packed.features)
            texts += [encoded[place::width] for place in range(width)]
        return texts

    def _pooled(
        self, vectors: Float[Array, "pieces dim"], packed: Packed, rows: int, train: bool
    ) -> list[Float[Array, "rows pooled"]]:
        """The texts of a joint pair both get the vector of the whole."""
        assert self.transformer and packed.pieces
        examples, width = packed.features.shape[0], packed.pieces.width
        states = self.transformer(vectors, packed.pieces, train)
        pooled = self.transformer.pool(states, packed.pieces, rows * width)
        if not self.transformer.architecture.labels:  # So the head compares by cosine.
            pooled *= jax.lax.rsqrt(jnp.mean(pooled**2, 1, keepdims=True) + 1e-12)
        texts = sum(batch.texts for batch in packed.batches) // examples
        return [pooled[side % width :: width] for side in range(texts)]

    @nn.nowrap
    def encoders(self, batches: int) -> list[Encoder]:
        """Returns the encoder that reads each of an example's batches."""
        return [self.query_encoder or self.encoder, self.encoder][-batches:]

    @nn.nowrap
    def pretrainer(self) -> "Network | None":
        """Returns the network to train first, if the encoder asks for one."""
        if (encoder := self.encoder.pretrainer()) is None:
            return None
        return self.clone(
            encoder=encoder,
            query_encoder=self.query_encoder and self.query_encoder.pretrainer(),
            head=self.head.clone(hidden=0) if isinstance(self.head, Head) else self.head,
        )

    @nn.nowrap
    def with_words(self, words: int) -> "Network":
        """Returns the network for a table of trained word vectors that has so many rows."""
        return self.clone(embedding=self.embedding.clone(words=words))

    @nn.nowrap
    def dropout_rates(self) -> dict[str, float]:
        """Returns the rates that can be traced, by their config keys.

        An encoder's rate of 0 is left out, since it saves work. So are the fields of a user's own
        modules, whose code may need them static.
        """
        rates = {"dropout": self.head.dropout} if type(self.head) is Head else {}
        if self.encoder.is_shipped():
            encoder_rates = {name: getattr(self.encoder, name, 0) for name in _ENCODER_RATES}
            rates |= {name: rate for name, rate in encoder_rates.items() if rate}
        return rates

    @nn.nowrap
    def with_dropout_rates(self, rates: Mapping[str, Any]) -> "Network":
        """Returns the network with other values for its `dropout_rates`."""
        encoder_rates = {name: rates[name] for name in _ENCODER_RATES if name in rates}
        return self.clone(
            encoder=self.encoder.clone(**encoder_rates),
            query_encoder=self.query_encoder and self.query_encoder.clone(**encoder_rates),
            head=self.head.clone(dropout=rates["dropout"]) if "dropout" in rates else self.head,
        )

    @nn.nowrap
    def without_dropout(self) -> "Network":
        """Returns one network for all rates, so that they share its compiled programs."""
        return self.with_dropout_rates(dict.fromkeys(self.dropout_rates(), 0.0))

    @nn.nowrap
    def penalty(self, params: Params) -> Float[Array, ""]:
        """Half the squared norm of the head's layers and the encoders, less what those exempt."""
        total = jnp.zeros(())
        for (part, name, *_), value in traverse_util.flatten_dict(params).items():
            exempt = ("similarity",) if part == "head" else self.encoder.unpenalized
            if part not in ("embedding", TRANSFORMER) and not name.startswith(exempt):
                total += jnp.sum(value**2) / 2
        return total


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


def build_network(preprocessor: Preprocessor, head: nn.Module) -> Network:
    """Builds the network that reads a preprocessor's output, and ends in a task's head."""
    settings = preprocessor.settings
    # Frozen vectors need no table, so networks for different data can share their programs.
    words = 0 if settings.embedding == "static" else len(preprocessor.vocabulary.words)
    *query, encoder = (
        build_encoder(dataclasses.replace(settings, max_length=length))
        for length in preprocessor.max_lengths
    )
    embedding = Embedding(settings.embedding, words, settings.overlap_embedding)
    query_encoder = query[0] if query else None
    transformer, options = None, preprocessor.transformer
    if pretrained := preprocessor.pretrained:
        dropout = options.dropout if options.tune else 0.0
        transformer = Transformer(pretrained.architecture, dropout, options.remat)
    if options.joint and isinstance(encoder, Pooled) and isinstance(head, Head):
        head = head.clone(symmetric=True, bilinear=False, differences=False)  # One vector is all.
    nodes, windows = preprocessor.labels_nodes, preprocessor.windows
    return Network(embedding, encoder, head, query_encoder, nodes, transformer, windows)


def init_params(
    network: Network, preprocessor: Preprocessor, key: Array, given: Params | None = None
) -> Params:
    """Draws the starting parameters that are not `given`. Their shapes depend on no batch."""
    dataset = preprocessor.encode([[Tree((), ())] * preprocessor.texts])
    packed = dataset.pack(np.array([0]), Room([SMALL] * len(dataset.corpora)))
    vectors = distinct_vectors(dataset.vectors, packed)
    return _init(network.without_dropout(), key, given or {}, vectors, packed)


def merge_params(*parts: Params) -> Params:
    """Joins parameter trees. Where two hold the same parameter, the later one wins."""
    flat = (traverse_util.flatten_dict(part) for part in parts)
    return traverse_util.unflatten_dict({path: v for part in flat for path, v in part.items()})


@jax.jit(static_argnums=0)
def _init(network: Network, key: Array, given: Params, *inputs: Any) -> Params:
    if not given:
        return network.init(key, *inputs)["params"]
    return network.apply({"params": given}, *inputs, rngs=key, mutable="params")[1]["params"]
