"""Word vectors with no pretraining: random ones for the network to train, and skip-gram's."""

import dataclasses
import importlib.metadata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Self

import numpy as np

from depcnn_jax.inputs.embedders.base import Embedder, VectorOptions
from depcnn_jax.inputs.embedders.static import StaticEmbedder, indexed
from depcnn_jax.inputs.embedders.static_sources import ALTERNATIVE
from depcnn_jax.inputs.embedders.vector_files import Entry
from depcnn_jax.inputs.text.copies import rare_words
from depcnn_jax.support.errors import require
from depcnn_jax.support.storage import digest
from depcnn_jax.trees.errors import UserError
from depcnn_jax.trees.tree import Tree

# The depCNN paper's window and count. One worker makes the vectors the same every time.
_WORD2VEC = {"sg": 1, "window": 5, "min_count": 5, "workers": 1, "seed": 0}
_SKIPGRAM_WORDS = 5_000_000
_NOTICE = "vectors.sqlite holds word vectors that were learnt from the training texts alone."


@dataclasses.dataclass(frozen=True)
class RandomEmbedder(Embedder):
    """Starts every word from its random vector."""

    dim: int

    @classmethod
    def accepts(cls, name: str) -> bool:
        return not name

    @classmethod
    def identify(cls, name: str) -> str:
        return ""

    @classmethod
    def open(cls, name: str, identity: str, trees: Sequence[Tree], options: VectorOptions) -> Self:
        return cls(options.dim)

    @classmethod
    def load(cls, folder: Path, dim: int) -> Self:
        return cls(dim)


class SkipgramEmbedder(StaticEmbedder):
    """A table that word2vec learns from the training texts. It omits a single text's words."""

    reads_training_texts = True

    @classmethod
    def accepts(cls, name: str) -> bool:
        return name == "skipgram"

    @classmethod
    def locate(cls, name: str) -> str:
        return name

    @classmethod
    def identify(cls, name: str) -> str:
        require("gensim", "gensim", ALTERNATIVE)
        return digest([importlib.metadata.version("gensim"), _WORD2VEC])

    @classmethod
    def open(cls, name: str, identity: str, trees: Sequence[Tree], options: VectorOptions) -> Self:
        sentences = list(dict.fromkeys(tree.tokens for tree in trees))
        rare = rare_words(trees)
        key = [identity, options.dim, sentences, sorted(rare)]
        return cls(indexed(name, key, _skipgram(sentences, rare, options.dim)), _NOTICE)


def _skipgram(texts: Sequence[Sequence[str]], rare: set[str], dim: int) -> Iterator[Entry]:
    require("gensim", "gensim", ALTERNATIVE)
    from gensim.models import Word2Vec

    sentences = [[word.lower() for word in text] for text in texts]
    model = Word2Vec(vector_size=dim, **_WORD2VEC)
    model.build_vocab(sentences)
    kept = [word for word in model.wv.index_to_key if word not in rare]
    if not kept:
        raise UserError(
            f"no word occurs {model.min_count} times in the training texts and in two of them, as "
            f"skipgram needs; add texts, or {ALTERNATIVE}"
        )
    # A small corpus needs many passes to see enough words.
    passes = np.clip(_SKIPGRAM_WORDS // model.corpus_total_words, 5, 50)
    model.train(sentences, total_examples=len(sentences), epochs=int(passes))
    yield from (([word], model.wv[word]) for word in kept)
