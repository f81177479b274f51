"""Parses on disk, keyed by the text and the parser's identity."""

import json
import sys
from collections.abc import Mapping, Sequence

from depcnn_jax.text.cache import Sentence, TextCache
from depcnn_jax.text.tree import Tree


class ParseCache:
    """The trees of one parser."""

    def __init__(self, identity: str) -> None:
        self._cache = TextCache("parses", identity, compress=True)

    def read(self, sentences: Sequence[Sentence]) -> dict[Sentence, Tree]:
        """Returns the trees that the cache has."""
        return {sentence: _load(value) for sentence, value in self._cache.read(sentences)}

    def write(self, trees: Mapping[Sentence, Tree]) -> None:
        self._cache.write({sentence: _dump(tree) for sentence, tree in trees.items()})


def _dump(tree: Tree) -> bytes:
    return json.dumps([tree.parents, tree.words, tree.relations, tree.tags]).encode()


def _load(value: bytes) -> Tree:
    parents, *columns = json.loads(value)
    # Sharing equal strings keeps a corpus of millions of words small.
    words, relations, tags = (list(map(sys.intern, column)) for column in columns)
    return Tree(words, parents, relations, tags)
