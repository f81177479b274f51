"""A tree as a transformer reads it."""

from depcnn_jax.inputs.text.alignment import joined, node_spans
from depcnn_jax.transformer.tokenizing import Passage
from depcnn_jax.trees.tree import SPAN_FEATURES, Tree


def passage(tree: Tree, max_words: int | None = None, marked_spans: int = 0) -> Passage:
    """Returns the text as it was typed, up to the end of `max_words`, with a span for each node.

    Words that came without their text are joined as they would be typed.

    >>> passage(Tree(["It", "is", "n't", "!"], [1, -1, 1, 1]))
    Passage(text="It isn't!", spans=[(0, 2), (3, 5), (5, 8), (8, 9)], marks=())
    """
    text = tree.text or joined(tree.tokens)
    spans = node_spans(tree, text)[: tree.nodes_within(max_words or len(tree.words))]
    marks = tuple(
        {node for node, is_marked in enumerate(tree.features.get(name, ())) if is_marked}
        for name in SPAN_FEATURES[:marked_spans]
    )
    return Passage(text[: spans[-1][1]] if len(spans) < len(tree.words) else text, spans, marks)
