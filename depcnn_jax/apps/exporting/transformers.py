"""All that an export writes only if it has a transformer, for `runtime/transformer.py`."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from depcnn_jax.apps.exporting.onnx_graphs.writer import GraphWriter
from depcnn_jax.apps.exporting.tracing import NetworkTracer
from depcnn_jax.inference.model import Model
from depcnn_jax.inference.networks import NetworkFeatures, Networks
from depcnn_jax.inference.runtime.transformer import TOKENIZER, WORD_STATES, PieceBatching
from depcnn_jax.inference.runtime.transformer import TRANSFORMER as TRANSFORMER_FILE
from depcnn_jax.inputs.embedders.contextual import FlaxEmbedder
from depcnn_jax.inputs.preprocessor import Preprocessor
from depcnn_jax.inputs.text.normalize import MAX_CHARACTERS
from depcnn_jax.models.network import Params
from depcnn_jax.transformer.dataset import PackedPieces
from depcnn_jax.transformer.modules import States, Transformer, word_states
from depcnn_jax.transformer.network import TRANSFORMER, PooledNetwork, TransformerNetwork
from depcnn_jax.transformer.pieces import Links, Pieces
from depcnn_jax.transformer.pretrained import Pretrained
from depcnn_jax.trees.batch import ID_ARRAYS, Batch
from depcnn_jax.trees.dataset import Dataset, Packed

_PIECES_A_CHARACTER = 6  # Four bytes, in windows that overlap, with their special pieces.


class _AfterTheLayers(Transformer):
    """Takes the states that the transformer's own graph has computed, and only pools them."""

    def __call__(self, vectors: States, pieces: Pieces, train: bool = False) -> States:
        return vectors


class TransformerTracer(NetworkTracer):
    """Traces networks from their transformer's states, which the members have side by side."""

    batching = PieceBatching()

    def __init__(self, networks: Networks, preprocessor: Preprocessor) -> None:
        assert isinstance(networks.network, TransformerNetwork)
        after = _AfterTheLayers(networks.network.transformer.architecture)
        members = [
            member | {TRANSFORMER: {k: v for k, v in member[TRANSFORMER].items() if k == "pooler"}}
            for member in networks.members
        ]
        network = networks.network.clone(transformer=after)
        super().__init__(
            dataclasses.replace(networks, network=network, members=members), preprocessor
        )

    def forward(
        self, method: str | None, members: Sequence[Params], features: NetworkFeatures
    ) -> Float[Array, "rows outputs"]:
        [states], packed = features
        by_member = zip(members, jnp.hsplit(states, len(members)), strict=True)
        outputs = [self.networks.averaged(method, [m], ([own], packed)) for m, own in by_member]
        return sum(outputs[1:], outputs[0]) / len(outputs)

    def _inputs(self, dataset: Dataset, size: int) -> dict[str, Any]:
        inputs, pretrained = super()._inputs(dataset, size), self.preprocessor.pretrained
        [states], packed = inputs["vectors"], inputs["packed"]
        if pretrained and self.preprocessor.windows != "mean":
            least = pretrained.tokenizer.short_window  # Any text may be a long one.
            packed = packed.replace(pieces=packed.pieces.replace(least_window=least))
        pieces, dim = states.shape
        states = states.update(shape=(pieces, len(self.networks.members) * dim))
        return {"vectors": [states], "packed": packed}

    def _largest_example(self) -> int:
        return self.preprocessor.texts * _PIECES_A_CHARACTER * MAX_CHARACTERS


def transformer_of(model: Model) -> Pretrained | None:
    embedder = model.preprocessor.vocabulary.embedder
    return embedder.transformer if isinstance(embedder, FlaxEmbedder) else embedder.pretrained


def reads_one_sequence(model: Model) -> bool:
    """Tells whether the model's logits follow from a transformer's vector for one sequence."""
    preprocessor, networks = model.preprocessor, model.networks
    if not (networks and preprocessor.pretrained) or model.linear or preprocessor.overlap:
        return False
    if preprocessor.marked_spans:  # The head also needs to know their words.
        return False
    is_one = preprocessor.texts == 1 or preprocessor.transformer.joint
    return is_one and isinstance(networks.network, PooledNetwork) and not preprocessor.labels_nodes


