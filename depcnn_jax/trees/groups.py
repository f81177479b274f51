"""Groups a batch's children by relation on the host, so that a step needs no sort or loop.

A tree convolution multiplies each node's vector by the parent's kernel, and each child's by that of
its relation. A group holds the distinct vectors that meet one kernel. Its size is fixed for a whole
training run, so the step multiplies fixed slices. `ops/grouped_conv.py` is the device's half.
"""

import math
from typing import Any, NamedTuple

import flax.struct
import numpy as np
from jaxtyping import Array, Int

from depcnn_jax.trees.batch import Batch
from depcnn_jax.trees.corpus import count_within

# Standard deviations of capacity above a group's mean size. Very few batches then fail to fit.
_MARGIN = 4.5
_ROUNDING = 4


class Products(NamedTuple):
    """One product for each node. Nodes that agree in group and row share theirs.

    Attributes:
        groups: The group that each node belongs in, or -1 if it needs no product.
        rows: The row that each node multiplies.
        group_count: The number of groups.
    """

    groups: Int[np.ndarray, "*batches nodes"]
    rows: Int[np.ndarray, "*batches nodes"]
    group_count: int


class Groups(flax.struct.PyTreeNode):
    """The distinct products that a batch's nodes need, in groups that each have one kernel.

    Attributes:
        rows: The row that each place of the groups multiplies. A spare place has 0.
        places: The place of each node's product, or one past the last if the node has none.
        sizes: The number of places in each group. It is static under `jit`.
        owner: Set by `bound_to`.
    """

    rows: Int[Array, "*batches places"]
    places: Int[Array, "*batches nodes"]
    sizes: tuple[int, ...] = flax.struct.field(pytree_node=False)
    owner: tuple[int, ...] = flax.struct.field(pytree_node=False, default=())


def dependency_products(
    batch: Batch, relations: Any, matrices: int, by_word: bool
) -> list[Products]:
    """Lists the nodes' products as parents and as children. `by_word` shares those of a word."""
    rows = batch.index if by_word else np.arange(batch.index.shape[-1])
    return _products(batch, rows, relations, matrices)


def binary_products(batch: Batch, by_word: bool) -> list[Products]:
    """Lists those of binary trees. With `by_word`, leaves and inner nodes each read a table."""
    nodes = np.arange(batch.parents.shape[-1])
    right = nodes > batch.parents
    if not by_word:
        return _products(batch, nodes, right, 2)
    inner = np.zeros((*right.shape[:-1], len(nodes) + 1), bool)
    np.put_along_axis(inner, np.asarray(batch.parents), True, -1)
    inner = inner[..., :-1]
    return _products(batch, np.where(inner, nodes, batch.index), right, 2, table=inner, tables=2)


def _products(
    batch: Batch, rows: Any, relations: Any, matrices: int, table: Any = 0, tables: int = 1
) -> list[Products]:
    as_parents = np.where(batch.segments < 0, -1, table)
    as_children = np.where(batch.parents < 0, -1, table * matrices + relations)
    return [Products(as_parents, rows, tables), Products(as_children, rows, tables * matrices)]


def bound_to(encoder: object, batch: Batch) -> Batch:
    """Ties a batch's groups to the very encoder and arrays that they were made for."""
    owner = _identity(encoder, batch)
    return batch.replace(groups=tuple(groups.replace(owner=owner) for groups in batch.groups))


def groups_for(encoder: object, batch: Batch) -> tuple[Groups, ...]:
    """Returns a batch's groups, or none if a subclass has changed its trees or passed it on."""
    owner = _identity(encoder, batch)
    return tuple(groups for groups in batch.groups if groups.owner == owner)


def _identity(encoder: object, batch: Batch) -> tuple[int, ...]:
    return tuple(map(id, (encoder, batch.index, batch.parents, batch.relations, batch.segments)))


def usual_sizes(sample: Products) -> tuple[int, ...]:
    """Returns a size for each group that holds all but a rare batch of those like the sample."""
    sizes = _distinct(sample)[0]
    needs = np.maximum(sizes.mean(0) + _MARGIN * sizes.std(0), sizes.max(0))
    return tuple(_ROUNDING * math.ceil(need / _ROUNDING) for need in needs)


def laid_out(products: Products, sizes: tuple[int, ...]) -> Groups | None:
    """Puts each distinct product into its group, or returns None if a group would overflow.

    >>> products = Products(np.array([1, 0, -1, 1, 1]), np.array([7, 7, 3, 5, 7]), group_count=2)
    >>> groups = laid_out(products, sizes=(2, 3))
    >>> groups.rows.tolist(), groups.places.tolist()
    ([7, 0, 5, 7, 0], [3, 0, 5, 2, 3])
    """
    needs, distinct_rows, product_of_node = _distinct(products)
    if (needs > sizes).any():
        return None
    total = sum(sizes)
    batch, group = np.divmod(np.repeat(np.arange(needs.size), needs.ravel()), products.group_count)
    place = (np.cumsum(sizes) - sizes)[group] + count_within(needs.ravel())
    rows = np.zeros((len(needs), total), np.int32)
    rows[batch, place] = distinct_rows
    places = np.full(products.groups.shape, total, np.int32)
    places[products.groups >= 0] = place[product_of_node]
    return Groups(rows.reshape(*places.shape[:-1], total), places, sizes)  # type: ignore[arg-type]


def _distinct(
    products: Products,
) -> tuple[
    Int[np.ndarray, "batches groups"], Int[np.ndarray, " distinct"], Int[np.ndarray, " uses"]
]:
    """Returns each group's size, the distinct products' rows in order, and each node's product."""
    shape = (-1, products.groups.shape[-1])
    groups = products.groups.reshape(shape)
    rows = np.broadcast_to(products.rows, products.groups.shape).reshape(shape)
    used, kinds = groups >= 0, (len(groups), products.group_count, int(rows.max()) + 1)
    keys = np.ravel_multi_index((used.nonzero()[0], groups[used], rows[used]), kinds)
    keys, product_of_node = np.unique(keys, return_inverse=True)
    cells, distinct_rows = np.divmod(keys, kinds[2])
    sizes = np.bincount(cells, minlength=math.prod(kinds[:2])).reshape(kinds[:2])
    return sizes, distinct_rows, product_of_node
