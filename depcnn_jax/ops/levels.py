"""A walk over all the trees of a row, one level at a time."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int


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

    def advance(carry: tuple[Array, Any]) -> tuple[Array, Any]:
        start, state = carry
        same_level = jax.lax.dynamic_slice_in_dim(levels, start, block) == levels[start]
        nodes = jnp.where(same_level, jax.lax.dynamic_slice_in_dim(order, start, block), past)
        return start + same_level.sum(), visit(nodes, state)

    count = chosen.sum()
    return jax.lax.while_loop(lambda carry: carry[0] < count, advance, (count * 0, state))[1]


def take(rows: Array, index: Array, past: int = 0) -> Array:
    """Returns `rows[index]`, and `past` for an index past the end."""
    return rows.at[index].get(mode="fill", fill_value=past)
