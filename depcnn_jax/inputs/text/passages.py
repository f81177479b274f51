"""A tree as a transformer reads it."""

from depcnn_jax.inputs.text.alignment import joined, node_spans
from depcnn_jax.transformer.tokenizing import Passage
from depcnn_jax.trees.tree import Tree


def passage(tree: Tree, max_words: int | None = None) -> Passage:
    """Returns the text as it was typed, up to the end of `max_words`, with a span for each node.

    Words that came without their text are joined as they would be typed.

    >>> passage(Tree(["It", "is", "n't", "!"], [1, -1, 1, 1]))
    Passage(text="It isn't!", spans=[(0, 2), (3, 5), (5, 8), (8, 9)])
    """
    text = tree.text or joined(tree.tokens)
    spans = node_spans(tree, text)[: tree.nodes_within(max_words or len(tree.words))]
    return Passage(text[: spans[-1][1]] if len(spans) < len(tree.words) else text, spans)
