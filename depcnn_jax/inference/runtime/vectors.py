"""An export's word vectors: the model's own embedders, on the export's files."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from depcnn_jax.inputs.embedders.base import Embedder, WordVectors
from depcnn_jax.inputs.embedders.contextual import FlaxEmbedder
from depcnn_jax.inputs.embedders.static import StaticEmbedder
from depcnn_jax.inputs.embedders.subword import SubwordEmbedder
from depcnn_jax.support.quantized import QuantizedTable

WEIGHTS, SUBWORD_TOKENIZER, STATIC_TABLE = "weights.bin", "subword.json", "vectors.sqlite"


def open_table(folder: Path, places: Sequence[Mapping[str, Any]]) -> Any:
    """Maps a table in the weights' file, which is read only as far as it is used.

    Args:
        places: Where it lies, or in eight bits, where its levels and its scales do.
    """
    arrays: list[Any] = [
        np.asarray(np.memmap(folder / WEIGHTS, at["dtype"], "r", at["offset"], tuple(at["shape"])))
        for at in places
    ]
    return arrays[0] if len(arrays) == 1 else QuantizedTable(*arrays)


class RandomVectors(Embedder):
    def __init__(self, dim: int) -> None:
        self.dim = dim


class SubwordVectors(SubwordEmbedder):
    def __init__(self, table: Any, tokenizer: Any) -> None:
        self._use(table, tokenizer)


class QuantizedStaticVectors(StaticEmbedder):
    """Each vector is stored as its scale in float32, and then its levels in int8."""

    def _decoded(self, stored: bytes) -> Float[np.ndarray, " dim"]:
        return np.frombuffer(stored, "<f4", 1) * np.frombuffer(stored, np.int8, offset=4)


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

    def _check_capacity(self, words: int) -> None:
        """Prediction holds only a chunk of texts."""
