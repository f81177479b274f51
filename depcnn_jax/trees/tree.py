"""The one tree type, for dependency and binary constituency trees alike."""

import copy
import dataclasses
import functools
import itertools
import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from depcnn_jax.trees.errors import UserError

TreeKind = Literal["dependency", "constituency"]
SPAN_FEATURES = ("span1", "span2")  # 1 at each word of the first marked span, and of the second.


@dataclasses.dataclass(frozen=True, slots=True)
class Tree:
    """The parse of one text. With several sentences it is a forest.

    A binary constituency tree lies in reading order: left subtree, node, right subtree. Its inner
    nodes have the word "", and a node's relation is its side.

    Attributes:
        words: Each node's word.
        parents: Each node's head, counted from 0, or -1 for a root. A node that heads itself, as
            in spaCy, is a root too, and is given -1.
        relations: Each node's relation to its head. Optional.
        tags: Parts of speech, or the labels of a constituency tree's brackets. Optional.
        text: The string that was parsed, in its own case, if there was one. A transformer reads it.
        features: By name, a number for each node, such as whether it is in a marked span.
        depths: Computed: 1 at a root, and one more at each child.

    >>> Tree(["the", "cat", "sat"], [1, 2, -1]).depths
    (3, 2, 1)
    """

    words: Sequence[str]
    parents: Sequence[int]
    relations: Sequence[str] = ()
    tags: Sequence[str] = ()
    text: str = dataclasses.field(default="", repr=False, compare=False)
    features: Mapping[str, Sequence[float]] = dataclasses.field(
        default_factory=dict, repr=False, hash=False
    )
    depths: Sequence[int] = dataclasses.field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        for name in ("words", "parents", "relations", "tags"):
            values = tuple(getattr(self, name))
            if not values and name != "parents":
                values = ("",) * len(self.words)
            if len(values) != len(self.words):
                raise self._error(f"{len(values)} {name} for {len(self.words)} words")
            object.__setattr__(self, name, values)
        object.__setattr__(self, "features", self._checked_features(self.features))
        if any(map(operator.eq, self.parents, itertools.count())):
            parents = (-1 if head == node else head for node, head in enumerate(self.parents))
            object.__setattr__(self, "parents", tuple(parents))
        object.__setattr__(self, "depths", self._find_depths())

    @classmethod
    def chain(cls, words: tuple[str, ...], text: str = "") -> "Tree":
        """Hangs each word from the one before. This skips the checks, which a chain passes."""
        tree = object.__new__(cls)
        for name, values in (
            ("words", words),
            ("text", text),
            ("features", {}),
            *_chain_of(len(words)),
        ):
            object.__setattr__(tree, name, values)
        return tree

    def with_text(self, text: str) -> "Tree":
        tree = copy.copy(self)
        object.__setattr__(tree, "text", text)
        return tree

    def with_features(self, features: Mapping[str, Sequence[float]]) -> "Tree":
        """Returns a copy that has these features too."""
        tree = copy.copy(self)
        object.__setattr__(tree, "features", {**self.features, **self._checked_features(features)})
        return tree

    def replace(self, **fields: Any) -> "Tree":
        """Returns a copy with other values in some fields, which keeps its text and features."""
        return dataclasses.replace(self, **fields)

    @property
    def tokens(self) -> tuple[str, ...]:
        """The words of the text, without a constituency tree's inner nodes."""
        return tuple(word for word in self.words if word)

    @property
    def word_set(self) -> set[str]:
        """The distinct words, lower-cased, as two texts are compared by."""
        return {word.lower() for word in self.words if word}

    def is_a(self, kind: TreeKind) -> bool:
        """Tells whether the tree is of that kind. A lone word is of both."""
        if kind == "dependency":
            return all(self.words)
        # Each inner node must have one child before it and one after, and a word must have none.
        edges = sorted((head, node > head) for node, head in enumerate(self.parents) if head >= 0)
        inner = [node for node, word in enumerate(self.words) if not word]
        return edges == list(itertools.product(inner, (False, True)))

    def nodes_within(self, max_words: int) -> int:
        """Counts the leading nodes that remain when the text is cut to `max_words`."""
        if len(self.words) <= max_words:
            return len(self.words)
        ends = [node + 1 for node, word in enumerate(self.words) if word]
        return ends[:max_words][-1]

    def _checked_features(self, features: Mapping[str, Sequence[float]]) -> dict[str, tuple]:
        checked = {}
        for name, given in features.items():
            try:
                values = checked[name] = tuple(map(float, given))
            except (TypeError, ValueError):
                values = (math.nan,)
            if not all(map(math.isfinite, values)):
                raise self._error(f"a value of {name} that is no finite number")
            if len(values) != len(self.words):
                raise self._error(f"{len(values)} values of {name} for {len(self.words)} words")
        return checked

    def _find_depths(self) -> tuple[int, ...]:
        size = len(self.parents)
        if size and not -1 <= min(self.parents) <= max(self.parents) < size:
            raise self._error("a head that is out of range")
        depths = [0] * (size + 1)  # The extra entry is what a root's -1 reads.
        for node in range(size):
            path = []
            while node >= 0 and not depths[node]:
                path.append(node)
                node = self.parents[node]
                if len(path) > size:
                    raise self._error("a cycle among its heads")
            for depth, below in enumerate(reversed(path), depths[node] + 1):
                depths[below] = depth
        return tuple(depths[:size])

    def _error(self, fault: str) -> UserError:
        return UserError(f"the sentence {quote(' '.join(self.tokens))} has {fault}; mend its tree")


# A raw string, a sentence that is already split into words, or a parse.
Text = str | Sequence[str] | Tree


def as_string(text: Text) -> str:
    """Spells out any form of a text."""
    if isinstance(text, str):
        return text
    return " ".join(text.tokens if isinstance(text, Tree) else text)


def quote(string: str) -> str:
    """Shows the start of a text in an error message."""
    return repr(string if len(string) <= 60 else string[:57] + "...")


def tree_stats(trees: Sequence[Tree]) -> dict[str, int]:
    """Returns the words of a text or a pair, and the depth of its deepest node."""
    depth = max(max(tree.depths, default=0) for tree in trees)
    return {"length": sum(len(tree.tokens) for tree in trees), "depth": depth}


def child_sides(parents: Sequence[int]) -> list[str]:
    """Returns the relations of a binary tree in reading order. A root has ""."""
    sides = [""] * len(parents)
    for node, head in enumerate(parents):
        if head >= 0:
            sides[node] = "left" if node < head else "right"
    return sides


def forest(trees: Iterable[Tree]) -> Tree:
    """Joins the trees of a text's sentences."""
    words: list[str] = []
    parents: list[int] = []
    relations: list[str] = []
    tags: list[str] = []
    trees = list(trees)
    features: dict[str, list[float]] = {name: [] for tree in trees for name in tree.features}
    for tree in trees:
        parents += [head + len(words) if head >= 0 else -1 for head in tree.parents]
        words += tree.words
        relations += tree.relations
        tags += tree.tags
        for name, values in features.items():
            values += tree.features.get(name, (0,) * len(tree.words))
    return Tree(words, parents, relations, tags, features=features)


@functools.lru_cache(maxsize=256)
def _chain_of(size: int) -> list[tuple[str, Sequence[Any]]]:
    tree = Tree(["_"] * size, range(-1, size - 1), ["next"] * size)
    return [(name, getattr(tree, name)) for name in ("parents", "relations", "tags", "depths")]
