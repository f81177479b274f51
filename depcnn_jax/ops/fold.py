"""Any recurrent cell, run from the leaves of a forest to its roots."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from depcnn_jax.ops.depth import tree_depths
from depcnn_jax.ops.levels import by_level, put, take

_BLOCK = 32  # Deep levels hold few nodes, and a chain has one from each text.

# From parameters, some nodes' inputs and the sums of their children's outputs, to their outputs.
Cell = Callable[[Any, Array, Array], Array]


def fold_trees(
    cell: Cell,
    params: Any,
    inputs: Float[Array, "nodes dim"],
    parents: Int[Array, " nodes"],
    mask: Bool[Array, " nodes"],
    width: int,
    height: int = 0,
) -> Float[Array, "nodes width"]:
    """Gives each node an output from its own input and its children's outputs.

        y[p] = cell(params, inputs[p], sum(y[c] for c with parents[c] == p))

    On a chain this is a recurrent net that starts from zeros. Padding, where `mask` is false, gets
    zeros. The cell must take all that is trained from `params`. There is no forward mode.
    `height` is as in `by_level`.

    >>> inputs, parents = jnp.array([[1.0], [2.0], [3.0], [9.0]]), jnp.array([1, -1, 1, -1])
    >>> cell = lambda weight, node, children: node + weight * children
    >>> fold_trees(cell, 10.0, inputs, parents, jnp.arange(4) < 3, width=1).tolist()
    [[1.0], [42.0], [3.0], [0.0]]
    """
    heads = jnp.where(parents < 0, len(parents), parents)
    return _fold(cell, width, height, params, inputs, heads, tree_depths.unchecked(parents), mask)


def _forward(
    cell: Cell,
    width: int,
    height: int,
    params: Any,
    inputs: Array,
    heads: Array,
    depths: Array,
    mask: Array,
) -> tuple[Array, tuple]:
    def hand_up(nodes: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        outputs, received = state
        computed = cell(params, inputs[nodes], received[nodes])
        above = take(heads, nodes, len(heads))
        outputs = put(outputs, nodes, computed)
        return outputs, received.at[above].add(computed, mode="drop")

    zeros = jnp.zeros((len(inputs), width), inputs.dtype)
    outputs, received = by_level(-depths, mask, hand_up, (zeros, zeros), _BLOCK, height)
    return outputs, (params, inputs, received, heads, depths, mask)


def _backward(cell: Cell, width: int, height: int, saved: tuple, grads: Array) -> tuple[Any, ...]:
    """Walks down for each output's whole gradient. One pass over all nodes then does the rest."""
    params, inputs, received, heads, depths, mask = saved

    def hand_down(nodes: Array, d_received: Array) -> Array:
        _, pull_back = jax.vjp(functools.partial(cell, params, inputs[nodes]), received[nodes])
        [d_children] = pull_back(grads[nodes] + take(d_received, heads[nodes]))
        return put(d_received, nodes, d_children)

    d_received = by_level(depths, mask, hand_down, jnp.zeros_like(grads), _BLOCK, height)
    _, pull_back = jax.vjp(lambda params, inputs: cell(params, inputs, received), params, inputs)
    d_outputs = jnp.where(mask[:, None], grads + take(d_received, heads), 0)
    return *pull_back(d_outputs), None, None, None


_fold = jax.custom_vjp(lambda *inputs: _forward(*inputs)[0], nondiff_argnums=(0, 1, 2))
_fold.defvjp(_forward, _backward)
