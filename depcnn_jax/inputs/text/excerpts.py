"""The stretches of a text that could each be a message by itself, as trees of their own."""

import bisect
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from depcnn_jax.inputs.text.alignment import Span, joined, node_spans
from depcnn_jax.inputs.text.brackets import child_sides, subtree
from depcnn_jax.trees.tree import Tree

# A sentence keeps its stop, as it would alone. A comma or a conjunction belongs to neither side.
_BOUNDARY = re.compile(
    r"""(?xi)
      (?<=[.?!…؟।]) \s+ | (?<=[。\uff01\uff1f]) | [,;،] \s+ | [\uff0c\uff1b]
    | (?<!\S) (?: and | also | plus | und | et | y | och | og | dan | и ) (?=[\s,])
    """
)
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+")
_SHORTEST_CLAUSE, _SHORTEST_WINDOW = 3, 6  # In words.


class Excerpt(NamedTuple):
    """A stretch of a tree, and the place of its first node there."""

    tree: Tree
    start: int


def excerpt_size(texts: Sequence[str]) -> tuple[int, int]:
    """Returns how many clauses the shorter of these texts have, and the words in so many.

    A model misjudges what is much shorter than any text that it has learnt.
    """
    by_text = list(map(clause_spans, texts))
    clauses = max(int(np.quantile(list(map(len, by_text)), 0.25)), 1)
    pairs = zip(texts, by_text, strict=True)
    lengths = [len(_WORD.findall(text, *span)) for text, spans in pairs for span in spans]
    return clauses, max(clauses * round(np.quantile(lengths or [0], 0.6)), _SHORTEST_WINDOW)


def clause_spans(text: str) -> list[Span]:
    """Returns where each clause starts and ends. A greeting or the like is too short to be one.

    >>> text = "Hi, the fee is 3.50 and my card broke. Where is it?"
    >>> [text[start:end] for start, end in clause_spans(text)]
    ['the fee is 3.50 ', ' my card broke.', 'Where is it?']
    """
    edges = [0, *(edge for match in _BOUNDARY.finditer(text) for edge in match.span()), len(text)]
    spans = zip(edges[::2], edges[1::2], strict=True)
    return [span for span in spans if len(_WORD.findall(text, *span)) >= _SHORTEST_CLAUSE]


def excerpts(tree: Tree, clauses: int, words: int) -> list[Excerpt]:
    """Returns runs of so many clauses. A short text has none.

    A run far longer than `words` may hide a boundary, so it gives windows of that many too.
    """
    text = tree.text or joined(tree.tokens)
    spans = _runs(clause_spans(text), clauses)
    for run in spans.copy() or [(0, len(text))]:
        word_spans = [match.span() for match in _WORD.finditer(text, *run)]
        if len(word_spans) >= 1.5 * words:
            spans += _runs(word_spans, words)
    if not spans:
        return []
    nodes, by_node = [node for node, word in enumerate(tree.words) if word], node_spans(tree, text)
    starts, found = [by_node[node][0] for node in nodes], []
    for start, end in spans:
        if within := nodes[bisect.bisect_left(starts, start) : bisect.bisect_left(starts, end)]:
            part = stretch(tree, slice(within[0], within[-1] + 1))
            found.append(Excerpt(part.with_text(text[start:end].strip()), within[0]))
    return found


def _runs(spans: Sequence[Span], size: int) -> list[Span]:
    """Returns overlapping runs of so many spans, if there are more than that."""
    last = len(spans) - size
    firsts = [*range(0, last, max(size // 3, 1)), last] if last > 0 else []
    return [(spans[first][0], spans[first + size - 1][1]) for first in firsts]


def stretch(tree: Tree, span: slice) -> Tree:
    """Cuts out the nodes from one word to another. Brackets that the cut opens are closed again."""
    if all(tree.words[span]):
        return subtree(tree, span)
    parents = []
    for head in tree.parents[span]:
        while head >= 0 and not span.start <= head < span.stop:
            head = tree.parents[head]
        parents.append(max(head - span.start, -1))
    return subtree(tree, span).replace(parents=parents, relations=child_sides(parents))
