"""An export's word vectors: the model's own embedders, on the export's files."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from depcnn_jax.inputs.embedders.base import Embedder
from depcnn_jax.inputs.embedders.subword import SubwordEmbedder
from depcnn_jax.support.quantized import QuantizedTable

WEIGHTS, SUBWORD_TOKENIZER = "weights.bin", "subword.json"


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
