"""A walk over all the trees of a row, one level at a time."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

_NARROWER = 8  # Deep levels, and the last nodes of the others, would waste most of a whole block.
_Carry = tuple[Array, Any]


def by_level(
    levels: Int[Array, " nodes"],
    chosen: Bool[Array, " nodes"],
    visit: Callable[[Array, Any], Any],
    state: Any,
    block: int,
    height: int = 0,
) -> Any:
    """Visits blocks of chosen nodes, lowest level first. Spare places point past the row.

    The number of levels is found at run time, so autodiff cannot reverse the walk, and a GPU must
    ask the host before each block. Given a `height` that no tree exceeds, the loop's length is
    fixed, and some blocks are empty.
    """
    past = len(levels)
    count = chosen.sum()
    if height:
        block = max(block, min(4 * past // height, past))
    levels = jnp.where(chosen, levels, past + 1)
    order = jnp.argsort(levels)
    levels = jnp.pad(levels[order], (0, block), constant_values=past + 1)
    order = jnp.pad(order, (0, block))

    def advance(size: int, carry: _Carry) -> _Carry:
        start, state = carry
        is_same_level = jax.lax.dynamic_slice_in_dim(levels, start, size) == levels[start]
        taken = is_same_level & (start < count)
        nodes = jnp.where(taken, jax.lax.dynamic_slice_in_dim(order, start, size), past)
        return start + taken.sum(), visit(nodes, state)

    initial = (count * 0, state)
    if height:  # Each level has at most one block that is not full.
        blocks = past // block + height
        _, state = jax.lax.fori_loop(0, blocks, lambda _, carry: advance(block, carry), initial)
        return state

    def walk(size: int, carry: _Carry) -> _Carry:
        """Advances for as long as blocks of this size suit what is left of the level."""

        def goes_on(carry: _Carry) -> Array:
            is_wide = levels[carry[0] + block // 2] == levels[carry[0]]
            return (carry[0] < count) & (is_wide == (size == block))

        return jax.lax.while_loop(goes_on, lambda carry: advance(size, carry), carry)

    narrow = block // _NARROWER
    _, state = jax.lax.while_loop(
        lambda carry: carry[0] < count, lambda carry: walk(narrow, walk(block, carry)), initial
    )
    return state


def in_blocks(
    chosen: Bool[Array, " nodes"],
    visit: Callable[[Array, Any], Any],
    state: Any,
    block: int,
    vectorized: bool,
) -> Any:
    """Visits blocks of chosen nodes in any order. `vectorized` spares a GPU the loop."""
    past = len(chosen)
    if vectorized:
        return visit(jnp.where(chosen, jnp.arange(past), past), state)
    nodes = jnp.flatnonzero(chosen, size=past + -past % block, fill_value=past).reshape(-1, block)
    blocks = (chosen.sum() + block - 1) // block
    return jax.lax.fori_loop(0, blocks, lambda i, state: visit(nodes[i], state), state)


def take(rows: Array, index: Array, past: int = 0) -> Array:
    """Returns `rows[index]`, and `past` for an index past the end."""
    return rows.at[index].get(mode="fill", fill_value=past)


def put(rows: Array, index: Array, values: Array) -> Array:
    """Sets `rows[index]`, but for any index past the end. The others must differ."""
    # Without that promise, a GPU writes bfloat16 in a loop that retries.
    return rows.at[index].set(values, mode="drop", unique_indices=True)
