"""The papers' neural baselines: averaged word vectors, recurrent nets and the Tree-LSTM."""

from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from depcnn_jax.models.encoder import Encoder
from depcnn_jax.models.layers import Dropout
from depcnn_jax.models.recursive import at_roots
from depcnn_jax.ops.fold import fold_trees
from depcnn_jax.ops.tree_lstm import child_sum_states
from depcnn_jax.trees.batch import Batch


class _OnWords(Encoder):
    """An encoder with a vector for each use of a word.

    Attributes:
        embedding_dropout: The dropout rate on those vectors.
    """

    embedding_dropout: float = 0.0

    @nn.compact
    def node_vectors(
        self, rows: Float[Array, "distinct dim"], batch: Batch, train: bool = False
    ) -> Float[Array, "nodes width"]:
        return self.read(Dropout(self.embedding_dropout)(rows[batch.index], train), batch)

    def read(self, words: Float[Array, "nodes dim"], batch: Batch) -> Float[Array, "nodes width"]:
        raise NotImplementedError


class Average(_OnWords):
    """The mean of a text's word vectors."""

    def read(self, words: Float[Array, "nodes dim"], batch: Batch) -> Float[Array, "nodes dim"]:
        return words

    def pool(self, vectors: Float[Array, "nodes dim"], batch: Batch) -> Float[Array, "texts dim"]:
        totals = jax.ops.segment_sum(vectors, batch.segments, batch.texts)
        return totals / jnp.maximum(batch.lengths, 1)[:, None]


class RNN(_OnWords):
    """The last state of one of Flax's cells, which reads each text as a chain.

    Attributes:
        filters: The width of the state.
    """

    filters: int = 150

    cell: ClassVar[Any] = nn.SimpleCell
    directions: ClassVar[tuple[str, ...]] = ("forward",)

    def read(self, words: Float[Array, "nodes dim"], batch: Batch) -> Float[Array, "nodes width"]:
        return jnp.hstack([self._states(words, batch, name) for name in self.directions])

    def pool(
        self, vectors: Float[Array, "nodes width"], batch: Batch
    ) -> Float[Array, "texts width"]:
        by_direction = zip(self.directions, jnp.hsplit(vectors, len(self.directions)), strict=True)
        last = [at_roots(states, _next_words(batch, name), batch) for name, states in by_direction]
        return jnp.hstack(last)

    def _states(
        self, words: Float[Array, "nodes dim"], batch: Batch, direction: str
    ) -> Float[Array, "nodes filters"]:
        cell = self.cell(self.filters, parent=None)
        start = cell.initialize_carry(jax.random.key(0), words[:1].shape)
        params = self.param(direction, lambda key: cell.init(key, start, words[:1])["params"])
        parts, layout = jax.tree.flatten(start)  # An LSTM carries its memory, and then its state.

        def step(params: Any, inputs: Array, before: Array) -> Array:
            carry = jax.tree.unflatten(layout, jnp.hsplit(before, len(parts)))
            return jnp.hstack(jax.tree.leaves(cell.apply({"params": params}, carry, inputs)[0]))

        parents = _next_words(batch, direction)
        real = batch.segments >= 0
        states = fold_trees(
            step, params, words, parents, real, len(parts) * self.filters, batch.longest
        )
        return states[:, -self.filters :]


class GRU(RNN):
    cell: ClassVar[Any] = nn.GRUCell


class LSTM(RNN):
    cell: ClassVar[Any] = nn.LSTMCell


class BiLSTM(LSTM):
    directions: ClassVar[tuple[str, ...]] = ("forward", "backward")


class TreeLSTM(Encoder):
    """The child-sum Tree-LSTM (Tai, Socher and Manning 2015) at the root of a dependency tree.

    Attributes:
        filters: The width of the state.
        embedding_dropout: The dropout rate on the word vectors.
        dropout_by_word: Whether all uses of a word in a batch share one mask, which is faster.
    """

    filters: int = 150
    embedding_dropout: float = 0.0
    dropout_by_word: bool = False

    is_recursive: ClassVar[bool] = True

    @nn.compact
    def node_vectors(
        self, rows: Float[Array, "distinct dim"], batch: Batch, train: bool = False
    ) -> Float[Array, "nodes filters"]:
        width, index = self.filters, jnp.asarray(batch.index)
        if train and not self.dropout_by_word:
            rows, index = rows[index], jnp.arange(len(index))
        rows = Dropout(self.embedding_dropout)(rows, train)
        gates, forget = jnp.split(nn.Dense(4 * width, name="words")(rows), [3 * width], axis=1)
        init = nn.initializers.lecun_normal()
        children_kernel = self.param("children_kernel", init, (width, 3 * width))
        forget_kernel = self.param("forget_kernel", init, (width, width))
        parents = jnp.asarray(batch.parents)
        # A child's forget gate reads its head's word. What a root's -1 reads is not used.
        gates, forget = gates[index], forget[index[parents]]
        return child_sum_states(
            gates, forget, parents, children_kernel, forget_kernel, batch.height
        )

    def pool(
        self, vectors: Float[Array, "nodes width"], batch: Batch
    ) -> Float[Array, "texts width"]:
        return at_roots(vectors, batch.parents, batch)


def _next_words(batch: Batch, direction: str) -> Int[Array, " nodes"]:
    """Returns the chain in which each word's head is the one that is read after it."""
    shift = 1 if direction == "forward" else -1
    place = batch.positions + shift
    lengths = jnp.asarray(batch.lengths)[batch.segments]
    goes_on = (batch.segments >= 0) & (place >= 0) & (place < lengths)
    return jnp.where(goes_on, jnp.arange(len(place)) + shift, -1)