def write_transformer(
    model: Model, pretrained: Pretrained, writer: GraphWriter, folder: Path
) -> dict[str, Any]:
    """Writes its graphs and its tokenizer, and returns the options of `OnnxTransformer`."""
    _write_graph(writer, model, pretrained)
    pretrained.tokenizer.save(folder / TOKENIZER)
    return {"window": pretrained.architecture.window, "prompt": pretrained.tokenizer.prompt}


def _write_graph(writer: GraphWriter, model: Model, pretrained: Pretrained) -> None:
    """Writes the graph that takes plain ids, for any number of rows of any length.

    It gives `last_hidden_state` and `pooled`, with an ensemble's members side by side. If one
    sequence is all that the model reads of an example, it also gives the `logits`.
    """
    networks, preprocessor = model.networks, model.preprocessor
    module, is_inner = pretrained.module, preprocessor.pretrained is not None
    members = networks.members if networks and is_inner else [{TRANSFORMER: pretrained.params}]

    def forward(params: Any, inputs: Mapping[str, Array]) -> dict[str, Array]:
        table, members = params
        ids = inputs["input_ids"]
        pieces = _padded(
            inputs["attention_mask"], inputs.get("token_type_ids", jnp.zeros_like(ids))
        )
        vectors = table[ids.ravel()].astype(jnp.float32)
        states, pooled = [], []
        for member in members:
            bound = module.bind({"params": member[TRANSFORMER]})
            states.append(bound(vectors, pieces))
            pooled.append(bound.pool(states[-1], pieces, ids.shape[0]))
        outputs = {"last_hidden_state": jnp.hstack(states).reshape(*ids.shape, -1)}
        outputs["pooled"] = jnp.hstack(pooled)
        if networks and reads_one_sequence(model):
            packed = _without_words(pieces, preprocessor)
            head = TransformerTracer(networks, preprocessor)
            outputs["logits"] = head.forward(None, members, ([jnp.hstack(states)], packed))
        return outputs

    names = ["input_ids", "attention_mask", *["token_type_ids"] * preprocessor.transformer.joint]
    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, sequence"), np.int64)
    params = np.asarray(pretrained.table), members
    writer.write(TRANSFORMER_FILE, forward, params, dict.fromkeys(names, rows), is_standalone=True)
    if not is_inner:
        _write_word_states(writer, pretrained.architecture.dim)


def _padded(mask: Int[Array, "rows window"], token_types: Int[Array, "rows window"]) -> Pieces:
    """Describes rows that each hold one sequence, with padding on either side."""
    is_real, none = mask > 0, jnp.zeros(0, int)
    texts = jnp.where(is_real, jnp.arange(mask.shape[0])[:, None], -1)
    positions = jnp.where(is_real, jnp.cumsum(mask, 1) - 1, 0)
    return Pieces(positions, token_types, positions, texts, texts, Links(none, none, jnp.zeros(0)))


def _without_words(pieces: Pieces, preprocessor: Preprocessor) -> Packed:
    """Of its batches of words, a network that pools pieces reads only the number of texts."""
    examples = pieces.texts.shape[0]
    texts = jnp.zeros(examples * preprocessor.texts // preprocessor.encoders, int)
    arrays: Any = (texts for _ in ID_ARRAYS)
    batch = Batch(*arrays)
    return PackedPieces((batch,) * preprocessor.encoders, jnp.zeros((examples, 0)), pieces)


def _write_word_states(writer: GraphWriter, dim: int) -> None:
    def forward(_: None, inputs: Mapping[str, Any]) -> dict[str, Array]:
        return {
            "vectors": word_states(inputs["states"], inputs["pieces"], inputs["words"].shape[0])
        }

    def shaped(*shape: Any, dtype: Any = np.int32) -> Any:
        return jax.ShapeDtypeStruct(shape, dtype)

    pieces, links, words = jax.export.symbolic_shape("pieces, links, words")
    row, ends = shaped(1, pieces), shaped(links)
    inputs = {
        "states": shaped(pieces, dim, dtype=np.float32),
        "pieces": Pieces(
            row, row, row, row, row, Links(ends, ends, shaped(links, dtype=np.float32))
        ),
        "words": shaped(words),
    }
    writer.write(WORD_STATES, forward, None, inputs)
