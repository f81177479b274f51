"""Lazy updates of the trained word vectors: a step sees only the rows that its batch uses."""

from typing import Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from depcnn_jax.models.network import Params, merge_params
from depcnn_jax.training.state import AXIS, TrainState, place_among_devices
from depcnn_jax.trees.dataset import Packed

_Tree = TypeVar("_Tree")


class LazyState(TrainState):
    """A train state whose moving average of a word's row waits until the word is next used.

    Attributes:
        averaged_at: The step at which each word's average was last updated, or None.
    """

    averaged_at: Int[Array, " words"] | None = None

    def with_averages_current(self) -> Self:
        """Notes that every row's average is up to date."""
        if not self.average:
            return self
        return self.replace(averaged_at=jnp.full(len(word_table(self.params)), self.step))

    def caught_up(self) -> Self:
        """Gives the words' averages exactly the updates that they missed, in NumPy or JAX."""
        if self.averaged_params is None or self.averaged_at is None:
            return self
        decay, then, now = self.average, self.averaged_at[:, None], self.step
        kept = decay ** (now - then) * (1 - decay**then) / (1 - decay ** now.clip(1))
        old, new = word_table(self.averaged_params), word_table(self.params)
        words = {"embedding": {"offsets": new + kept.astype(new.dtype) * (old - new)}}
        return self.replace(averaged_params=merge_params(self.averaged_params, words))


def has_word_table(params: Params) -> bool:
    return "offsets" in params.get("embedding", {})


def word_table(params: Params) -> Array:
    return params["embedding"]["offsets"]


def used_rows(packed: Packed, words: int) -> tuple[Int[Array, " rows"], Packed]:
    """Returns the words of all devices' batches, and the batches with their words renumbered.

    Word 0 keeps its number, and spare rows point past the table.
    """
    used = jnp.concatenate([batch.words.ravel() for batch in packed.batches])
    used = jax.lax.all_gather(used, AXIS) if place_among_devices()[0] > 1 else used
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


def resized(tree: _Tree, words: int) -> _Tree:
    """Cuts every array that has a row for each word to so many rows, or pads it with zeros."""

    def resize(path: tuple, array: Array) -> Array | np.ndarray:
        if not _is_by_word(path) or len(array) == words:
            return array
        rows = np.asarray(array)[:words]
        return np.pad(rows, [(0, words - len(rows)), *[(0, 0)] * (rows.ndim - 1)])

    return jax.tree.map_with_path(resize, tree)


def _is_by_word(path: tuple) -> bool:
    return jax.tree_util.keystr(path).endswith(("['embedding']['offsets']", ".averaged_at"))
