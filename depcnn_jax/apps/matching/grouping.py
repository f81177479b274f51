"""Groups duplicates, by complete linkage over each text's nearest neighbours."""

import itertools
from collections.abc import Callable, Iterable

import numpy as np
from jaxtyping import Float, Int

from depcnn_jax.apps.matching.matchers import Matcher, choose_threshold, encode, parser_of
from depcnn_jax.apps.matching.pool import spelling
from depcnn_jax.apps.matching.recall import nearest_pairs
from depcnn_jax.inputs.parsers.base import checked
from depcnn_jax.trees.errors import UserError
from depcnn_jax.trees.tree import Text

MAX_TEXTS = 200_000
_NEIGHBOURS = 10
_ANCHORS = 30  # These stand for a larger group, which would otherwise cost its size squared.

Pairs = Int[np.ndarray, "pairs 2"]


def dedupe(
    model: Matcher, texts: Iterable[Text], threshold: float | None = None
) -> list[int | None]:
    """Groups texts that are duplicates of each other, and never through a chain of matches.

    Args:
        model: A duplicates model, from `load`, a sentence encoder from `load_transformer`, or None
            to compare texts by how alike they are.
        texts: Strings, lists of words or trees.
        threshold: The least score of two texts in one group. Replaces the default.

    Returns:
        For each text, the place of the first text of its group; None for an empty text.
    """
    threshold = choose_threshold(model, threshold, "dedupe")
    parser = parser_of(model)
    texts = checked(texts, parser)
    if len(texts) > MAX_TEXTS:
        raise UserError(f"the limit is {MAX_TEXTS:,} texts; split them by topic")
    trees = parser.parse(texts, cache=True)
    # Only the first text of each spelling is compared, and its copies follow it.
    firsts: dict[str, int] = {}
    copies: list[int | None] = []
    for row, tree in enumerate(trees):
        copies.append(firsts.setdefault(spelling(tree), row) if tree.words else None)
    rows = list(firsts.values())
    if not rows:
        return copies
    pool = encode(model, [trees[row] for row in rows])

    def score(pairs: Pairs) -> Float[np.ndarray, " pairs"]:
        return pool.scores(pairs[:, 0], pool, pairs[:, 1], threshold)

    linkage = Linkage(len(rows), score, threshold)
    points = pool.points(pool)
    searched = np.arange(len(rows))
    # A large group's texts have only each other as neighbours, so such groups then seek their like.
    while linkage.join(searched[nearest_pairs(points.take(searched), _NEIGHBOURS)]):
        searched = np.flatnonzero(np.bincount(linkage.homes) > _NEIGHBOURS)
    leaders = dict(zip(rows, np.array(rows)[linkage.firsts()].tolist(), strict=True))
    return [None if copy is None else leaders[copy] for copy in copies]


class Linkage:
    """Groups of items, in which every two anchors have at least the score `least`.

    Attributes:
        homes: Each item's group, which goes by the number of one of its items.
    """

    def __init__(
        self, count: int, score: Callable[[Pairs], Float[np.ndarray, " pairs"]], least: float
    ) -> None:
        self._score, self._least = score, least
        self.homes = np.arange(count)
        self._anchors = [[item] for item in range(count)]
        self._is_large = np.zeros(count, bool)  # Then its anchors no longer change.

    def firsts(self) -> Int[np.ndarray, " items"]:
        """Returns the first item of each item's group."""
        _, firsts, groups = np.unique(self.homes, return_index=True, return_inverse=True)
        return firsts[groups]

    def join(self, links: Pairs) -> bool:
        """Follows the links, strongest first, and tells whether any two groups were joined."""
        before = self.homes
        scores = self._score(links)
        order = np.argsort(-scores, kind="stable")
        links = links[order[scores[order] >= self._least]]
        reach = np.ones(len(self.homes), int)
        links = self._between_groups(links)
        while len(links):
            # A round scores many links in one batch. One joins its groups only if it is first in
            # the queues of both. A refusal is final, so a group that met one looks further ahead.
            turns = self._turns(links)
            tried = np.flatnonzero((turns < reach[links]).all(1))
            passes = self._weakest(links[tried]) >= self._least
            refused = tried[~passes]
            joined = tried[passes & ~turns[tried].any(1)]
            reach[links[refused]] = np.minimum(2 * reach[links[refused]], len(reach))
            reach[links[joined]] = 1
            self._merge(links[joined])
            links = self._between_groups(np.delete(links, refused, 0))
        return not np.array_equal(self.homes, before)

    def _between_groups(self, links: Pairs) -> Pairs:
        """Keeps the strongest link between any two groups."""
        ends = np.sort(self.homes[links], axis=1)
        ends = ends[ends[:, 0] != ends[:, 1]]
        return ends[np.sort(np.unique(ends @ [len(self.homes), 1], return_index=True)[1])]

    def _turns(self, links: Pairs) -> Pairs:
        """Returns each link's place in the queue of each of its groups."""
        is_large = self._is_large[links]
        # A large group can take in any number of small ones at once.
        waits = np.flatnonzero(~is_large | is_large[:, ::-1])
        groups = links.ravel()[waits]
        order = np.argsort(groups, kind="stable")
        turns = np.zeros(links.size, int)
        turns[waits[order]] = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
        return turns.reshape(-1, 2)

    def _weakest(self, links: Pairs) -> Float[np.ndarray, " pairs"]:
        """Returns the lowest score between the anchors of each link's groups."""
        sides = [(self._anchors[first], self._anchors[second]) for first, second in links.tolist()]
        sizes = np.array([len(first) * len(second) for first, second in sides])
        weakest = np.full(len(links), np.inf)  # The link of two lone items has passed.
        pairs = [
            p for a, b in itertools.compress(sides, sizes > 1) for p in itertools.product(a, b)
        ]
        if pairs:
            starts = np.cumsum(sizes[sizes > 1]) - sizes[sizes > 1]
            weakest[sizes > 1] = np.minimum.reduceat(self._score(np.array(pairs)), starts)
        return weakest

    def _merge(self, links: Pairs) -> None:
        moved = np.arange(len(self.homes))
        for first, second in links.tolist():
            if self._is_large[second] and not self._is_large[first]:
                first, second = second, first
            moved[second] = first
            self._anchors[first] = (self._anchors[first] + self._anchors[second])[:_ANCHORS]
            self._is_large[first] = len(self._anchors[first]) == _ANCHORS
        self.homes = moved[moved[self.homes]]  # A large group may itself have joined another.
