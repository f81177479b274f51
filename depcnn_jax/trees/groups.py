"""Lays out a batch's products in runs of one kernel, so that a step needs no sort or loop."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from depcnn_jax.trees.batch import Runs
from depcnn_jax.trees.corpus import count_within

# Standard deviations of room above a run's mean size. Very few batches then fail to fit.
_MARGIN = 4.5
_ROUNDING = 4


class Products(NamedTuple):
    """One product for each node. Nodes that agree in run and row share theirs.

    Attributes:
        runs: The run that each node belongs in, or -1 if it needs no product.
        rows: The row that each node multiplies.
        run_count: The number of runs.
    """

    runs: Int[np.ndarray, "*batches nodes"]
    rows: Int[np.ndarray, "*batches nodes"]
    run_count: int


def usual_sizes(sample: Products) -> tuple[int, ...]:
    """Returns a size for each run that holds all but a rare batch of those like the sample."""
    sizes = _distinct(sample)[0]
    needs = np.maximum(sizes.mean(0) + _MARGIN * sizes.std(0), sizes.max(0))
    return tuple(_ROUNDING * math.ceil(need / _ROUNDING) for need in needs)


def laid_out(products: Products, sizes: tuple[int, ...]) -> Runs | None:
    """Puts each distinct product into its run, or returns None if a run would overflow.

    >>> products = Products(np.array([1, 0, -1, 1, 1]), np.array([7, 7, 3, 5, 7]), run_count=2)
    >>> runs = laid_out(products, sizes=(2, 3))
    >>> runs.rows.tolist(), runs.places.tolist()
    ([7, 0, 5, 7, 0], [3, 0, 5, 2, 3])
    """
    needs, distinct_rows, product_of_node = _distinct(products)
    if (needs > sizes).any():
        return None
    total = sum(sizes)
    batch, run = np.divmod(np.repeat(np.arange(needs.size), needs.ravel()), products.run_count)
    place = (np.cumsum(sizes) - sizes)[run] + count_within(needs.ravel())
    rows = np.zeros((len(needs), total), np.int32)
    rows[batch, place] = distinct_rows
    places = np.full(products.runs.shape, total, np.int32)
    places[products.runs >= 0] = place[product_of_node]
    return Runs(rows.reshape(*places.shape[:-1], total), places, sizes)  # type: ignore[arg-type]


def _distinct(
    products: Products,
) -> tuple[Int[np.ndarray, "batches runs"], Int[np.ndarray, " distinct"], Int[np.ndarray, " uses"]]:
    """Returns each run's number of distinct products, their rows in order, and each node's one."""
    shape = (-1, products.runs.shape[-1])
    runs = products.runs.reshape(shape)
    rows = np.broadcast_to(products.rows, products.runs.shape).reshape(shape)
    used, kinds = runs >= 0, (len(runs), products.run_count, int(rows.max()) + 1)
    keys = np.ravel_multi_index((used.nonzero()[0], runs[used], rows[used]), kinds)
    keys, product_of_node = np.unique(keys, return_inverse=True)
    groups, distinct_rows = np.divmod(keys, kinds[2])
    sizes = np.bincount(groups, minlength=math.prod(kinds[:2])).reshape(kinds[:2])
    return sizes, distinct_rows, product_of_node
