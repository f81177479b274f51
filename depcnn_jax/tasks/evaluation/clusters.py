"""Means over rows that come in clusters, such as the copies of one text, which err together."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from depcnn_jax.tasks.evaluation.significance import (
    PROPORTION,
    Range,
    mean_interval,
    wilson_interval,
)

Values = Sequence[float] | Float[np.ndarray, " rows"]


def cluster_totals(values: Values, ids: Sequence[int]) -> Float[np.ndarray, " clusters"]:
    """Adds up each cluster's values, in units that keep their mean.

    Without an id for each value, as where a ranking has one for each query, each is a cluster.
    """
    if len(ids) != len(values) or not len(ids):
        return np.asarray(values, float)
    totals = np.bincount(numbered(ids), values)
    return totals * (len(totals) / len(values))


def cluster_means(values: Values, ids: Sequence[int]) -> Float[np.ndarray, " clusters"]:
    return cluster_totals(values, ids) / cluster_totals(np.ones(len(values)), ids)


def clustered_interval(
    values: Values, ids: Sequence[int], score_range: Range
) -> list[float] | None:
    """Returns a 95% interval for the mean over rows, where only the clusters are independent."""
    rows = np.asarray(values, float)
    if len(ids) != len(rows) or len(set(ids)) == len(rows):
        return mean_interval(rows, score_range)
    mean, deviations = rows.mean(), cluster_totals(rows - rows.mean(), ids)
    if score_range != PROPORTION or not ((rows >= 0) & (rows <= 1)).all():
        return mean_interval(mean + deviations, score_range)
    # Wilson's interval for as many independent rows as would give the same variance.
    count, variance = len(deviations), np.mean(deviations**2) / len(deviations)
    effective = min(count, mean * (1 - mean) / variance) if variance else count
    return wilson_interval(mean * effective, effective)


def numbered(ids: Sequence[int]) -> list[int]:
    """Numbers the clusters from 0, in the order of their first rows."""
    numbers: dict[int, int] = {}
    return [numbers.setdefault(each, len(numbers)) for each in ids]
