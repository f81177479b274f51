"""Groups duplicates."""

from collections.abc import Iterable

import numpy as np
from jaxtyping import Float

from depcnn_jax.errors import UserError
from depcnn_jax.inference.model import Model
from depcnn_jax.matching.linkage import Linkage, Pairs
from depcnn_jax.matching.pool import choose_threshold, encode, parser_of, spelling
from depcnn_jax.matching.recall import nearest_pairs
from depcnn_jax.text.parsers.base import checked
from depcnn_jax.text.tree import Text

MAX_TEXTS = 200_000
_NEIGHBOURS = 10


def dedupe(
    model: Model | None, texts: Iterable[Text], threshold: float | None = None
) -> list[int | None]:
    """Groups texts that are duplicates of each other, and never through a chain of matches.

    Args:
        model: A duplicates model, from `load`, or None to compare texts by how alike they are.
        texts: Strings, lists of words or trees.
        threshold: The least score of two texts in one group. Replaces the default.

    Returns:
        For each text, the place of the first text of its group; None for an empty text.
    """
    threshold, parser = choose_threshold(model, threshold, "dedupe"), parser_of(model)
    texts = checked(texts, parser)
    if len(texts) > MAX_TEXTS:
        raise UserError(f"the limit is {MAX_TEXTS:,} texts; split them by topic")
    trees = parser.parse(texts, cache=True)
    firsts: dict[str, int] = {}
    copies = [
        firsts.setdefault(spelling(t), row) if t.words else None for row, t in enumerate(trees)
    ]
    if not (rows := list(firsts.values())):
        return copies
    pool = encode(model, [trees[row] for row in rows])

    def score(pairs: Pairs) -> Float[np.ndarray, " pairs"]:
        return pool.scores(pairs[:, 0], pool, pairs[:, 1])

    linkage, points, searched = (
        Linkage(len(rows), score, threshold),
        pool.points(pool),
        np.arange(len(rows)),
    )
    # A large group's texts have only each other as neighbours, so such groups then seek their like.
    while linkage.join(searched[nearest_pairs(points.take(searched), _NEIGHBOURS)]):
        searched = np.flatnonzero(np.bincount(linkage.homes) > _NEIGHBOURS)
    leaders = dict(zip(rows, np.array(rows)[linkage.firsts()].tolist(), strict=True))
    return [None if copy is None else leaders[copy] for copy in copies]
