"""Explanations as plain values, which a notebook displays."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from depcnn_jax.inference.explaining.rendering import render
from depcnn_jax.trees.tree import SPAN_FEATURES, Tree


@dataclasses.dataclass(frozen=True)
class ExplainedText:
    """The nodes that the model read of one text. Each list has an entry for each node.

    Attributes:
        role: `text`, or in a pair `text1`, `text2`, `query` or `candidate`.
        words: The words, with "" for a constituency tree's inner nodes.
        parents: Each node's head, or -1.
        relations: Each node's relation to its head.
        depths: Each node's depth, from 1.
        words_cut: How many more words the text had, beyond the model's length.
        contributions: What each word adds to the explanation's `measure`.
        depth_weights: depCNN's weights. They follow from depths alone, and are not importance.
        pooled_shares: The proportion of TBCNN's pooled features that each node wins.
        spans: The nodes of each marked span, if the model reads any.
        path: With two spans, the nodes that lead through the tree from the first to the second.
    """

    role: str
    words: Sequence[str]
    parents: Sequence[int]
    relations: Sequence[str]
    depths: Sequence[int]
    words_cut: int
    contributions: Sequence[float]
    depth_weights: Sequence[float] | None = None
    pooled_shares: Sequence[float] | None = None
    spans: Sequence[Sequence[int]] | None = None
    path: Sequence[int] | None = None

    @classmethod
    def of(
        cls, role: str, parsed: Tree, tree: Tree, values: Mapping[str, Any], marked_spans: int = 0
    ) -> "ExplainedText":
        """Joins what the model saw of a parse, and the arrays of values for its leading nodes."""
        read = len(values["contributions"])
        parents = [head if head < read else -1 for head in tree.parents[:read]]
        spans = [
            [node for node, mark in enumerate(tree.features.get(name, ())[:read]) if mark]
            for name in SPAN_FEATURES[:marked_spans]
        ]
        return cls(
            role,
            list(tree.words[:read]),
            parents,
            list(tree.relations[:read]),
            list(tree.depths[:read]),
            len(parsed.tokens) - sum(map(bool, tree.words[:read])),
            **{name: array.tolist() for name, array in values.items()},
            spans=spans or None,
            path=shortest_path(parents, *spans) if len(spans) == 2 else None,
        )


def shortest_path(parents: Sequence[int], first: Sequence[int], second: Sequence[int]) -> list[int]:
    """Returns the nodes from one span to another. Between sentences, it steps from root to root.

    >>> shortest_path([1, 2, -1, 4, 2], first=[0, 1], second=[3])
    [1, 2, 4, 3]
    """
    neighbours = collections.defaultdict(list)  # All roots hang from -1.
    for node, head in enumerate(parents):
        neighbours[node].append(head)
        neighbours[head].append(node)
    routes: dict[int, int | None] = dict.fromkeys(second)  # Each node's next step to the second.
    waiting, ends = collections.deque(second), set(first)
    while waiting and waiting[0] not in ends:
        node = waiting.popleft()
        unseen = [other for other in neighbours[node] if other not in routes]
        routes |= dict.fromkeys(unseen, node)
        waiting += unseen
    path, step = [], waiting[0] if waiting else None
    while step is not None:
        path += [step] * (step >= 0)
        step = routes[step]
    return path


@dataclasses.dataclass(frozen=True)
class Explanation:
    """Why one text or pair got its prediction.

    Attributes:
        prediction: With `probabilities`, as `predict` gives them.
        texts: The text, or the pair's two. With an empty text there is none.
        overlap: What the overlap features add, if the model has them.
        label: The right answer, where it is known.
        measure: What the contributions add up to, in words.
        marks_error: What is wrong with the text's marks, if that is why it has no prediction.
    """

    prediction: Any
    probabilities: Mapping[str, float] | None
    texts: Sequence[ExplainedText]
    overlap: float | None = None
    label: Any = None
    measure: str = ""
    marks_error: str | None = None

    def _repr_html_(self) -> str:
        return Explanations([self])._repr_html_()


def as_dict(explanation: Explanation) -> dict[str, Any]:
    """Does what `dataclasses.asdict` does, without copying every number in turn."""
    return vars(explanation) | {"texts": [dict(vars(text)) for text in explanation.texts]}


class Explanations(list[Explanation]):
    """A list of explanations."""

    def to_html(self) -> str:
        """Returns a whole page, which needs no other file."""
        return self._page("explain.html")

    def _repr_html_(self) -> str:
        return self._page("notebook.html")

    def _page(self, template: str) -> str:
        values = list(map(as_dict, self))
        measure = self[0].measure if self else ""
        return render(template, explanations=values, explained_as=measure or "the prediction")
