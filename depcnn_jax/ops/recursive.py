"""The recursive net, evaluated level by level across all the trees of a row."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from depcnn_jax.ops.compose import children_of, is_inner
from depcnn_jax.ops.depth import tree_depths
from depcnn_jax.ops.levels import by_level, in_blocks, put, take
from depcnn_jax.ops.padded import padded

_BLOCK = 64  # Nodes of one level that are composed in one matrix product.
_FLAT_BLOCK = 128  # Likewise, for the kernel's gradient, to which levels do not matter.


@padded
@jax.jit(static_argnames="height")
def recursive_vectors(
    vectors: Float[ArrayLike, "nodes dim"],
    parents: Int[ArrayLike, " nodes"],
    sides: Int[ArrayLike, " nodes"],
    kernel: Float[Array, "2 dim dim"],
    bias: Float[Array, " dim"],
    height: int = 0,
    mask: Bool[ArrayLike, " nodes"] | None = None,
) -> Float[Array, "nodes dim"]:
    """Gives each inner node of a binary forest a vector composed from its children's.

        h[p] = tanh(h[left] @ kernel[0] + h[right] @ kernel[1] + bias),  h[leaf] = vectors[leaf]

    A missing child counts as zeros. The number of levels is found at run time, so one compiled
    program serves trees of any depth. It has no plain `jax.jvp`. `jax.hessian` works, and so does
    a gradient of a gradient if `height` is given.

    Args:
        vectors: The leaves' vectors. Those of inner nodes are ignored.
        parents: Each node's parent, or -1 for a root or padding.
        sides: 0 for a left child and 1 for a right one.
        kernel: A matrix for each side.
        bias: Added before the tanh.
        height: A depth that no tree exceeds, such as `Batch.height`. It fixes the loop's length, so
            that a GPU never waits for the host. With 0, the length is found at run time.
        mask: False at padding, which may then have any parent, and gives zeros.

    >>> vectors, parents = jnp.array([[0.5], [0.0], [0.25]]), jnp.array([1, -1, 1])
    >>> sides, kernel = jnp.array([0, 0, 1]), jnp.array([[[1.0]], [[2.0]]])
    >>> states = recursive_vectors(vectors, parents, sides, kernel, jnp.zeros(1))
    >>> round(states[1, 0].item(), 4)  # tanh(0.5 + 2 * 0.25)
    0.7616
    """
    children = children_of(jnp.asarray(parents), jnp.asarray(sides))
    kernel = kernel.reshape(-1, len(bias))
    depths = tree_depths.unchecked(parents)
    states = _compose(height, jnp.asarray(vectors), kernel, bias, children, depths)
    return states if mask is None else jnp.where(jnp.asarray(mask)[:, None], states, 0)


def _pairs(states: Array, children: Int[Array, "some 2"]) -> Float[Array, "some both"]:
    # With an index of two axes, XLA copies a number at a time.
    return take(states, children.ravel()).reshape(len(children), -1)


def _forward(
    height: int, vectors: Array, kernel: Array, bias: Array, children: Array, depths: Array
) -> tuple[Array, tuple[Array, ...]]:
    def compose(nodes: Array, states: Array) -> Array:
        composed = jnp.tanh(_pairs(states, children[nodes]) @ kernel + bias[None])
        return put(states, nodes, composed)

    states = by_level(-depths, is_inner(children), compose, vectors, _BLOCK, height)
    return states, (states, kernel, children, depths)


def _backward(height: int, saved: tuple[Array, ...], grads: Array) -> tuple[Array | None, ...]:
    """Walks down from the roots. Unlike `compose_trees`, it need not compose each node again."""
    states, kernel, children, depths = saved
    inner = is_inner(children)
    slopes = jnp.where(inner[:, None], 1 - states**2, 0)

    def hand_down(nodes: Array, grads: Array) -> Array:
        d_children = (grads[nodes] * slopes[nodes]) @ kernel.T
        below = take(children, nodes, len(children)).ravel()
        return grads.at[below].add(d_children.reshape(len(below), -1), mode="drop")

    def add_to_kernel(nodes: Array, d_kernel: Array) -> Array:
        return d_kernel + _pairs(states, children[nodes]).T @ take(d_sums, nodes)

    # Nodes over two leaves wait for a walk of their own, which XLA drops if the words are frozen.
    over_inner = take(inner, children, False).any(1)
    grads = by_level(depths, over_inner, hand_down, grads, _BLOCK, height)
    d_sums = grads * slopes
    d_kernel = in_blocks(inner, add_to_kernel, jnp.zeros_like(kernel), _FLAT_BLOCK, bool(height))
    grads = in_blocks(inner & ~over_inner, hand_down, grads, _BLOCK, bool(height))
    return jnp.where(inner[:, None], 0, grads), d_kernel, d_sums.sum(0), None, None


_compose = jax.custom_vjp(lambda *inputs: _forward(*inputs)[0], nondiff_argnums=(0,))
_compose.defvjp(_forward, _backward)
