"""Texts that are parsed and encoded once, to be scored in many pairs."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from depcnn_jax.apps.matching import similarity
from depcnn_jax.apps.matching.recall import Points
from depcnn_jax.apps.matching.similarity import Rows, Scores
from depcnn_jax.apps.matching.wording import fold
from depcnn_jax.inputs.embedders.base import Embedder
from depcnn_jax.support.storage import atomic, cache_dir, digest
from depcnn_jax.trees.tree import Tree

_FORMAT = 2
_PAIRS_AT_ONCE = 8192


class Pool:
    """One or more texts, none of them empty."""

    def __init__(self, trees: Sequence[Tree]) -> None:
        self.trees = trees

    def scores(self, rows: Rows, other: Self, others: Rows, least: float = 0) -> Scores:
        """Scores our texts against another pool's. Texts of equal words score 1.

        To save time, a score that cannot reach `least` may be given as any bound that shows so.
        """
        parts = [np.zeros(0)]
        for start in range(0, len(rows), _PAIRS_AT_ONCE):
            our_rows, their_rows = (
                picks[start : start + _PAIRS_AT_ONCE] for picks in (rows, others)
            )
            are_equal = self._spellings[our_rows] == other._spellings[their_rows]
            parts.append(np.where(are_equal, 1, self._scores(our_rows, other, their_rows, least)))
        return np.concatenate(parts)

    def search_scores(
        self, rows: Rows, other: Self, others: Rows, top: int, least: float
    ) -> Scores:
        """Scores pairs where all those of one of our texts are rivals for its `top` places.

        A score that is too low for a place, or is under `least`, may not be exact.
        """
        raise NotImplementedError

    def points(self, other: Self) -> Points:
        """Places the texts of a pool, which may be this one, for a search among ours."""
        raise NotImplementedError

    def _scores(self, rows: Rows, other: Self, others: Rows, least: float) -> Scores:
        raise NotImplementedError

    @functools.cached_property
    def _spellings(self) -> np.ndarray:
        return np.array(list(map(spelling, self.trees)), object)


class SimilarityPool(Pool):
    """Texts as they are compared with no model."""

    def __init__(self, trees: Sequence[Tree], embedder: Embedder | None = None) -> None:
        super().__init__(trees)
        self._similarity = similarity.Similarity([tree.tokens for tree in trees], embedder)

    def likeness(self, rows: Rows, other: Self, others: Rows) -> Scores:
        """Compares whole texts as bags of words, with no regard to boilerplate or conflicts."""
        return self.scores(rows, other, others, least=np.inf)

    def search_scores(
        self, rows: Rows, other: Self, others: Rows, top: int, least: float
    ) -> Scores:
        """Scores the likeliest rivals, and then only those that could still overtake one."""
        scores = self.likeness(rows, other, others)
        order = np.lexsort((-scores, rows))
        places = np.arange(len(order)) - np.searchsorted(rows[order], rows[order])
        leaders, chasers = order[places < top], order[places >= top]
        scores[leaders] = self.scores(rows[leaders], other, others[leaders], least)
        to_beat = np.ones(len(self.trees))
        np.minimum.at(to_beat, rows[leaders], scores[leaders])
        chasers = chasers[scores[chasers] >= to_beat.clip(least)[rows[chasers]]]
        scores[chasers] = self.scores(rows[chasers], other, others[chasers], least)
        return scores

    def points(self, other: Self) -> Points:
        return self._similarity.points(other._similarity)

    def _scores(self, rows: Rows, other: Self, others: Rows, least: float) -> Scores:
        return self._similarity.scores(rows, other._similarity, others, least)


def spelling(tree: Tree) -> str:
    """Returns what two texts have in common if they differ only in case and spacing."""
    return fold(" ".join(filter(str.strip, tree.tokens)))


def cached(key: Sequence[Any], compute: Callable[[], np.ndarray]) -> np.ndarray:
    path = cache_dir("encoded") / f"{digest([_FORMAT, *key])}.npy"
    try:
        return np.load(path)
    except (FileNotFoundError, ValueError, EOFError):  # Absent or damaged.
        result = compute()
    with atomic(path) as scratch, scratch.open("wb") as file:
        np.save(file, result)
    return result
