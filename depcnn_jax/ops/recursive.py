"""The recursive net, evaluated level by level across all the trees of a row."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from depcnn_jax.ops.depth import tree_depths
from depcnn_jax.ops.levels import by_level, take

_BLOCK = 64  # Nodes of one level that are composed in one matrix product.


@jax.jit(static_argnames="height")
def recursive_vectors(
    vectors: Float[ArrayLike, "nodes dim"],
    parents: Int[ArrayLike, " nodes"],
    sides: Int[ArrayLike, " nodes"],
    kernel: Float[Array, "2 dim dim"],
    bias: Float[Array, " dim"],
    height: int = 0,
) -> Float[Array, "nodes dim"]:
    """Gives each inner node of a binary forest a vector composed from its children's.

        h[p] = tanh(h[left] @ kernel[0] + h[right] @ kernel[1] + bias),  h[leaf] = vectors[leaf]

    A missing child counts as zeros. The number of levels is found at run time, so one compiled
    program serves trees of any depth. It has a gradient, but no forward-mode derivative.

    Args:
        vectors: The leaves' vectors. Those of inner nodes are ignored.
        parents: Each node's parent, or -1 for a root or padding.
        sides: 0 for a left child and 1 for a right one.
        kernel: A matrix for each side.
        bias: Added before the tanh.
        height: A depth that no tree exceeds, such as `Batch.height`. It fixes the loop's length, so
            that a GPU never waits for the host. With 0, the length is found at run time.

    >>> vectors, parents = jnp.array([[0.5], [0.0], [0.25]]), jnp.array([1, -1, 1])
    >>> sides, kernel = jnp.array([0, 0, 1]), jnp.array([[[1.0]], [[2.0]]])
    >>> states = recursive_vectors(vectors, parents, sides, kernel, jnp.zeros(1))
    >>> round(states[1, 0].item(), 4)  # tanh(0.5 + 2 * 0.25)
    0.7616
    """
    parents = jnp.asarray(parents)
    nodes = len(parents)
    children = jnp.full((nodes, 2), nodes)
    children = children.at[jnp.where(parents < 0, nodes, parents), sides].set(
        jnp.arange(nodes), mode="drop"
    )
    return _compose(height, jnp.asarray(vectors), kernel, bias, children, tree_depths(parents))


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _compose(
    height: int, vectors: Array, kernel: Array, bias: Array, children: Array, depths: Array
) -> Array:
    def compose(nodes: Array, states: Array) -> Array:
        composed = jnp.einsum("nsd,sdf->nf", take(states, children[nodes]), kernel) + bias[None]
        return states.at[nodes].set(jnp.tanh(composed), mode="drop")

    return by_level(-depths, _inner(children), compose, vectors, _BLOCK, height)


def _compose_forward(height: int, *inputs: Array) -> tuple[Array, tuple[Array, ...]]:
    _, kernel, _, children, depths = inputs
    states = _compose(height, *inputs)
    return states, (states, kernel, children, depths)


def _compose_backward(
    height: int, saved: tuple[Array, ...], grads: Array
) -> tuple[Array | None, ...]:
    """Autodiff cannot reverse a loop of unknown length, so this walks down from the roots."""
    states, kernel, children, depths = saved
    inner = _inner(children)
    slopes = jnp.where(inner[:, None], 1 - states**2, 0)

    def hand_down(nodes: Array, grads: Array) -> Array:
        shares = jnp.einsum("nf,sdf->nsd", grads[nodes] * take(slopes, nodes), kernel)
        return grads.at[children[nodes]].add(shares, mode="drop")

    grads = by_level(depths, inner, hand_down, grads, _BLOCK, height)
    before_tanh = grads * slopes
    kernel_grad = jnp.einsum("nsd,nf->sdf", take(states, children), before_tanh)
    return jnp.where(inner[:, None], 0, grads), kernel_grad, before_tanh.sum(0), None, None


_compose.defvjp(_compose_forward, _compose_backward)


def _inner(children: Int[Array, "nodes 2"]) -> Bool[Array, " nodes"]:
    return (children < len(children)).any(1)
