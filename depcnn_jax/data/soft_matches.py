"""Features of a pair that count a word as matched if the other text has one like it."""

import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from jaxtyping import Float

from depcnn_jax.data.batch import Corpus
from depcnn_jax.data.means import unit_rows
from depcnn_jax.text.tree import Tree

_COSINES = np.array([0.8, 0.6, 0.4], np.float32)
_SCALE = 5  # Gives shares about the spread of the standardised overlap features.


def soft_matches(
    pairs: Sequence[Sequence[Tree]],
    corpora: Sequence[Corpus],
    rarity: Callable[[str], float],
    symmetric: bool,
) -> Float[np.ndarray, "pairs 8"]:
    """Measures how well each text of a pair is covered by the other.

    A word's match is the largest cosine of its starting vector with any of the other text's. A text
    has the mean match of its words, and the shares of them whose match is above 0.8, 0.6 and 0.4,
    all weighted by `rarity`.

    The first text's four come first, or if the pair is `symmetric`, the smaller of each.
    """
    sides = [_unit_vectors(corpus) for corpus in corpora]
    covered = np.zeros((len(pairs), 2, 1 + len(_COSINES)), np.float32)
    for row, trees, first, second in zip(covered, pairs, sides[0], sides[-1], strict=True):
        if len(first) and len(second):
            cosines = first @ second.T
            row[0] = _coverage(cosines.max(1), trees[0].words, rarity)
            row[1] = _coverage(cosines.max(0), trees[1].words, rarity)
    if symmetric:
        covered.sort(axis=1)
    return _SCALE * (np.hstack([covered[:, 0], covered[:, 1]]) - 0.5)


def _unit_vectors(corpus: Corpus) -> Iterator[Float[np.ndarray, "nodes dim"]]:
    units = unit_rows(corpus.vectors)
    for start, end in itertools.pairwise(corpus.bounds.tolist()):
        yield units[corpus.vector_rows[start:end]]


def _coverage(
    matches: Float[np.ndarray, " nodes"], words: Sequence[str], rarity: Callable[[str], float]
) -> list[float]:
    weights = np.array([rarity(word) if word else 0 for word in words[: len(matches)]])
    weights /= weights.sum()
    return [weights @ matches, *weights @ (matches[:, None] > _COSINES)]
