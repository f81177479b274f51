"""Contextual vectors: the last states of a frozen transformer, one for each word of a text."""

import collections
import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from jaxtyping import Float

from depcnn_jax.inputs.embedders.base import EmbeddedTexts, Embedder, WordVectors
from depcnn_jax.inputs.text.cache import TextCache
from depcnn_jax.inputs.text.chunks import chunks
from depcnn_jax.inputs.text.passages import passage
from depcnn_jax.support.notices import stored_notice
from depcnn_jax.support.progress import progress
from depcnn_jax.trees.errors import UserError
from depcnn_jax.trees.tree import Tree

if TYPE_CHECKING:
    from depcnn_jax.transformer.pretrained import Pretrained

_COPIES = 3  # Of a corpus's states, while a trainer puts them on its device.

States = Float[np.ndarray, "words dim"]
TextKey = tuple[str, ...]  # A running text, and then its words.


class ContextualEmbedder(Embedder):
    """Computes each distinct text's states once. A subclass runs the transformer.

    Args:
        identity: Names the states in the cache. Without it, none are kept.
    """

    is_contextual = True

    def __init__(self, identity: str) -> None:
        self._identity = identity
        self._cache = TextCache("states", identity, compress=False) if identity else None

    def compute(self, trees: Sequence[Tree]) -> Iterable[States]:
        """Runs the transformer on some texts, none of them empty."""
        raise NotImplementedError

    def find(self, words: Sequence[str]) -> tuple[list[str], WordVectors]:
        """Reads each word as a text of its own."""
        spellings = self.spell(words)
        wanted = list(filter(None, spellings))
        states = self.states([Tree.chain((word,)) for word in wanted])
        return spellings, {word: rows[0] for word, rows in zip(wanted, states, strict=True)}

    def embed(self, trees: Sequence[Tree], lengths: Sequence[int], seed: int) -> EmbeddedTexts:
        """A word has a row for each place that it has in a distinct text."""
        row_words = [""]
        blocks = [np.zeros((1, self.dim), np.float32)]
        starts: dict[TextKey, int] = {}
        places = []
        for tree, length, states in zip(trees, lengths, self.states(trees), strict=True):
            key, words = _key(tree), tree.words[:length]
            if key not in starts:
                starts[key] = len(row_words)
                count = sum(map(bool, words))
                row_words += tree.tokens[:count]
                blocks.append(states[:count])
            row = itertools.count(starts[key])
            places += [next(row) if word else 0 for word in words]
        rows = np.array(places, np.int32)
        return EmbeddedTexts(self.spell(row_words), np.concatenate(blocks), rows)

    def prepare(self, trees: Sequence[Tree]) -> None:
        self.states(trees)

    def states(self, trees: Sequence[Tree]) -> list[States]:
        """Returns a vector for each word of each text: the mean of its pieces' states."""
        keys = list(map(_key, trees))
        wanted = {key: tree for key, tree in zip(keys, trees, strict=True) if tree.words}
        self._check_room(sum(len(key) - 1 for key in wanted))
        by_key: dict[Any, States] = {}
        if self._cache:
            for key, value in self._cache.read(wanted):
                by_key[key] = np.frombuffer(value, "<f4").reshape(-1, self.dim)

        missing = sorted((key for key in wanted if key not in by_key), key=len)
        with progress("Texts through the transformer", len(missing)) as advance:
            for chunk in chunks(missing):
                by_key |= zip(chunk, self.compute([wanted[key] for key in chunk]), strict=True)
                if self._cache:
                    self._cache.write({key: by_key[key].astype("<f4").tobytes() for key in chunk})
                advance(len(chunk))
        return [by_key.get(key, np.zeros((0, self.dim), np.float32)) for key in keys]

    def _check_room(self, words: int) -> None:
        import psutil

        needed = _COPIES * words * self.dim * 4
        memory = psutil.virtual_memory().total
        if needed > memory:
            raise UserError(
                f"the contextual vectors of {words:,} words need {needed / 1e9:.1f} GB, and there "
                f"are {memory / 1e9:.1f}; use fewer texts or a narrower model, or set "
                "transformer.tune, which keeps none"
            )


class FlaxEmbedder(ContextualEmbedder):
    """The states of one of the families that run in Flax, which read the running text."""

    stored_as = "frozen_transformer"

    def __init__(self, pretrained: "Pretrained", identity: str, notice: str) -> None:
        super().__init__(identity)
        self.transformer, self.notice, self.dim = pretrained, notice, pretrained.architecture.dim

    def __reduce__(self) -> tuple:
        return FlaxEmbedder, (self.transformer, self._identity, self.notice)

    def save(self, folder: Path) -> None:
        self.transformer.save(folder / self.stored_as, with_weights=True)

    @classmethod
    def load(cls, folder: Path, dim: int) -> Self:
        from depcnn_jax.transformer.pretrained import Pretrained  # An export has its own.

        return cls(Pretrained(folder / cls.stored_as), "", stored_notice(folder))

    def log_coverage(self, counts: collections.Counter[str]) -> None:
        from depcnn_jax.transformer.pretrained import log_prompt

        log_prompt(self.transformer.tokenizer.prompt)

    def compute(self, trees: Sequence[Tree]) -> Iterable[States]:
        by_node = self.transformer.word_states(list(map(passage, trees)))
        for tree, states in zip(trees, by_node, strict=True):
            yield states[np.array(list(map(bool, tree.words)))]


def _key(tree: Tree) -> TextKey:
    return tree.text, *tree.tokens
