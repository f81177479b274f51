"""The whole network: word vectors, any encoder, and a head."""

from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import traverse_util
from jaxtyping import Array, Float

from depcnn_jax.data.batch import Batch, Corpus
from depcnn_jax.models.encoder import Encoder, build_encoder
from depcnn_jax.text.vocabulary import Vocabulary

EMBEDDINGS = ("rand", "static", "non_static", "multi")

Params = dict[str, Any]


class Embedding(nn.Module):
    """Word vectors in one of the four modes.

    What is trained is each word's offset from its starting vector. That gives the same updates as
    training the vectors themselves, and a word that training never saw simply has no offset.

    Attributes:
        mode: One of `EMBEDDINGS`. `rand` differs from `non_static` only in the starting vectors.
        words: The size of the vocabulary.
    """

    mode: str
    words: int

    @nn.compact
    def __call__(
        self, vectors: Float[Array, "distinct dim"], batch: Batch
    ) -> Float[Array, "distinct dim"]:
        if self.mode == "static":
            return vectors
        offsets = self.param("offsets", nn.initializers.zeros, (self.words, vectors.shape[1]))
        trained = vectors + jnp.where(batch.words[:, None] > 0, offsets[batch.words], 0)
        # Two channels through the same filters equal one channel that holds their sum.
        return trained + vectors if self.mode == "multi" else trained


class ClassHead(nn.Module):
    """Dropout, an optional hidden layer with ReLU and dropout, and a logit for each class."""

    classes: int
    hidden: int = 0
    dropout: float = 0.0

    @nn.compact
    def __call__(
        self, features: Float[Array, "texts features"], train: bool = False
    ) -> Float[Array, "texts classes"]:
        dropout = nn.Dropout(self.dropout, deterministic=not train)
        if self.hidden:
            features = nn.relu(nn.Dense(self.hidden, name="hidden")(dropout(features)))
        return nn.Dense(self.classes, name="output")(dropout(features))


class Network(nn.Module):
    """Maps a batch and its distinct words' starting vectors to logits."""

    embedding: Embedding
    encoder: Encoder
    head: ClassHead

    def __call__(
        self, vectors: Float[Array, "distinct dim"], batch: Batch, train: bool = False
    ) -> Float[Array, "texts classes"]:
        return self.head(self.encoder(self.embedding(vectors, batch), batch, train), train)

    @nn.nowrap
    def penalty(self, params: Params) -> Float[Array, ""]:
        """Half the squared norm of the head and the encoder, less what the encoder exempts."""
        total = jnp.zeros(())
        for (part, name, *_), value in traverse_util.flatten_dict(params).items():
            if part == "head" or (
                part == "encoder" and not name.startswith(self.encoder.unpenalized)
            ):
                total += jnp.sum(value**2) / 2
        return total


def build_network(settings: Mapping[str, Any], vocabulary: Vocabulary, classes: int) -> Network:
    """Builds the network that a mapping of the `model.*` settings describes."""
    return Network(
        Embedding(settings["embedding"], len(vocabulary.words)),
        build_encoder(settings),
        ClassHead(classes, settings["hidden"], settings["dropout"]),
    )


def init_params(network: Network, vocabulary: Vocabulary, key: Array) -> Params:
    """Draws the starting parameters, whose shapes depend on no batch."""
    corpus = Corpus.encode([], vocabulary)
    batch = corpus.batch([-1])
    return jax.jit(network.init)(key, corpus.vectors[batch.vector_rows], batch)["params"]
