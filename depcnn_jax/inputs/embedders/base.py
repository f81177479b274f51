"""The interface behind which every kind of word vector stands."""

import collections
import hashlib
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int

from depcnn_jax.settings import TransformerSettings
from depcnn_jax.trees.tree import Tree

if TYPE_CHECKING:
    from depcnn_jax.transformer.pretrained import Pretrained

WordVectors = dict[str, Float[np.ndarray, " dim"]]


class VectorOptions(NamedTuple):
    """The settings that some kinds of vectors depend on.

    Attributes:
        dim: The width of those that have no pretraining.
        pooled: Whether the encoder takes a transformer's own vector for a text.
    """

    dim: int = 0
    transformer: TransformerSettings = TransformerSettings()
    pooled: bool = False


class EmbeddedTexts(NamedTuple):
    """The spelling and the vector of each distinct word of some trees, and each node's row."""

    spellings: Sequence[str]
    vectors: Float[np.ndarray, "distinct dim"]
    rows: Int[np.ndarray, " nodes"]


class Embedder:
    """Gives every word its starting vector. The network's `Embedding` may train an offset to it.

    Attributes:
        dim: The width of the vectors.
        notice: Their source and licence, for a saved model's NOTICE.txt, if they come from others.
        pretrained: The transformer that runs inside the network, if its pieces are these.
        stored_as: The name of its file or folder in a saved model, if it needs one.
        reads_training_texts: Whether `open` needs them, so that each split has its own vectors.
        is_contextual: Whether a word's vector is computed from its whole text.
    """

    dim: int
    notice: str = ""
    pretrained: "Pretrained | None" = None
    stored_as: ClassVar[str | None] = None
    reads_training_texts: ClassVar[bool] = False
    is_contextual: ClassVar[bool] = False

    # Getting one, from the value of the config key `vectors`.

    @classmethod
    def accepts(cls, name: str) -> bool:
        """Tells whether the name is for this kind of embedder."""
        return False

    @classmethod
    def locate(cls, name: str) -> str:
        """Returns the name with any path in it made absolute."""
        return name

    @classmethod
    def identify(cls, name: str) -> str:
        """Returns a hash of the vectors' content, or fails at once if they cannot be had."""
        raise NotImplementedError

    @classmethod
    def open(
        cls, name: str, identity: str, trees: Sequence[Tree], options: VectorOptions
    ) -> "Embedder":
        """Opens the vectors, converting them into the cache on first use."""
        raise NotImplementedError

    # Keeping one in a model folder.

    def save(self, folder: Path) -> None:
        """Writes `folder / stored_as`."""

    @classmethod
    def load(cls, folder: Path, dim: int) -> Self:
        raise NotImplementedError

    # Using one.

    def find(self, words: Sequence[str]) -> tuple[list[str], WordVectors]:
        """Returns the spelling that each word goes by, and the pretrained vectors of those."""
        return self.spell(words), {}

    def spell(self, words: Sequence[str]) -> list[str]:
        return [word.lower() for word in words]

    def has_whole(self, word: str) -> bool:
        """Tells whether pretraining knew the word as such, so that it is no typo."""
        return False

    def whole_words(self) -> list[str]:
        """Lists the words that have a row of their own in a stored table."""
        return []

    def lookup(
        self, words: Sequence[str], seed: int
    ) -> tuple[list[str], Float[np.ndarray, "words dim"]]:
        """Returns each word's spelling, and its vector out of context. "" gets zeros.

        The vector is the pretrained one, or else drawn from U(-0.25, 0.25) by a hash of the word.
        """
        spellings, pretrained = self.find(words)
        vectors = np.zeros((len(words), self.dim), np.float32)
        for row, word in enumerate(spellings):
            if not word:
                continue
            vectors[row] = (
                pretrained[word] if word in pretrained else self._random_vector(word, seed)
            )
        return spellings, vectors

    def embed(self, trees: Sequence[Tree], lengths: Sequence[int], seed: int) -> EmbeddedTexts:
        """Returns the vectors of the first `lengths` nodes of each tree. Row 0 is that of ""."""
        kept = (tree.words[:length] for tree, length in zip(trees, lengths, strict=True))
        rows = collections.defaultdict(itertools.count(1).__next__, {"": 0})
        places = np.fromiter(map(rows.__getitem__, itertools.chain.from_iterable(kept)), np.int32)
        return EmbeddedTexts(*self.lookup(list(rows), seed), places)

    def prepare(self, trees: Sequence[Tree]) -> None:
        """Puts into the cache whatever `embed` would have to work out for these trees."""

    def log_coverage(self, counts: collections.Counter[str]) -> None:
        """Says how many of the training words have a pretrained vector, if some may not."""

    def _random_vector(self, word: str, seed: int) -> Float[np.ndarray, " dim"]:
        # Saved models rely on these values, and NumPy does not promise stable random streams.
        noise = hashlib.shake_128(f"{seed} {word}".encode()).digest(2 * self.dim)
        return (np.frombuffer(noise, "<i2") + 0.5) / 2**17
