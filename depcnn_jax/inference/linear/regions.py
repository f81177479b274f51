"""Where each word lies beside the marked spans: as terms for a bag, and as weights for a sum.

The path is the shortest way through the tree from one span to the other, or else the only span.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from jaxtyping import Float

from depcnn_jax.trees.tree import SPAN_FEATURES, Tree

PlacedTerms = Iterator[tuple[str, int]]  # Each term, and the node that gives it.

_NAMES = ("one", "two")  # Of the spans. Digits would count towards a term's long number.
_AROUND = 2  # Words on each side of a span.
_LONG_GAP = 8  # Words. Any longer gap between the spans counts as this.
_NEAR_A_SPAN = 2  # Edges.
_BY_WORD, _BY_EDGE = 0.7, 0.5  # What is left of a weight after each step away.


def marked_nodes(tree: Tree) -> list[list[int]]:
    """Returns the nodes of each span that the tree has."""
    marks = (tree.features.get(name, ()) for name in SPAN_FEATURES)
    return [nodes for each in marks if (nodes := [n for n, mark in enumerate(each) if mark])]


def span_terms(tree: Tree, parts: Callable[[str], list[str]] = lambda word: [word]) -> PlacedTerms:
    """The words of each span, or some `parts` of them."""
    for name, nodes in zip(_NAMES, marked_nodes(tree), strict=False):
        for node in nodes:
            yield from ((f"{name}: {part}", node) for part in parts(tree.words[node].lower()))


def around_terms(tree: Tree) -> PlacedTerms:
    """The words next to each span, with their side and distance."""
    nodes = _word_nodes(tree)
    for name, span in zip(_NAMES, marked_nodes(tree), strict=False):
        before, after = [n for n in nodes if n < span[0]], [n for n in nodes if n > span[-1]]
        for sign, side in (("<", before[::-1]), (">", after)):
            for step, node in enumerate(side[:_AROUND], 1):
                yield f"{name}{sign * step} {tree.words[node].lower()}", node


def between_terms(tree: Tree) -> PlacedTerms:
    """The words and bigrams between two spans, and how far the second is from the first."""
    if len(spans := marked_nodes(tree)) < 2:
        return
    between = [(tree.words[node].lower(), node) for node in _between(tree, spans)]
    yield from between
    yield from ((f"{a} {b}", node) for (a, node), (b, _) in itertools.pairwise(between))
    sign = ">" if spans[0] < spans[1] else "<"
    yield f"gap: {sign}", spans[1][0]
    yield f"gap: {sign}{min(len(between), _LONG_GAP)}", spans[1][0]


def path_terms(tree: Tree) -> PlacedTerms:
    """The words and relations on the path, or near a lone span, with their kinship to each span."""
    if not (spans := marked_nodes(tree)):
        return
    reach = _NEAR_A_SPAN if len(spans) == 1 else 0
    above_spans = [_ancestors(tree, span) for span in spans]
    for node in np.flatnonzero(_path(tree, spans) <= reach).tolist():
        own = _ancestors(tree, [node])
        kinship = "".join(
            "=" if node in span else "^" if node in heads else "v" if own & {*span} else "-"
            for span, heads in zip(spans, above_spans, strict=True)
        )
        yield f"{kinship} ({tree.relations[node]})", node
        if (word := tree.words[node].lower()) and "=" not in kinship:
            yield from ((word, node), (f"{kinship} {word}", node))


def region_weights(tree: Tree, count: int) -> Float[np.ndarray, "regions nodes"]:
    """Returns how much each node counts in each region of a text with `count` spans.

    The regions are the whole text, the words before the spans, those after, those near the path,
    and each span. Two spans also have the path, and the words between them: evenly, and fading
    from the first span.

    >>> tree = Tree.chain(("a", "good", "soup")).with_features({"span1": [0, 0, 1]})
    >>> region_weights(tree, 1).round(2).tolist()
    [[1.0, 1.0, 1.0], [0.49, 0.7, 0.0], [0.0, 0.0, 0.0], [0.25, 0.5, 0.0], [0.0, 0.0, 1.0]]
    """
    size = len(tree.words)
    if len(spans := marked_nodes(tree)) != count:  # As an empty text has none.
        return np.zeros((5 if count == 1 else 9, size))
    nodes, places = np.arange(size), np.cumsum(list(map(bool, tree.words)))

    def only(some: Sequence[int]) -> np.ndarray:
        return np.bincount(some, minlength=size).astype(bool)

    def fading_from(node: int) -> np.ndarray:
        return _BY_WORD ** abs(places - places[node])

    marked = [node for span in spans for node in span]
    first, last, is_outside, path = min(marked), max(marked), ~only(marked), _path(tree, spans)
    regions = [
        np.ones(size),
        (nodes < first) * fading_from(first),
        (nodes > last) * fading_from(last),
        is_outside * _BY_EDGE**path,
        *map(only, spans),
    ]
    if count == 2:
        is_between = only(_between(tree, spans))
        regions += [is_outside & (path == 0), is_between, is_between * fading_from(spans[0][0])]
    return np.stack(regions)


def _word_nodes(tree: Tree) -> list[int]:
    return [node for node, word in enumerate(tree.words) if word]


def _between(tree: Tree, spans: Sequence[Sequence[int]]) -> list[int]:
    earlier, later = sorted(spans, key=min)
    return [node for node in range(earlier[-1] + 1, later[0]) if tree.words[node]]


def _ancestors(tree: Tree, nodes: Sequence[int]) -> set[int]:
    found: set[int] = set()
    for node in nodes:
        while (node := tree.parents[node]) >= 0 and node not in found:
            found.add(node)
    return found


def _path(tree: Tree, spans: Sequence[Sequence[int]]) -> Float[np.ndarray, " nodes"]:
    """Returns each node's distance from the path, where all roots hang from one more."""
    parents, downwards = tree.parents, np.argsort(tree.depths).tolist()

    def distances(sources: Sequence[int]) -> np.ndarray:
        found = [np.inf] * (len(parents) + 1)  # The extra entry is what a root's -1 reads.
        for node in sources:
            found[node] = 0
        for node in reversed(downwards):
            found[parents[node]] = min(found[parents[node]], found[node] + 1)
        for node in downwards:
            found[node] = min(found[node], found[parents[node]] + 1)
        return np.array(found)

    total = distances(spans[0]) + distances(spans[-1])
    on_path = np.flatnonzero(total == total.min()).tolist()
    return distances([*on_path, *spans[0], *spans[-1]])[:-1]
