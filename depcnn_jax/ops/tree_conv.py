"""Convolution over a node and its children, with a matrix for each relation."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from depcnn_jax.ops.padded import padded


@padded
@jax.jit
def tree_conv(
    vectors: Float[ArrayLike, "nodes dim"],
    parents: Int[ArrayLike, " nodes"],
    relations: Int[ArrayLike, " nodes"],
    parent_kernel: Float[Array, "dim filters"],
    child_kernels: Float[Array, "relations dim filters"],
    bias: Float[Array, " filters"],
    mask: Bool[ArrayLike, " nodes"] | None = None,
) -> Float[Array, "nodes filters"]:
    """Combines every node with its children. No activation is applied.

        y[p] = bias + vectors[p] @ parent_kernel
               + sum(vectors[c] @ child_kernels[relations[c]] for c with parents[c] == p)

    In a binary constituency tree a node's relation is its side. Applying the function to its own
    output sees one level deeper. At most three rows a node are multiplied, however many
    relations or children there are. It has first and second derivatives, but no plain `jax.jvp`.

    Args:
        vectors: A vector for each node.
        parents: Each node's head, or -1 for a root or padding.
        relations: Each node's relation to its head. Ignored at roots and padding.
        parent_kernel: The matrix for the node itself.
        child_kernels: A matrix for each relation.
        bias: One for each filter.
        mask: False at padding, which may then have any head, and gives zeros.

    >>> vectors, parents = jnp.array([[1.0], [2.0], [3.0]]), jnp.array([1, -1, 1])
    >>> relations, child_kernels = jnp.array([0, 0, 1]), jnp.array([[[10.0]], [[100.0]]])
    >>> tree_conv(vectors, parents, relations, jnp.ones((1, 1)), child_kernels, jnp.zeros(1))
    Array([[  1.],
           [312.],
           [  3.]], dtype=float32)
    """
    vectors, parents = jnp.asarray(vectors), jnp.asarray(parents)
    children, block_relations = _blocks(parents, jnp.asarray(relations), len(child_kernels))
    inputs = vectors.at[children].get(mode="fill", fill_value=0)
    dtype = jnp.result_type(inputs, child_kernels)
    messages = jax.lax.platform_dependent(
        inputs.astype(dtype),
        child_kernels.astype(dtype),
        block_relations,
        cpu=_one_by_one,
        default=lambda inputs, kernels, relations: inputs @ kernels[relations],
    )
    targets = parents.at[children].get(mode="fill", fill_value=-1)
    received = jax.ops.segment_sum(
        messages.reshape(targets.size, -1), targets.ravel(), len(parents)
    )
    sums = vectors @ parent_kernel + received + bias[None]
    return sums if mask is None else jnp.where(jnp.asarray(mask)[:, None], sums, 0)


def _blocks(
    parents: Int[Array, " nodes"], relations: Int[Array, " nodes"], count: int
) -> tuple[Int[Array, "blocks size"], Int[Array, " blocks"]]:
    """Deals the children into blocks of one relation each. Spare places point past the row.

    Empty blocks come last, with the relation -1.
    """
    nodes = len(parents)
    # Small blocks copy many matrices, and large ones multiply much padding.
    per_relation = max(nodes // count, 1)
    size = min(per_relation, 8 * math.isqrt(per_relation))
    blocks = min(nodes, (nodes + count * (size - 1)) // size)

    groups = jnp.where(parents < 0, count, relations)
    order = jnp.argsort(groups)
    counts = jnp.bincount(groups, length=count)
    spare = -counts % size
    shift = jnp.append(jnp.cumsum(spare) - spare, blocks * size)  # The last drops non-children.
    places = jnp.arange(nodes) + shift[groups[order]]
    children = jnp.full(blocks * size, nodes).at[places].set(order, mode="drop")
    children = children.reshape(blocks, size)
    return children, relations.at[children[:, 0]].get(mode="fill", fill_value=-1)


def _products(
    inputs: Float[Array, "blocks size dim"],
    kernels: Float[Array, "relations dim filters"],
    relations: Int[Array, " blocks"],
) -> Float[Array, "blocks size filters"]:
    """Returns `inputs @ kernels[relations]`. A loop skips the empty blocks, and stays in cache."""

    def multiply(block: tuple[Array, Array]) -> Array:
        rows, relation = block
        return _unless_empty(relation, lambda: rows @ kernels[relation])

    return jax.lax.map(multiply, (inputs, relations))


def _backward(
    saved: tuple[Array, Array, Array], gradient: Float[Array, "blocks size filters"]
) -> tuple[Float[Array, "blocks size dim"], Float[Array, "relations dim filters"], None]:
    """Adds each block's gradient to its own kernel. Autodiff would make one for every kernel."""
    inputs, kernels, relations = saved

    def add(totals: Array, block: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        rows, d_messages, relation = block
        d_rows, d_kernel = _unless_empty(
            relation, lambda: (d_messages @ kernels[relation].T, rows.T @ d_messages)
        )
        return totals.at[relation].add(d_kernel), d_rows

    d_kernels, d_inputs = jax.lax.scan(add, jnp.zeros_like(kernels), (inputs, gradient, relations))
    return d_inputs, d_kernels, None


def _unless_empty(relation: Int[Array, ""], work: Callable[[], Any]) -> Any:
    """Gives zeros for an empty block. Ending the loop early would lose the second derivative."""
    shapes = jax.eval_shape(work)
    return jax.lax.cond(relation >= 0, work, lambda: jax.tree.map(jnp.zeros_like, shapes))


_one_by_one = jax.custom_vjp(_products)
_one_by_one.defvjp(lambda *inputs: (_products(*inputs), inputs), _backward)
