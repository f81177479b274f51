"""Where each word lies beside the marked spans: as terms for a bag, and as weights for a sum.

The path is the shortest way through the tree from one span to the other, or else the only span.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
from jaxtyping import Float

from depcnn_jax.trees.distances import OFFSETS, PATH_DISTANCE, Forest
from depcnn_jax.trees.tree import SPAN_FEATURES, Tree

PlacedTerms = Iterator[tuple[str, int]]  # Each term, and the node that gives it.

# Saved models rely on all of these.
_NAMES = ("one", "two")  # Of the spans. Digits would count towards a term's long number.
_AROUND = 2  # Words on each side of a span.
_LONG_GAP = 8  # Words. Any longer gap between the spans counts as this.
_NEAR_A_SPAN = 2  # Edges.
_BY_WORD, _BY_EDGE = 0.7, 0.5  # What is left of a weight after each step away.


def marked_nodes(tree: Tree) -> list[list[int]]:
    """Returns the nodes of each span that the tree has."""
    marks = (tree.features.get(name, ()) for name in SPAN_FEATURES)
    return [nodes for each in marks if (nodes := [n for n, mark in enumerate(each) if mark])]


def span_terms(
    tree: Tree, parts: Callable[[str], Sequence[str]] = lambda word: [word]
) -> PlacedTerms:
    """The words of each span, or some `parts` of them."""
    for name, nodes in zip(_NAMES, marked_nodes(tree), strict=False):
        for node in nodes:
            yield from ((f"{name}: {part}", node) for part in parts(tree.words[node].lower()))


def around_terms(tree: Tree) -> PlacedTerms:
    """The words next to each span, with their side and distance."""
    for name, span in zip(_NAMES, marked_nodes(tree), strict=False):
        for step in range(1, _AROUND + 1):
            for sign, node in (("<", span[0] - step), (">", span[-1] + step)):
                if 0 <= node < len(tree.words):
                    yield f"{name}{sign * step} {tree.words[node].lower()}", node


def between_terms(tree: Tree) -> PlacedTerms:
    """The words and bigrams between two spans, and how far the second is from the first."""
    if len(spans := marked_nodes(tree)) < 2:
        return
    earlier, later = sorted(spans)
    between = [(tree.words[node].lower(), node) for node in range(earlier[-1] + 1, later[0])]
    yield from between
    yield from ((f"{a} {b}", node) for (a, node), (b, _) in itertools.pairwise(between))
    sign = ">" if spans[0] < spans[1] else "<"
    yield f"gap: {sign}", spans[1][0]
    yield f"gap: {sign}{min(len(between), _LONG_GAP)}", spans[1][0]


def path_terms(tree: Tree) -> PlacedTerms:
    """The words and relations on the path, or near a lone span, with their kinship to each span.

    A word is in a span (=), above it (^), below it (v), or none of those. The tree must come from
    `with_path_distances`.
    """
    spans = marked_nodes(tree)
    reach = _NEAR_A_SPAN if len(spans) == 1 else 0
    above_spans = [_ancestors(tree, span) for span in spans]
    for node, distance in enumerate(tree.features[PATH_DISTANCE]):
        if not 0 <= distance <= reach:
            continue
        own, word = _ancestors(tree, [node]), tree.words[node].lower()
        kinship = "".join(
            "=" if node in span else "^" if node in heads else "v" if own & {*span} else "-"
            for span, heads in zip(spans, above_spans, strict=True)
        )
        yield f"{kinship} ({tree.relations[node]})", node
        if "=" not in kinship:
            yield from ((word, node), (f"{kinship} {word}", node))


def with_path_distances(trees: Sequence[Tree], spans: int) -> list[Tree]:
    """Gives each node its distance from the path. All trees go at once, which is far quicker."""
    lengths = [len(tree.words) for tree in trees]
    starts, segments = np.cumsum([0, *lengths]), np.repeat(np.arange(len(trees)), lengths)
    heads = np.array([head for tree in trees for head in tree.parents], int)
    parents = np.where(heads < 0, -1, heads + starts[segments])
    marks = [
        np.array([mark for t in trees for mark in t.features.get(name, [0] * len(t.words))])
        for name in SPAN_FEATURES[:spans]
    ]
    forest = Forest(np, parents, segments, len(trees), height=max([1, *lengths]))
    distances = np.split(forest.path_distances(marks[0], marks[-1]), starts[1:-1])
    pairs = zip(trees, distances, strict=False)
    return [tree.with_features({PATH_DISTANCE: own.tolist()}) for tree, own in pairs]


def region_weights(
    features: Mapping[str, Float[np.ndarray, " nodes"]], spans: int
) -> Float[np.ndarray, "regions nodes"]:
    """Returns how much each node of a corpus counts in each region of its text.

    The regions are the whole text, the words before the spans, those after, those near the path,
    and each span. Two spans also have the path, and the words between them: evenly, and fading
    from the first span.
    """
    offsets, path = np.stack([features[name] for name in OFFSETS[:spans]]), features[PATH_DISTANCE]
    is_outside, fading = offsets.all(0), _BY_WORD ** abs(offsets)
    regions = [
        np.ones_like(path),
        (offsets < 0).all(0) * fading.max(0),
        (offsets > 0).all(0) * fading.max(0),
        is_outside * _BY_EDGE**path,
        *(offsets == 0),
    ]
    if spans == 2:
        is_between = offsets.prod(0) < 0
        regions += [is_outside & (path == 0), is_between, is_between * fading[0]]
    return np.stack(regions, dtype=np.float32)


def _ancestors(tree: Tree, nodes: Sequence[int]) -> set[int]:
    found: set[int] = set()
    for node in nodes:
        while (node := tree.parents[node]) >= 0 and node not in found:
            found.add(node)
    return found
