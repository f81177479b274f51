"""Pretrained subword vectors that are installed with the package, and know every word.

Every export ships this file, so what only training and saving need is imported on use.
"""

import functools
import importlib.util
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from jaxtyping import Float

from depcnn_jax.inputs.embedders.base import Embedder, VectorOptions, WordVectors
from depcnn_jax.support.errors import require, unreadable
from depcnn_jax.support.terms import remembering
from depcnn_jax.trees.tree import Tree

_FOLDER = "subword"
_TABLE, _TOKENIZER = "table.safetensors", "tokenizer.json"
_IN_WORDLLAMA = {
    _TABLE: "weights/l2_supercat_256.safetensors",
    _TOKENIZER: "tokenizers/l2_supercat_tokenizer_config.json",
}
_SCALE = 0.5  # Gives a typical word the length that it has in GloVe, which the recipes suit.


class SubwordEmbedder(Embedder):
    """WordLlama's table. A word's vector is the sum of its lower-cased pieces' vectors.

    A character that the table lacks is spelt in bytes, so no word is unknown.
    """

    stored_as = _FOLDER

    def __init__(self, files: dict[str, Path], notice: str = "") -> None:
        from depcnn_jax.support.notices import subword_notice

        self._files = files
        self.notice = notice or subword_notice()
        self._use(*_read(files[_TABLE], files[_TOKENIZER]))

    def _use(self, table: Any, tokenizer: Any) -> None:
        self.table, self.tokenizer, self.dim = table, tokenizer, table.shape[1]
        self._vector = remembering(self._sum_of_pieces, 16_000)

    def __reduce__(self) -> tuple:
        return SubwordEmbedder, (self._files, self.notice)

    @classmethod
    def accepts(cls, name: str) -> bool:
        return name == "subword"

    @classmethod
    def identify(cls, name: str) -> str:
        from depcnn_jax.support.storage import files_digest

        return files_digest(_installed().values())

    @classmethod
    def open(cls, name: str, identity: str, trees: Sequence[Tree], options: VectorOptions) -> Self:
        return cls.installed()

    @classmethod
    @functools.cache
    def installed(cls) -> Self:
        """There is one, so that a run's folds and stages share the words that it has summed."""
        return cls(_installed())

    def save(self, folder: Path) -> None:
        from depcnn_jax.support.storage import link_or_copy

        (folder / _FOLDER).mkdir()
        for name, path in self._files.items():
            link_or_copy(path, folder / _FOLDER / name)

    @classmethod
    def load(cls, folder: Path, dim: int) -> Self:
        from depcnn_jax.support.notices import stored_notice

        return cls({name: folder / _FOLDER / name for name in _IN_WORDLLAMA}, stored_notice(folder))

    def find(self, words: Sequence[str]) -> tuple[list[str], WordVectors]:
        spellings = self.spell(words)
        return spellings, dict(zip(spellings, map(self._vector, spellings), strict=True))

    def _sum_of_pieces(self, word: str) -> Float[np.ndarray, " dim"]:
        rows = [self.table[piece].astype(np.float32) for piece in self.pieces(word)]
        return _SCALE * sum(rows[1:], rows[0]) if rows else np.zeros(self.dim, np.float32)

    def has_whole(self, word: str) -> bool:
        return self.tokenizer.token_to_id(f"▁{word}") is not None

    def whole_words(self) -> list[str]:
        return [piece[1:] for piece in self.tokenizer.get_vocab() if piece.startswith("▁")]

    def pieces(self, word: str) -> list[int]:
        # The model alone, so that a text that says "<s>" is only text. A lone mark of a word's
        # start, as before a digit or a Chinese character, says nothing of the word.
        tokens = self.tokenizer.model.tokenize(f"▁{word}".replace(" ", "▁"))
        return [token.id for token in tokens if token.value != "▁"]


def _installed() -> dict[str, Path]:
    """Finds the files without importing WordLlama, which would take a second."""
    require("wordllama", "wordllama", "name other vectors")
    package = Path(importlib.util.find_spec("wordllama").origin).parent  # type: ignore[union-attr, arg-type]
    return {name: package / inside for name, inside in _IN_WORDLLAMA.items()}


def _read(table: Path, tokenizer: Path) -> tuple[np.ndarray, Any]:
    from safetensors.numpy import load_file
    from tokenizers import Tokenizer

    with unreadable(str(table.parent), "copy the whole model again, or reinstall wordllama"):
        return load_file(table)["embedding.weight"], Tokenizer.from_file(str(tokenizer))
