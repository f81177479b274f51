"""Writes an export's `model` folder, which `runtime/loading.py` opens."""

import contextlib
import dataclasses
import sqlite3
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from depcnn_jax.apps.exporting import tracing
from depcnn_jax.apps.exporting.chains import folded_networks
from depcnn_jax.apps.exporting.onnx_graphs.writer import GraphWriter
from depcnn_jax.apps.exporting.transformers import (
    TransformerTracer,
    transformer_of,
    write_transformer,
)
from depcnn_jax.inference.familiarity import Familiarity
from depcnn_jax.inference.linear.baselines.paragraph_vectors import ParagraphVectors
from depcnn_jax.inference.linear.model import Coefficients, LinearModel
from depcnn_jax.inference.model import Model
from depcnn_jax.inference.runtime import loading, static_vectors, transformer, vectors
from depcnn_jax.inputs.embedders.base import Embedder
from depcnn_jax.inputs.embedders.contextual import FlaxEmbedder
from depcnn_jax.inputs.embedders.static import StaticEmbedder
from depcnn_jax.inputs.embedders.subword import SubwordEmbedder
from depcnn_jax.inputs.embedders.trained import RandomEmbedder
from depcnn_jax.inputs.embedders.transformer import PieceEmbedder
from depcnn_jax.inputs.parsers.base import Parser
from depcnn_jax.inputs.parsers.trained import TrainedParser
from depcnn_jax.support.json_text import json_line
from depcnn_jax.support.quantized import quantized, rounded
from depcnn_jax.support.storage import link_or_copy, write_json, write_text
from depcnn_jax.tasks import TASKS
from depcnn_jax.transformer.pretrained import Pretrained
from depcnn_jax.trees.errors import UserError

_VECTORS: dict[type[Embedder], str] = {
    RandomEmbedder: "random",
    SubwordEmbedder: "subword",
    StaticEmbedder: "static",
    PieceEmbedder: "pieces",
    FlaxEmbedder: "frozen",
}
_EXAMPLES: tuple[str, ...] = ("texts", "encoders", "symmetric", "labels_nodes", "windows")
_EXAMPLES += ("marked_spans", "node_features")


def check_parts(model: Model) -> None:
    """Refuses a model with a part that only the training package can run."""
    if model.task in TASKS.plugins:
        raise refusal(f"the task {model.task}, whose results come from your own code")
    if not isinstance(model.preprocessor.vocabulary.embedder, tuple(_VECTORS)):
        raise refusal("word vectors from a transformer that runs in PyTorch")
    if any(isinstance(linear.features, ParagraphVectors) for linear in model.linear):
        raise refusal("paragraph_vectors, which gensim infers for each text")


def refusal(part: str) -> UserError:
    return UserError(f"cannot export {part}; serve this model with depcnn_jax.load instead")


def write_model(model: Model, folder: Path, int8: bool) -> None:
    folder.mkdir()
    preprocessor, task, networks = model.preprocessor, model.fitted_task, folded_networks(model)
    vocabulary, embedder = preprocessor.vocabulary, preprocessor.vocabulary.embedder
    writer = GraphWriter(folder, vectors.WEIGHTS, int8)
    decoder = next(name for name, kind in loading.DECODERS.items() if isinstance(task, kind))
    fields = dataclasses.fields(loading.DECODERS[decoder])
    pretrained = transformer_of(model)
    tracer = TransformerTracer if preprocessor.pretrained else tracing.NetworkTracer
    description = {
        "model_id": model.id,
        "int8": int8,
        "task": model.task,
        "roles": task.roles,
        "decoder": decoder,
        "decoding": {field.name: getattr(task, field.name) for field in fields},
        "threshold": model.threshold,
        "span_order": task.span_order,
        "abstention": model.abstention and dataclasses.asdict(model.abstention),
        "familiarity": model.familiarity and _write_familiarity(model.familiarity, writer),
        "parser": _write_parser(model.parser, folder),
        "trees": model.parser.kind,
        "settings": preprocessor.settings.to_dict(),
        "examples": {name: getattr(preprocessor, name) for name in _EXAMPLES},
        "joint": preprocessor.transformer.joint,
        "vectors": next(name for kind, name in _VECTORS.items() if isinstance(embedder, kind)),
        "dim": embedder.dim,
        "table": _write_table(embedder, pretrained, writer, folder, int8),
        "has_subword_tokenizer": bool(subword := subword_of(model)),
        "transformer": pretrained and write_transformer(model, pretrained, writer, folder),
        "sizes": tracer(networks, preprocessor).write(writer) if networks else [],
        "network_weight": networks.weight if networks else 0.0,
        "linear": [linear.name for linear in model.linear],
    }
    write_json(folder / loading.DESCRIPTION, description)
    words = {
        "vocabulary": {n: getattr(vocabulary, n) for n in ("words", "relations", "tags", "seed")},
        "overlap": preprocessor.overlap and dataclasses.asdict(preprocessor.overlap),
    }
    write_text(folder / loading.WORDS, json_line(words))
    if subword:
        subword.tokenizer.save(str(folder / vectors.SUBWORD_TOKENIZER), pretty=False)
    for linear in model.linear:
        (_in_eight_bits(linear) if int8 else linear).save(folder / f"linear-{linear.name}")


