"""The quick first stage: which of many texts are worth scoring against a new one."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from depcnn_jax.support.progress import progress

_CELLS = 2**23  # Similarities held at once.
_LEAF = 1024
_TREES = 8


class Points(NamedTuple):
    """A row for each text. Two texts' similarity is the product of their rows, over both parts."""

    dense: Float[np.ndarray, "texts dim"]
    sparse: Any = None

    def take(self, rows: Int[np.ndarray, " some"] | slice) -> "Points":
        return Points(self.dense[rows], None if self.sparse is None else self.sparse[rows])

    def similarities(self, known: "Points") -> Iterator[Float[np.ndarray, "some known"]]:
        """Yields, a block of our texts at a time, their similarities to every known one."""
        step = max(_CELLS // len(known.dense), 1)
        terms = None if known.sparse is None else known.sparse.T.tocsr()
        for start in range(0, len(self.dense), step):
            block = self.take(slice(start, start + step))
            products = block.dense @ known.dense.T
            yield products if terms is None else products + (block.sparse @ terms).toarray()


def shortlist(similarities: Float[np.ndarray, " texts"], size: int) -> Int[np.ndarray, " chosen"]:
    """Returns the places of the most similar texts, in order of place. -inf rules one out."""
    size = min(size, len(similarities))
    best = np.sort(np.argpartition(similarities, -size)[-size:])
    return best[similarities[best] > -np.inf]


def nearest_pairs(points: Points, count: int) -> Int[np.ndarray, "pairs 2"]:
    """Pairs each text with about its `count` nearest, in time that grows with the texts.

    Among many, a text meets only those that share a leaf with it in one of some random trees.
    """
    size = len(points.dense)
    count = min(count, size - 1)
    if count < 1:
        return np.zeros((0, 2), int)
    trees = [[np.arange(size)]]
    if size > _LEAF * _TREES:
        trees = [_leaves(points.dense, np.random.default_rng(seed)) for seed in range(_TREES)]
    others = np.zeros((size, len(trees), count), int)
    closeness = np.zeros(others.shape, np.float32)
    with progress("Texts to compare", size * len(trees)) as advance:
        for tree, leaf in ((n, leaf) for n, leaves in enumerate(trees) for leaf in leaves):
            in_leaf = points.take(leaf)
            done = 0
            for block in in_leaf.similarities(in_leaf):
                rows = np.arange(done, done + len(block))
                done += len(block)
                block[np.arange(len(block)), rows] = -np.inf
                best = np.argpartition(block, -count)[:, -count:]
                others[leaf[rows], tree] = leaf[best]
                closeness[leaf[rows], tree] = np.take_along_axis(block, best, 1)
                advance(len(block))
    chosen = _best_distinct(others.reshape(size, -1), closeness.reshape(size, -1), count)
    pairs = np.sort([np.repeat(np.arange(size), count), chosen.ravel()], axis=0)
    return np.stack(np.divmod(np.unique(pairs[0] * size + pairs[1]), size), axis=1)


def _leaves(
    vectors: Float[np.ndarray, "texts dim"], rng: np.random.Generator
) -> list[Int[np.ndarray, " leaf"]]:
    """Halves the texts again and again, across a direction in which a sample of them differs."""
    waiting = [np.arange(len(vectors))]
    leaves = []
    while waiting:
        rows = waiting.pop()
        if len(rows) <= _LEAF:
            leaves.append(rows)
            continue
        sample = vectors[rng.choice(rows, 64, replace=False)]
        sample = sample - sample.mean(0)
        # A step of the power method, so that fewer neighbours are parted than by chance.
        direction = (sample @ (sample[0] - sample[1])) @ sample
        waiting += np.array_split(rows[np.argsort(vectors[rows] @ direction)], 2)
    return leaves


def _best_distinct(
    others: Int[np.ndarray, "texts candidates"],
    closeness: Float[np.ndarray, "texts candidates"],
    count: int,
) -> Int[np.ndarray, "texts count"]:
    order = np.argsort(others, axis=1)
    others, closeness = (np.take_along_axis(a, order, 1) for a in (others, closeness))
    closeness[:, 1:][others[:, 1:] == others[:, :-1]] = -np.inf
    return np.take_along_axis(others, np.argpartition(closeness, -count)[:, -count:], 1)
