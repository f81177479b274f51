"""All that an export runs only if it has a transformer, in the network or before it."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from tokenizers import Tokenizer

from depcnn_jax.inference.component import FeatureBatch
from depcnn_jax.inference.runtime.batching import Batching
from depcnn_jax.inference.runtime.graphs import Graph, started
from depcnn_jax.inference.runtime.networks import OnnxNetworks
from depcnn_jax.inference.runtime.vectors import open_table
from depcnn_jax.inputs.embedders.base import Embedder, WordVectors
from depcnn_jax.inputs.embedders.contextual import FlaxEmbedder
from depcnn_jax.transformer.dataset import PieceCapacity, PieceDataset
from depcnn_jax.transformer.pieces import Sequences, Shape
from depcnn_jax.transformer.tokenizing import Passage, PieceTokenizer
from depcnn_jax.trees.dataset import Capacity, Dataset

TRANSFORMER, WORD_STATES, TOKENIZER = "transformer.onnx", "word_states.onnx", "tokenizer.json"
_PIECES_PER_CALL = 512


class _Architecture(NamedTuple):
    dim: int


class OnnxTransformer:
    """Stands in for a `Pretrained`: padded rows of piece ids in, and each piece's state out."""

    def __init__(self, folder: Path, table: Any, window: int, prompt: str) -> None:
        self.table, self.architecture = table, _Architecture(table.shape[1])
        tokenizer = Tokenizer.from_file(str(folder / TOKENIZER))
        self.tokenizer = PieceTokenizer(tokenizer, window, prompt)
        self._graph, self._word_states = Graph(folder / TRANSFORMER), Graph(folder / WORD_STATES)

    def start(self, sequences: Sequences) -> Callable[[], Sequences]:
        """Starts on the sequences. The function that waits gives each piece its state as vector."""
        ids, lengths = sequences.ids[sequences.vector_rows], np.diff(sequences.bounds)

        def run(picks: Int[np.ndarray, " rows"]) -> tuple[np.ndarray, np.ndarray]:
            columns = np.arange(lengths[picks].max(initial=1))
            mask = columns < lengths[picks, None]
            pieces = np.where(mask, sequences.bounds[picks, None] + columns, 0)
            states = self._graph(
                "last_hidden_state",
                input_ids=ids[pieces].astype(np.int64),
                attention_mask=mask.astype(np.int64),
                token_type_ids=sequences.token_types[pieces].astype(np.int64),
            )
            return pieces[mask], states[mask]

        running = started([functools.partial(run, picks) for picks in _of_like_length(lengths)])

        def wait() -> Sequences:
            first = next(running)
            states = np.empty((len(ids), first[1].shape[1]), np.float32)
            for pieces, values in itertools.chain([first], running):
                states[pieces] = values
            return dataclasses.replace(sequences, vectors=states, vector_rows=np.arange(len(ids)))

        return wait

    def word_states(self, passages: Sequence[Passage]) -> list[Float[np.ndarray, "words dim"]]:
        """Returns each text's words' vectors."""
        sequences = self.start(self.tokenizer.sequences(list(zip(passages)), self.table))()
        bounds = np.cumsum([0, *(len(passage.spans) for passage in passages)])
        row = Shape(1, len(sequences.vector_rows))
        pieces = sequences.batch(np.arange(len(passages)), [row], bounds[:-1, None])
        states = sequences.vectors[np.ravel(pieces.vector_rows)]
        words = np.zeros(bounds[-1], np.int32)  # Only its size counts.
        vectors = self._word_states("vectors", states=states, pieces=pieces, words=words)
        return np.split(vectors, bounds[1:-1])


class PieceVectors(Embedder):
    """Those of a transformer that runs inside the network."""

    def __init__(self, transformer: Any) -> None:
        self.pretrained: Any = transformer
        self.dim = transformer.architecture.dim

    def find(self, words: Sequence[str]) -> tuple[list[str], WordVectors]:
        spellings = self.spell(words)
        vectors = self.pretrained.tokenizer.word_vectors(spellings, self.pretrained.table)
        return spellings, dict(zip(spellings, vectors, strict=True))


class FrozenVectors(FlaxEmbedder):
    """The states of a transformer that runs before the network."""

    def __init__(self, transformer: Any) -> None:
        super().__init__(transformer, identity="", notice="")

    def _check_room(self, words: int) -> None:
        """Prediction holds only a chunk of texts."""


class PieceBatching(Batching):
    """Lays a batch's pieces in one row, which is as long as its rows of nodes."""

    def _capacity(self, dataset: Dataset, size: int) -> Capacity:
        return PieceCapacity(super()._capacity(dataset, size).sizes, [Shape(1, size)])

    def _needs(self, dataset: Dataset) -> list[Int[np.ndarray, " examples"]]:
        assert isinstance(dataset, PieceDataset)
        links = np.diff(dataset.sequences.link_bounds) // 2 + 1
        return [*super()._needs(dataset), dataset.lengths, links]


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class TransformerNetworks(OnnxNetworks):
    """Runs graphs that start from the transformer's states."""

    transformer: OnnxTransformer
    batching = PieceBatching()

    def start(self, batches: Iterable[FeatureBatch]) -> Iterator[Float[np.ndarray, "rows outputs"]]:
        """Uses no threads, as the batches wait for the states and little is then left to do."""
        return (self._run("logits", *batch) for batch in batches)

    def _batches(self, dataset: Dataset) -> Iterator[FeatureBatch]:
        """Starts the transformer at once, and packs each batch when asked."""
        assert isinstance(dataset, PieceDataset)
        in_context, pack = self.transformer.start(dataset.sequences), super()._batches

        def batches() -> Iterator[FeatureBatch]:
            yield from pack(dataclasses.replace(dataset, sequences=in_context()))

        return batches()


def open_transformer(
    folder: Path, stored: Mapping[str, Any]
) -> tuple[Embedder, Callable[..., OnnxNetworks]]:
    """Returns the embedder, and what makes the networks that read its vectors."""
    table = open_table(folder, stored["table"])
    transformer = OnnxTransformer(folder, table, **stored["transformer"])
    if stored["vectors"] == "frozen":
        return FrozenVectors(transformer), OnnxNetworks
    networks = functools.partial(TransformerNetworks, transformer=transformer)
    return PieceVectors(transformer), networks


def _of_like_length(lengths: Int[np.ndarray, " sequences"]) -> Iterator[np.ndarray]:
    """Groups sequences so that little of a call is padding."""
    order = np.argsort(-lengths, kind="stable")
    while len(order):
        longest = max(lengths[order[0]], 1)
        picks = order[: max(_PIECES_PER_CALL // longest, 1)]
        picks = picks[(lengths[picks] >= 0.75 * longest) | (longest <= 8)]
        yield picks
        order = order[len(picks) :]
