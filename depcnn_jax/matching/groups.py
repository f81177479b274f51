"""Groups duplicates."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
from jaxtyping import Float, Int

from depcnn_jax.errors import UserError
from depcnn_jax.inference.model import Model
from depcnn_jax.matching.pool import Pool, choose_threshold, spelling
from depcnn_jax.matching.recall import Recall, shortlist
from depcnn_jax.progress import progress
from depcnn_jax.tasks.duplicates import Duplicates
from depcnn_jax.text.parsers.base import checked
from depcnn_jax.text.tree import Text

MAX_TEXTS = 200_000
_NEIGHBOURS = 10
_ANCHORS = 30  # These stand for a larger group, which would otherwise cost its size squared.

Pairs = Int[np.ndarray, "pairs 2"]


def dedupe(model: Model, texts: Iterable[Text], threshold: float | None = None) -> list[int | None]:
    """Groups texts that are duplicates of each other, and never through a chain of matches.

    Args:
        model: A duplicates model, from `load`.
        texts: Strings, lists of words or trees.
        threshold: The least score of two texts in one group. Replaces the model's own.

    Returns:
        For each text, the place of the first text of its group; None for an empty text.
    """
    model.require(Duplicates, "`dedupe`")
    threshold, texts = choose_threshold(model, threshold), checked(texts, model.parser)
    if len(texts) > MAX_TEXTS:
        raise UserError(f"the limit is {MAX_TEXTS:,} texts; split them by topic")
    trees = model.parser.parse(texts, cache=True)
    firsts: dict[str, int] = {}
    copies = [
        firsts.setdefault(spelling(t), row) if t.words else None for row, t in enumerate(trees)
    ]
    if not (rows := list(firsts.values())):
        return copies
    pool = Pool.encode(model, [trees[row] for row in rows])

    def score(pairs: Pairs) -> Float[np.ndarray, " pairs"]:
        return pool.scores(pairs[:, 0], pool, pairs[:, 1])

    groups = complete_linkage(len(rows), _neighbours(pool), score, threshold)
    leaders = {rows[member]: rows[min(group)] for group in groups for member in group}
    return [None if copy is None else leaders[copy] for copy in copies]


def _neighbours(pool: Pool) -> Pairs:
    """Pairs each text with those most like it."""
    pairs = []
    recall = Recall(pool.trees, pool.model.preprocessor.vocabulary)
    with progress("Texts to compare", len(pool.trees)) as advance:
        for row, similar in enumerate(recall.similarities(pool.trees)):
            similar[row] = -np.inf
            others = shortlist(similar, _NEIGHBOURS)
            pairs.append(np.stack([np.minimum(others, row), np.maximum(others, row)], axis=1))
            advance(1)
    return np.unique(np.concatenate(pairs), axis=0)


def complete_linkage(
    count: int, links: Pairs, score: Callable[[Pairs], Float[np.ndarray, " pairs"]], least: float
) -> list[list[int]]:
    """Follows the links, strongest first, and joins two groups if their anchors' pairs pass."""
    scores = score(links)
    order = np.argsort(-scores, kind="stable")
    waiting = links[order[scores[order] >= least]].tolist()
    home, members = list(range(count)), {item: [item] for item in range(count)}
    refused: set[tuple[int, int]] = set()  # Groups only grow, so a refusal is final.
    while waiting:
        # A round tries each group at most once, so that its pairs can be scored in one batch.
        trials, later, busy = [], [], set()
        for link in waiting:
            first, second = sorted(home[item] for item in link)
            if first == second or (first, second) in refused:
                continue
            if first in busy or second in busy:
                later.append(link)
            else:
                trials.append((first, second))
            busy |= {first, second}
        weakest = _weakest(
            [(members[a][:_ANCHORS], members[b][:_ANCHORS]) for a, b in trials], score
        )
        for (first, second), found in zip(trials, weakest, strict=True):
            if found < least:
                refused.add((first, second))
                continue
            for item in members[second]:
                home[item] = first
            members[first] += members.pop(second)
        waiting = later
    return list(members.values())


def _weakest(
    trials: Sequence[tuple[list[int], list[int]]],
    score: Callable[[Pairs], Float[np.ndarray, " pairs"]],
) -> Float[np.ndarray, " trials"]:
    """Returns the lowest score between the two groups of each trial."""
    if not trials:
        return np.zeros(0)
    crossed = [np.stack(np.meshgrid(a, b), axis=-1).reshape(-1, 2) for a, b in trials]
    starts = np.cumsum([0, *map(len, crossed[:-1])])
    return np.minimum.reduceat(score(np.concatenate(crossed)), starts)
