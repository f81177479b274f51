"""Opens an export's `model` folder, which `apps/exporting/files.py` writes.

What only some models need is imported on use, as other exports do not ship it.
"""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float
from tokenizers import Tokenizer

from depcnn_jax.inference.abstention import Abstention
from depcnn_jax.inference.component import Component
from depcnn_jax.inference.familiarity import Familiarity
from depcnn_jax.inference.linear.model import LinearModel
from depcnn_jax.inference.predictor import Predictor, TextsOrPairs, check_pair
from depcnn_jax.inference.runtime import vectors
from depcnn_jax.inference.runtime.batching import BULK
from depcnn_jax.inference.runtime.graphs import Graph
from depcnn_jax.inference.runtime.networks import OnnxNetworks
from depcnn_jax.inference.runtime.parsers import TreesOrParser, as_text
from depcnn_jax.inputs.embedders.base import Embedder
from depcnn_jax.inputs.pair_features import Overlap
from depcnn_jax.inputs.parsers import parser_for
from depcnn_jax.inputs.parsers.base import Parser, check_collection, check_type
from depcnn_jax.inputs.preprocessor import Preprocessor
from depcnn_jax.inputs.text.spelling import Spelling
from depcnn_jax.inputs.vocabulary import Vocabulary
from depcnn_jax.settings import ModelSettings, TransformerSettings, as_tuples
from depcnn_jax.support.errors import unreadable
from depcnn_jax.support.json_text import from_json
from depcnn_jax.tasks import decoding
from depcnn_jax.trees.errors import UserError
from depcnn_jax.trees.tree import Text

DESCRIPTION, WORDS, FAMILIARITY = "export.json", "words.json", "familiarity.onnx"
_SMALL_CHUNK = 15_000  # Characters.
# A task has the first of these that it derives from.
DECODERS: dict[str, Any] = {
    "match": decoding.MatchDecoder,
    "class": decoding.ClassDecoder,
    "set": decoding.SetDecoder,
    "number": decoding.NumberDecoder,
}


@dataclasses.dataclass(frozen=True, eq=False)
class OnnxFamiliarity(Familiarity):
    """Keeps its centres in a graph. NumPy's product would wake threads that hinder a busy host."""

    graph: Graph

    def nearest_cosines(self, means: Float[np.ndarray, "rows dim"]) -> Float[np.ndarray, " rows"]:
        return self.graph("cosines", means=means)


@dataclasses.dataclass(frozen=True, eq=False)
class ExportedModel(Predictor):
    """A predictor that takes trees as dicts too, and checks a stream's texts as they come."""

    def examples(self, texts: Iterable[Any], noun: str = "") -> Iterator[Sequence[Text]]:
        """Yields each text or pair as `stream` takes it."""
        if not (is_for_pairs := self.fitted_task.is_for_pairs()):
            check_collection(texts)
        for number, value in enumerate(texts, 1):
            try:
                yield self._pair(value) if is_for_pairs else (self._text(value),)
            except UserError as error:
                noun = noun or ("pair" if is_for_pairs else "text")
                raise UserError(f"{noun} {number}: {error}") from None

    @property
    def _chunk_characters(self) -> int:
        """Small chunks take less memory. A transformer needs many texts to find like lengths."""
        embedder = self.preprocessor.vocabulary.embedder
        is_transformer = embedder.pretrained or embedder.is_contextual
        return super()._chunk_characters if is_transformer else _SMALL_CHUNK

    def _checked(self, texts: TextsOrPairs) -> Sequence[Sequence[Text]]:
        return list(self.examples(texts))

    def _pair(self, pair: Any) -> tuple[Text, ...]:
        check_pair(pair)
        return tuple(map(self._text, pair))

    def _text(self, value: Any) -> Text:
        check_type(text := as_text(value))
        self.lenient_parser.check_text(text)
        return text


def load(folder: Path) -> ExportedModel:
    with unreadable(str(folder), "install the package again"):
        stored = _read(folder / DESCRIPTION)
        path = folder / vectors.SUBWORD_TOKENIZER
        subword = Tokenizer.from_file(str(path)) if stored["has_subword_tokenizer"] else None
        embedder, networks = _embedder(folder, stored, subword)
        preprocessor = _preprocessor(folder, stored, embedder, subword)
        components: list[Component] = []
        if stored["sizes"]:  # First, so that it runs while the others are featurized.
            graphs = {n: Graph(folder / f"network-{n}.onnx", n <= BULK) for n in stored["sizes"]}
            components.append(networks(graphs=graphs, weight=stored["network_weight"]))
        for name in stored["linear"]:
            path = folder / f"linear-{name}"
            components.append(LinearModel.load(path, name, _read(path / "features.json")))
        return ExportedModel(
            _decoder(stored),
            _parser(folder, stored, preprocessor.settings),
            preprocessor,
            components,
            stored["familiarity"] and _familiarity(folder, stored["familiarity"]),
            stored["model_id"],
            stored["abstention"] and Abstention(**stored["abstention"]),
        )


def _read(path: Path) -> Any:
    return from_json(path.read_text("utf-8"))


def _decoder(stored: Mapping[str, Any]) -> decoding.Decoder:
    members = {"name": stored["task"], "roles": tuple(stored["roles"])}
    members |= {"threshold": stored["threshold"], "marked_spans": _marked_spans(stored)}
    members["span_order"] = stored["span_order"]
    kind = type("Task", (DECODERS[stored["decoder"]],), members)
    return kind(**{name: as_tuples(value) for name, value in stored["decoding"].items()})


def _marked_spans(stored: Mapping[str, Any]) -> int:
    return stored["examples"]["marked_spans"]


def _familiarity(folder: Path, stored: Mapping[str, Sequence[float]]) -> Familiarity:
    arrays = {name: np.array(values) for name, values in stored.items()}
    return OnnxFamiliarity(centres=np.zeros((0, 0)), **arrays, graph=Graph(folder / FAMILIARITY))


def _parser(folder: Path, stored: Mapping[str, Any], settings: ModelSettings) -> Parser:
    family, _, files = stored["parser"].partition(":")
    name = f"{family}:{folder / files}" if files else family
    parser = parser_for(name, stored["trees"], settings, _marked_spans(stored))
    return TreesOrParser(parser) if files else parser


def _embedder(
    folder: Path, stored: Mapping[str, Any], subword: Tokenizer | None
) -> tuple[Embedder, Callable[..., OnnxNetworks]]:
    """Returns the embedder, and what makes the networks that read its vectors."""
    match stored["vectors"]:
        case "random":
            return vectors.RandomVectors(stored["dim"]), OnnxNetworks
        case "subword":
            table = vectors.open_table(folder, stored["table"])
            return vectors.SubwordVectors(table, subword), OnnxNetworks
        case "static":
            from depcnn_jax.inference.runtime.static_vectors import open_static

            return open_static(folder, stored["int8"]), OnnxNetworks
        case _:
            from depcnn_jax.inference.runtime.transformer import open_transformer

            return open_transformer(folder, stored)


def _preprocessor(
    folder: Path, stored: Mapping[str, Any], embedder: Embedder, subword: Tokenizer | None
) -> Preprocessor:
    words = _read(folder / WORDS)
    return Preprocessor(
        ModelSettings.from_dict(stored["settings"]),
        Vocabulary(**words["vocabulary"], embedder=embedder),
        words["overlap"] and Overlap(**words["overlap"]),
        transformer=TransformerSettings(joint=stored["joint"]),
        spelling=subword and Spelling(subword),
        **stored["examples"],
    )
