"""Lets a step see only those rows of the trained word table that its batch uses."""

from typing import TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from depcnn_jax.data.dataset import Packed
from depcnn_jax.models.network import Params

_Tree = TypeVar("_Tree")


def offsets(params: Params) -> Array | None:
    """Returns the table, if these parameters have one."""
    return params.get("embedding", {}).get("offsets")


def used_rows(packed: Packed, words: int) -> tuple[Int[Array, " rows"], Packed]:
    """Returns the words of all devices' batches, and the batches with their words renumbered.

    Word 0 keeps its number, and spare rows point past the table.
    """
    used = jax.lax.all_gather(jnp.concatenate([b.words for b in packed.batches]), "devices")
    rows = jnp.unique(jnp.append(used, 0), size=min(used.size + 1, words), fill_value=words)
    batches = (b.replace(words=jnp.searchsorted(rows, b.words)) for b in packed.batches)
    return rows, packed.replace(batches=tuple(batches))


def take(tree: _Tree, rows: Int[Array, " rows"]) -> _Tree:
    """Cuts every array that has a row for each word down to these rows."""

    def cut(path: tuple, array: Array) -> Array:
        return array.at[rows].get(mode="fill", fill_value=0) if _is_by_word(path) else array

    return jax.tree.map_with_path(cut, tree)


def put(tree: _Tree, rows: Int[Array, " rows"], part: _Tree) -> _Tree:
    """Undoes `take`: returns `part`, with the other words' rows as they are in `tree`."""

    def join(path: tuple, whole: Array, some: Array) -> Array:
        return whole.at[rows].set(some, mode="drop") if _is_by_word(path) else some

    return jax.tree.map_with_path(join, tree, part)


def _is_by_word(path: tuple) -> bool:
    return jax.tree_util.keystr(path).endswith(("['embedding']['offsets']", ".averaged_at"))
