"""The tree convolution's fast path on a CPU, from the groups that `trees/groups.py` lays out."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from depcnn_jax.ops.compose import children_of
from depcnn_jax.ops.levels import take
from depcnn_jax.ops.pooling import at_winners, winners
from depcnn_jax.ops.sparse_gradients import kernel_gradient
from depcnn_jax.ops.tree_conv import tree_conv
from depcnn_jax.trees.groups import Groups

# The parent's kernel, the children's kernels and the bias.
Weights = tuple[ArrayLike, ArrayLike, ArrayLike]
# Tables that hold every node's vector, and the groups that index them: the nodes' products as
# parents, in a group for each table, and as children, in a group for each table and relation.
Grouped = tuple[Sequence[ArrayLike], Sequence[Groups]]


def grouped_tree_conv(
    vectors: Float[ArrayLike, "nodes dim"],
    parents: Int[ArrayLike, " nodes"],
    relations: Int[ArrayLike, " nodes"],
    weights: Weights,
    grouped: Grouped | None,
) -> Float[Array, "nodes filters"]:
    """Computes `tree_conv`. Given groups, it takes each distinct product once, with no loop."""
    parent_kernel, child_kernels, bias = map(jnp.asarray, weights)
    if not (grouped and grouped[1]):
        return tree_conv.unchecked(vectors, parents, relations, parent_kernel, child_kernels, bias)
    tables, (as_parents, as_children) = grouped
    messages = _products(tables, child_kernels, as_children)
    received = jax.ops.segment_sum(messages, parents, len(messages))
    return _products(tables, parent_kernel[None], as_parents) + received + bias[None]


def pooled_binary_conv(
    vectors: Float[Array, "nodes dim"],
    parents: Int[Array, " nodes"],
    sides: Int[Array, " nodes"],
    weights: Weights,
    grouped: Grouped,
    segments: Int[Array, " nodes"],
    texts: int,
) -> Float[Array, "texts filters"]:
    """Convolves binary trees and max-pools them, with the kernels' gradient from winners alone."""
    parent_kernel, child_kernels, bias = map(jnp.asarray, weights)
    fixed = *jax.lax.stop_gradient((parent_kernel, child_kernels)), bias
    sums = grouped_tree_conv(vectors, parents, sides, fixed, grouped)
    best = winners(sums, segments, texts)
    sums = at_winners(sums, best) + kernel_gradient(vectors, parent_kernel, best)
    children = children_of(parents, sides)
    for side, kernel in enumerate(jnp.unstack(child_kernels)):
        sums += kernel_gradient(vectors, kernel, take(children[:, side], best, len(vectors)))
    return sums


def _products(
    tables: Sequence[ArrayLike], kernels: Float[Array, "kernels dim filters"], groups: Groups
) -> Float[Array, "nodes filters"]:
    """Returns each node's product, or zeros. A table that is not trained costs no gradient."""
    products: list[Array] = []
    start = 0
    for table, sizes in zip(tables, np.reshape(groups.sizes, (len(tables), -1)), strict=True):
        inputs = jnp.asarray(table)[groups.rows[start : start + sizes.sum()]]
        products += map(jnp.matmul, jax.lax.split(inputs, sizes.tolist()), jnp.unstack(kernels))
        start += sizes.sum()
    nothing = jnp.zeros((1, kernels.shape[2]), products[0].dtype)
    return jnp.concatenate([*products, nothing])[groups.places]
