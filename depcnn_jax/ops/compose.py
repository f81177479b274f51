"""Any composition function, run from the leaves of a binary forest to its roots."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from depcnn_jax.ops.depth import tree_depths
from depcnn_jax.ops.levels import by_level, put, take

_BLOCK = 32

# From parameters, and the states of some nodes' left and right children, to their own states.
Composer = Callable[[Any, Array, Array], Array]


def children_of(
    parents: Int[Array, " nodes"], sides: Int[Array, " nodes"]
) -> Int[Array, "nodes 2"]:
    """Returns each node's left and right child. A missing one points past the row."""
    nodes = len(parents)
    heads = jnp.where(parents < 0, nodes, parents)
    return jnp.full((nodes, 2), nodes).at[heads, sides].set(jnp.arange(nodes), mode="drop")


def is_inner(children: Int[Array, "nodes 2"]) -> Bool[Array, " nodes"]:
    return (children < len(children)).any(1)


def compose_trees(
    composer: Composer,
    params: Any,
    leaves: Float[Array, "nodes width"],
    parents: Int[Array, " nodes"],
    sides: Int[Array, " nodes"],
    height: int = 0,
) -> Float[Array, "nodes width"]:
    """Gives each inner node a state from its children's. A missing child counts as zeros.

        h[p] = composer(params, h[left], h[right]),  h[leaf] = leaves[leaf]

    The composer must take all that is trained from `params`. `height` is as in `by_level`.

    >>> leaves, parents = jnp.array([[3.0], [0.0], [4.0]]), jnp.array([1, -1, 1])
    >>> composer = lambda weight, left, right: weight * left + right
    >>> compose_trees(composer, 10.0, leaves, parents, jnp.array([0, 0, 1])).tolist()
    [[3.0], [34.0], [4.0]]
    """
    children, depths = children_of(parents, sides), tree_depths.unchecked(parents)
    return _compose(composer, height, params, leaves, children, depths)


def _forward(
    composer: Composer, height: int, params: Any, leaves: Array, children: Array, depths: Array
) -> tuple[Array, tuple]:
    def hand_up(nodes: Array, states: Array) -> Array:
        composed = composer(params, *take(states, children[nodes].T))
        return put(states, nodes, composed)

    states = by_level(-depths, is_inner(children), hand_up, leaves, _BLOCK, height)
    return states, (params, states, children, depths)


def _backward(composer: Composer, height: int, saved: tuple, grads: Array) -> tuple[Any, ...]:
    """Walks down from the roots, since autodiff cannot reverse a loop of unknown length."""
    params, states, children, depths = saved

    def hand_down(nodes: Array, carry: tuple[Any, Array]) -> tuple[Any, Array]:
        d_params, grads = carry
        below = children[nodes].T
        _, pull_back = jax.vjp(composer, params, *take(states, below))
        d_params_here, *d_children = pull_back(take(grads, nodes))
        grads = grads.at[below].add(jnp.stack(d_children), mode="drop")
        return jax.tree.map(jnp.add, d_params, d_params_here), grads

    inner = is_inner(children)
    start = (jax.tree.map(jnp.zeros_like, params), grads)
    d_params, grads = by_level(depths, inner, hand_down, start, _BLOCK, height)
    return d_params, jnp.where(inner[:, None], 0, grads), None, None


_compose = jax.custom_vjp(lambda *inputs: _forward(*inputs)[0], nondiff_argnums=(0, 1))
_compose.defvjp(_forward, _backward)