def modules_of(model: Model) -> list[str]:
    """Names the modules that `loading` imports only for a model such as this."""
    modules = [
        type(part).__module__ for part in (model.parser, *(m.features for m in model.linear))
    ]
    if isinstance(model.preprocessor.vocabulary.embedder, StaticEmbedder):
        modules.append(static_vectors.__name__)
    if transformer_of(model):
        modules.append(transformer.__name__)
    return modules


def subword_of(model: Model) -> SubwordEmbedder | None:
    """Returns the subword vectors, if the model reads words or judges typos by their tokenizer."""
    embedder = model.preprocessor.vocabulary.embedder
    if isinstance(embedder, SubwordEmbedder):
        return embedder
    return SubwordEmbedder.installed() if model.preprocessor.settings.correct_typos else None


def _write_familiarity(familiarity: Familiarity, writer: GraphWriter) -> dict[str, list[float]]:
    tracing.write_familiarity(writer, familiarity)
    return {
        name: values.tolist()
        for name, values in dataclasses.asdict(familiarity).items()
        if name != "centres"
    }


def _write_parser(parser: Parser, folder: Path) -> str:
    if not isinstance(parser, TrainedParser):
        return parser.name
    files = parser.copy_files(folder / "parser").relative_to(folder)
    return f"{parser.name.partition(':')[0]}:{files.as_posix()}"


def _write_table(
    embedder: Embedder, pretrained: Pretrained | None, writer: GraphWriter, folder: Path, int8: bool
) -> list[dict[str, Any]]:
    """Writes the starting vectors, and returns where any lie in the weights' file."""
    arrays: Sequence[np.ndarray] = ()
    if isinstance(embedder, StaticEmbedder):
        (_copy_quantized if int8 else link_or_copy)(
            embedder.path, folder / static_vectors.STATIC_TABLE
        )
    elif isinstance(embedder, SubwordEmbedder):
        arrays = _small_subword_table(embedder) if int8 else [embedder.table]
    elif pretrained:  # The graph has the same arrays, and the file holds them once.
        arrays = quantized(pretrained.table, axis=-1) if int8 else [pretrained.table]
    return list(map(writer.store, arrays))


def _small_subword_table(embedder: SubwordEmbedder) -> list[np.ndarray]:
    """Quantizes the table, less its pieces with capitals: words are looked up in lower case."""
    is_used = np.zeros(len(embedder.table), bool)
    for piece, number in embedder.tokenizer.get_vocab().items():
        is_used[number] = piece == piece.lower() or piece.startswith("<0x")
    return [*quantized(embedder.table[is_used], axis=-1), is_used.cumsum(dtype=np.int32) - 1]


def _copy_quantized(source: Path, target: Path) -> None:
    def in_eight_bits(stored: bytes) -> bytes:
        levels, scale = quantized(np.frombuffer(stored, "<f4"), axis=0)
        return scale.astype("<f4").tobytes() + levels.tobytes()

    with contextlib.closing(sqlite3.connect(target.as_uri(), uri=True)) as database:
        database.create_function("in_eight_bits", 1, in_eight_bits)
        database.execute("ATTACH ? AS old", (f"{source.as_uri()}?mode=ro&immutable=1",))
        for [schema] in database.execute("SELECT sql FROM old.sqlite_master").fetchall():
            database.execute(schema)
        database.execute("INSERT INTO vectors SELECT id, in_eight_bits(vector) FROM old.vectors")
        database.execute("INSERT INTO words SELECT * FROM old.words")
        database.commit()


def _in_eight_bits(linear: LinearModel) -> LinearModel:
    matrix, bias = linear.coefficients.matrix, linear.coefficients.bias
    coefficients = Coefficients(matrix.with_data(rounded(matrix.data)), bias)
    return dataclasses.replace(linear, coefficients=coefficients)
