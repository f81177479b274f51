"""An export's transformer: padded rows of piece ids in, and each piece's state out."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from tokenizers import Tokenizer

from depcnn_jax.inference.runtime.graphs import Graph, started
from depcnn_jax.transformer.pieces import Sequences, Shape
from depcnn_jax.transformer.tokenizing import Passage, PieceTokenizer

TRANSFORMER, WORD_STATES, TOKENIZER = "transformer.onnx", "word_states.onnx", "tokenizer.json"
_PIECES_PER_CALL = 512


class _Architecture(NamedTuple):
    dim: int


class OnnxTransformer:
    """Has what the preprocessor and the embedders use of a `Pretrained`."""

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


def _of_like_length(lengths: Int[np.ndarray, " sequences"]) -> Iterator[np.ndarray]:
    """Groups sequences so that little of a call is padding."""
    order = np.argsort(-lengths, kind="stable")
    while len(order):
        longest = max(lengths[order[0]], 1)
        picks = order[: max(_PIECES_PER_CALL // longest, 1)]
        picks = picks[(lengths[picks] >= 0.75 * longest) | (longest <= 8)]
        yield picks
        order = order[len(picks) :]
