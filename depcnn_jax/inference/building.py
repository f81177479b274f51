"""Builds the network that a preprocessor and a head call for, and draws its parameters."""

from typing import Any

import flax.linen as nn
import jax
import numpy as np
from jaxtyping import Array

from depcnn_jax.inputs.preprocessor import Preprocessor
from depcnn_jax.models.catalog import build_encoder
from depcnn_jax.models.layers import Head
from depcnn_jax.models.marks import Marks
from depcnn_jax.models.network import Embedding, Network, Params
from depcnn_jax.settings import POOLED
from depcnn_jax.transformer.modules import Transformer
from depcnn_jax.transformer.network import PooledNetwork, TransformerNetwork
from depcnn_jax.trees.tree import Tree


def build_network(preprocessor: Preprocessor, head: nn.Module) -> Network:
    """This is the one place that chooses between a table of words and a transformer."""
    settings, options = preprocessor.settings, preprocessor.transformer
    # Frozen vectors need no table, so networks for different data can share their programs.
    words = 0 if settings.embedding == "static" else len(preprocessor.vocabulary.words)
    *query, encoder = (
        build_encoder(settings.encoder, settings.to_dict() | {"max_length": length})
        for length in preprocessor.max_lengths
    )
    parts: dict[str, Any] = {
        "embedding": Embedding(
            settings.embedding, words, settings.overlap_embedding, settings.vector_norm
        ),
        "encoder": encoder,
        "query_encoder": query[0] if query else None,
        "labels_nodes": preprocessor.labels_nodes,
    }
    marks = Marks(preprocessor.marked_spans) if preprocessor.marked_spans else None
    if not (pretrained := preprocessor.pretrained):
        return Network(head=head, marks=marks, **parts)
    dropout = options.dropout if options.tune else 0.0
    parts["transformer"] = Transformer(pretrained.architecture, dropout, options.remat)
    if settings.encoder != POOLED:
        return TransformerNetwork(head=head, marks=marks, **parts)
    if options.joint and isinstance(head, Head):
        head = head.clone(symmetric=True, bilinear=False, differences=False)  # One vector is all.
    return PooledNetwork(
        head=head, windows=preprocessor.windows, marked_spans=preprocessor.marked_spans, **parts
    )


def init_params(
    network: Network, preprocessor: Preprocessor, key: Array, given: Params | None = None
) -> Params:
    """Draws the starting parameters that are not `given`. Their shapes depend on no batch."""
    dataset = preprocessor.encode([[Tree((), ())] * preprocessor.texts])
    packed = dataset.pack(np.array([0]))
    vectors = packed.distinct_vectors(dataset.vectors)
    return _init(network.without_dropout(), key, given or {}, vectors, packed)


@jax.jit(static_argnums=0)
def _init(network: Network, key: Array, given: Params, *inputs: Any) -> Params:
    if not given:
        return network.init(key, *inputs)["params"]
    return network.apply({"params": given}, *inputs, rngs=key, mutable="params")[1]["params"]
