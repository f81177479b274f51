"""The whole network: word vectors, any encoder, and the head."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax import traverse_util
from jaxtyping import Array, Float, PyTree

from depcnn_jax.models.encoder import Encoder
from depcnn_jax.models.layers import Head
from depcnn_jax.models.marks import Marks
from depcnn_jax.models.recursive import at_roots
from depcnn_jax.trees.batch import Batch, one_row_a_node
from depcnn_jax.trees.dataset import Dataset, Packed
from depcnn_jax.trees.groups import Products, bound_to

EMBEDDINGS = ("rand", "static", "non_static", "multi")
_OVERLAP_DIM = 5
_ENCODER_RATES = ("embedding_dropout", "word_dropout")

_PENALIZED = ("head", "encoder", "query_encoder")

Params = dict[str, Any]


class Embedding(nn.Module):
    """Word vectors in one of the four modes.

    What is trained is each word's offset from its starting vector. That gives the same updates as
    training the vectors themselves, and a word that training never saw simply has no offset.

    Attributes:
        mode: One of `EMBEDDINGS`. `rand` differs from `non_static` only in the starting vectors.
        words: The number of words whose vectors are trained.
        overlap: Whether to append a learned vector for "this word is in the pair's other text".
        norm: The length that each starting vector is scaled to, or 0 to leave them as they are.
    """

    mode: str
    words: int
    overlap: bool = False
    norm: float = 0.0

    @nn.compact
    def __call__(
        self, vectors: Float[Array, "distinct dim"], batch: Batch
    ) -> Float[Array, "distinct width"]:
        if self.norm:
            vectors *= self.norm * jax.lax.rsqrt((vectors**2).sum(1, keepdims=True) + 1e-6)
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
    """Maps packed examples and their distinct words' starting vectors to logits.

    Its words come from a table. `TransformerNetwork` has the same interface, and reads them in
    context.

    Attributes:
        query_encoder: In ranking, reads the queries. `encoder` reads every other text.
        labels_nodes: Whether the head reads node vectors. A text then has its root's.
        marks: Reads the marked spans, if the texts have any.
        is_large: Whether it costs so much that a second compilation or a kept batch would tell.
    """

    embedding: Embedding
    encoder: Encoder
    head: nn.Module
    query_encoder: Encoder | None = None
    labels_nodes: bool = False
    marks: Marks | None = None

    is_large: ClassVar[bool] = False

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
        """Encodes the output of `embed`, and applies the head."""
        return self.head(self.encode(embedded, packed, train), features, train)

    def node_logits(
        self, vectors: Sequence[Float[Array, "distinct dim"]], packed: Packed, train: bool = False
    ) -> Float[Array, "nodes outputs"]:
        """Applies the head at every node of single texts."""
        [rows] = self.in_context(self.embed(vectors, packed), packed, train)
        [batch] = packed.batches
        nodes = self.encoder.node_vectors(rows, bound_to(self.encoder, batch), train)
        return self.head([nodes], nodes[:, :0], train)

    def embed(
        self, vectors: Sequence[Float[Array, "distinct dim"]], packed: Packed
    ) -> list[Float[Array, "distinct width"]]:
        """Gives each batch's distinct words their vectors. Explanations fade its output."""
        return list(map(self.embedding, vectors, packed.batches))

    def in_context(
        self,
        embedded: Sequence[Float[Array, "distinct width"]],
        packed: Packed,
        train: bool = False,
    ) -> Sequence[Float[Array, "distinct width"]]:
        """Returns the rows that each encoder gets. A word's vector here needs no context."""
        return embedded

    def encode(
        self,
        embedded: Sequence[Float[Array, "distinct width"]],
        packed: Packed,
        train: bool = False,
    ) -> list[Float[Array, "examples encoded"]]:
        """Returns the vectors of the examples' first texts, and of their second ones if any."""
        words = self.in_context(embedded, packed, train)
        texts: list[Array] = []
        for encoder, rows, batch in zip(
            self.encoders(len(words)), words, packed.batches, strict=True
        ):
            batch = bound_to(encoder, batch)
            if self.marks:
                encoded = self.marks.encode(encoder, rows, batch, train)
            elif self.labels_nodes:
                encoded = at_roots(encoder.node_vectors(rows, batch, train), batch.parents, batch)
            else:
                encoded = encoder(rows, batch, train)
            width = batch.texts // len(packed.features)
            texts += [encoded[place::width] for place in range(width)]
        return texts

    @nn.nowrap
    def faded(self, rows: Float[Array, "distinct width"], packed: Packed, scale: Array) -> Array:
        """Scales one output of `embed` towards that of a text with no words, for attribution."""
        return scale * rows

    @nn.nowrap
    def by_node(
        self, values: Sequence[Float[Array, " distinct"]], packed: Packed
    ) -> Sequence[Array]:
        """Turns values for the rows of `embed` into values for each batch's rows of words."""
        return values

    @nn.nowrap
    def activation_bytes(self, dataset: Dataset, batch_size: int, devices: int) -> int:
        """Returns what one device must hold for a step's gradient, or 0 if that is negligible."""
        return 0

    @nn.nowrap
    def steps_per_call(self, dataset: Dataset, batch_size: int, on_accelerator: bool) -> int:
        """Returns how many steps to take in one compiled call, during which no signal is heard.

        A call costs about as much as a small network's step, so many steps share one.
        """
        return 64

    @nn.nowrap
    def encoders(self, batches: int) -> list[Encoder]:
        """Returns the encoder that reads each of an example's batches."""
        return [self.query_encoder or self.encoder, self.encoder][-batches:]

    @nn.nowrap
    def encoder_width(self, dim: int) -> int:
        """Returns the width of an encoder's rows, for starting vectors that are so wide."""
        return self.embedding.width(dim) + (self.marks.width if self.marks else 0)

    @nn.nowrap
    def products_to_group(self, encoder: Encoder, batch: Batch) -> list[Products]:
        """Lists an encoder's products, for the batch as it will get it."""
        return encoder.products_to_group(one_row_a_node(batch) if self.marks else batch)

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
    def in_precision(self, dtype: str, arrays: PyTree) -> tuple["Network", PyTree]:
        """Returns the network, and its parameters and vectors, for passes in `dtype`."""
        return self, optax.tree.cast(arrays, jnp.dtype(dtype))

    @nn.nowrap
    def dropout_rates(self) -> dict[str, float]:
        """Returns the rates that can be traced, by their config keys.

        An encoder's rate of 0 is left out, since it saves work. So are the fields of a user's own
        modules, whose code may need them static.
        """
        rates = {"dropout": self.head.dropout} if type(self.head) is Head else {}
        if type(self.encoder).__module__.startswith(f"{__package__}."):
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
        """Returns half the squared norm of the head and the encoders, less what those exempt."""
        total = jnp.zeros(())
        for (part, name, *_), value in traverse_util.flatten_dict(params).items():
            exempt = ("similarity",) if part == "head" else self.encoder.unpenalized
            if part in _PENALIZED and not name.startswith(exempt):
                total += jnp.sum(value**2) / 2
        return total


def merge_params(*parts: Params) -> Params:
    """Joins parameter trees. Where two hold the same parameter, the later one wins."""
    flat = (traverse_util.flatten_dict(part) for part in parts)
    return traverse_util.unflatten_dict({path: v for part in flat for path, v in part.items()})
