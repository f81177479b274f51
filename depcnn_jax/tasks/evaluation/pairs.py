"""Scores for pairs: duplicate detection, and ranking as `trec_eval` scores it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

_RECALL_WEIGHT = 0.5  # The beta of F-beta. A wrong answer costs more than none.


class Ranking(NamedTuple):
    """One query's candidates, best first: their rows, scores and labels."""

    rows: Int[np.ndarray, " candidates"]
    scores: Float[np.ndarray, " candidates"]
    correct: Bool[np.ndarray, " candidates"]


def rankings(
    queries: Int[np.ndarray, " pairs"],
    scores: Float[np.ndarray, " pairs"],
    labels: Bool[np.ndarray, " pairs"],
) -> list[Ranking]:
    """Ranks each query's candidates. As in `trec_eval`, a tie goes to the later one."""
    order = np.lexsort((-np.arange(len(scores)), -scores, queries))
    groups = np.split(order, np.flatnonzero(np.diff(queries[order])) + 1)
    return [Ranking(rows, scores[rows], labels[rows]) for rows in groups]


def average_precision(correct: Bool[np.ndarray, " candidates"]) -> float:
    """Averages the precision at each correct candidate's rank. With none it is 0."""
    ranks = np.flatnonzero(correct) + 1
    return float((np.arange(1, len(ranks) + 1) / ranks).sum() / max(len(ranks), 1))


def reciprocal_rank(correct: Bool[np.ndarray, " candidates"]) -> float:
    return float(correct.any() / (correct.argmax() + 1))


def ranking_scores(ranked: Sequence[Ranking]) -> dict[str, float]:
    """Returns `map` and `mrr` over all queries, and `clean_` ones over those with both labels."""
    raw = [ranking.correct for ranking in ranked]
    clean = [correct for correct in raw if correct.any() and not correct.all()]
    return _means(
        map=list(map(average_precision, raw)),
        mrr=list(map(reciprocal_rank, raw)),
        clean_map=list(map(average_precision, clean)),
        clean_mrr=list(map(reciprocal_rank, clean)),
    )


def duplicate_scores(ranked: Sequence[Ranking], threshold: float | None) -> dict[str, float]:
    """Returns `accuracy` and `f1` of the likelier class, and `qtp` and `qtn` at a `threshold`.

    Without a threshold, the best for these pairs is chosen.
    """
    scores = np.concatenate([ranking.scores for ranking in ranked])
    labels = np.concatenate([ranking.correct for ranking in ranked])
    if threshold is None:
        threshold = best_threshold(scores, labels)
    predicted = scores > 0.5
    return {
        "accuracy": float((predicted == labels).mean()),
        "f1": float(2 * (predicted & labels).sum() / max(predicted.sum() + labels.sum(), 1)),
        **_means(
            qtp=[r.scores[0] >= threshold and r.correct[0] for r in ranked if r.correct.any()],
            qtn=[r.scores[0] < threshold for r in ranked if not r.correct.any()],
        ),
        "threshold": threshold,
    }


def best_threshold(
    scores: Float[np.ndarray, " pairs"], labels: Bool[np.ndarray, " pairs"]
) -> float:
    """Returns the cut with the best F0.5, halfway between two scores; 0.5 for only one class."""
    if labels.all() or not labels.any():
        return 0.5
    values, places = np.unique(-scores, return_inverse=True)
    passed = np.bincount(places).cumsum()
    right = np.bincount(places, labels).cumsum()
    best = np.argmax(right / (passed + _RECALL_WEIGHT**2 * labels.sum()))
    return float(np.append(-values, 0)[best : best + 2].mean())


def trec_lines(ranked: Sequence[Ranking]) -> Iterator[tuple[str, str]]:
    """Yields each candidate's line in a run file and in a qrels file."""
    for query, ranking in enumerate(ranked, 1):
        for rank, (row, score, correct) in enumerate(zip(*ranking, strict=True), 1):
            name = f"{row + 1:09d}"  # `trec_eval` breaks ties by comparing these as strings.
            yield (
                f"{query} Q0 {name} {rank} {score:.8f} depcnn\n",
                f"{query} 0 {name} {int(correct)}\n",
            )


def _means(**values: Sequence[float | np.bool_]) -> dict[str, float]:
    """Leaves out a score that has no query to average over."""
    return {
        name: float(np.array(per_query).mean()) for name, per_query in values.items() if per_query
    }
