"""A walk over all the trees of a row, one level at a time."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

_NARROW = 2  # A long text alone has one node a level, which a whole block would be wasted on.
_Carry = tuple[Array, Any]


def by_level(
    levels: Int[Array, " nodes"],
    chosen: Bool[Array, " nodes"],
    visit: Callable[[Array, Any], Any],
    state: Any,
    block: int,
) -> Any:
    """Visits blocks of chosen nodes, lowest level first. Spare places point past the row.

    The number of levels is found at run time, so autodiff cannot reverse the walk.
    """
    past = len(levels)
    levels = jnp.where(chosen, levels, past + 1)
    order = jnp.argsort(levels)
    levels = jnp.pad(levels[order], (0, block), constant_values=past + 1)
    order = jnp.pad(order, (0, block))

    def is_wide(start: Array) -> Array:
        return levels[start + _NARROW] == levels[start]

    def walk(size: int, goes_on: Callable[[Array], Array], carry: _Carry) -> _Carry:
        def advance(carry: _Carry) -> _Carry:
            start, state = carry
            same_level = jax.lax.dynamic_slice_in_dim(levels, start, size) == levels[start]
            nodes = jnp.where(same_level, jax.lax.dynamic_slice_in_dim(order, start, size), past)
            return start + same_level.sum(), visit(nodes, state)

        return jax.lax.while_loop(lambda c: (c[0] < count) & goes_on(c[0]), advance, carry)

    def wide_then_narrow(carry: _Carry) -> _Carry:
        return walk(_NARROW, lambda start: ~is_wide(start), walk(block, is_wide, carry))

    count = chosen.sum()
    return jax.lax.while_loop(lambda carry: carry[0] < count, wide_then_narrow, (count * 0, state))[
        1
    ]


def take(rows: Array, index: Array, past: int = 0) -> Array:
    """Returns `rows[index]`, and `past` for an index past the end."""
    return rows.at[index].get(mode="fill", fill_value=past)
