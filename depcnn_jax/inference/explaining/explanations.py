"""Explanations as plain values, which a notebook displays."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from depcnn_jax.inference.explaining.rendering import render
from depcnn_jax.trees.tree import Tree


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

    @classmethod
    def of(cls, role: str, tree: Tree, values: Mapping[str, Any]) -> "ExplainedText":
        """Joins a tree and the arrays of values for its leading nodes."""
        read = len(values["contributions"])
        return cls(
            role,
            list(tree.words[:read]),
            [head if head < read else -1 for head in tree.parents[:read]],
            list(tree.relations[:read]),
            list(tree.depths[:read]),
            sum(map(bool, tree.words[read:])),
            **{name: array.tolist() for name, array in values.items()},
        )


@dataclasses.dataclass(frozen=True)
class Explanation:
    """Why one text or pair got its prediction.

    Attributes:
        prediction: With `probabilities`, as `predict` gives them.
        texts: The text, or the pair's two. With an empty text there is none.
        overlap: What the overlap features add, if the model has them.
        label: The right answer, where it is known.
        measure: What the contributions add up to, in words.
    """

    prediction: Any
    probabilities: Mapping[str, float] | None
    texts: Sequence[ExplainedText]
    overlap: float | None = None
    label: Any = None
    measure: str = ""

    def _repr_html_(self) -> str:
        return Explanations([self])._repr_html_()


class Explanations(list[Explanation]):
    """A list of explanations."""

    def to_html(self) -> str:
        """Returns a whole page, which needs no other file."""
        return self._page("explain.html")

    def _repr_html_(self) -> str:
        return self._page("notebook.html")

    def _page(self, template: str) -> str:
        values = list(map(dataclasses.asdict, self))
        measure = self[0].measure if self else ""
        return render(template, explanations=values, explained_as=measure or "the prediction")
