"""The papers' neural baselines: averaged word vectors, recurrent nets and the Tree-LSTM."""

from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from depcnn_jax.data.batch import Batch
from depcnn_jax.models.encoder import Encoder, register_encoder
from depcnn_jax.models.recursive import at_roots
from depcnn_jax.ops.fold import fold_trees


class _OnWords(Encoder):
    """An encoder with a vector for each use of a word.

    Attributes:
        embedding_dropout: The dropout rate on those vectors.
    """

    embedding_dropout: float = 0.0

    @nn.compact
    def __call__(
        self, rows: Float[Array, "distinct dim"], batch: Batch, train: bool = False
    ) -> Float[Array, "texts features"]:
        dropout = nn.Dropout(self.embedding_dropout, deterministic=not train)
        return self.read(dropout(rows[batch.index]), batch)

    def read(
        self, words: Float[Array, "nodes dim"], batch: Batch
    ) -> Float[Array, "texts features"]:
        raise NotImplementedError


@register_encoder("average")
class Average(_OnWords):
    """The mean of a text's word vectors."""

    def read(self, words: Float[Array, "nodes dim"], batch: Batch) -> Float[Array, "texts dim"]:
        totals = jax.ops.segment_sum(words, batch.segments, batch.texts)
        return totals / jnp.maximum(batch.lengths, 1)[:, None]


@register_encoder("rnn")
class RNN(_OnWords):
    """The last state of one of Flax's cells, which reads each text as a chain.

    Attributes:
        filters: The width of the state.
    """

    filters: int = 150

    cell: ClassVar[Any] = nn.SimpleCell
    directions: ClassVar[tuple[str, ...]] = ("forward",)

    def read(
        self, words: Float[Array, "nodes dim"], batch: Batch
    ) -> Float[Array, "texts features"]:
        return jnp.hstack([self._last_states(words, batch, name) for name in self.directions])

    def _last_states(
        self, words: Float[Array, "nodes dim"], batch: Batch, direction: str
    ) -> Float[Array, "texts filters"]:
        cell = self.cell(self.filters, parent=None)
        start = cell.initialize_carry(jax.random.key(0), words[:1].shape)
        params = self.param(direction, lambda key: cell.init(key, start, words[:1])["params"])
        parts, layout = jax.tree.flatten(start)  # An LSTM carries its memory, and then its state.

        def step(params: Any, inputs: Array, before: Array) -> Array:
            carry = jax.tree.unflatten(layout, jnp.hsplit(before, len(parts)))
            return jnp.hstack(jax.tree.leaves(cell.apply({"params": params}, carry, inputs)[0]))

        shift, real = 1 if direction == "forward" else -1, batch.segments >= 0
        place = batch.positions + shift
        goes_on = real & (place >= 0) & (place < jnp.asarray(batch.lengths)[batch.segments])
        parents = jnp.where(goes_on, jnp.arange(len(words)) + shift, -1)
        states = fold_trees(step, params, words, parents, real, len(parts) * self.filters)
        return at_roots(states[:, -self.filters :], parents, batch)


@register_encoder("gru")
class GRU(RNN):
    cell: ClassVar[Any] = nn.GRUCell


@register_encoder("lstm")
class LSTM(RNN):
    cell: ClassVar[Any] = nn.LSTMCell


@register_encoder("bilstm")
class BiLSTM(LSTM):
    directions: ClassVar[tuple[str, ...]] = ("forward", "backward")


@register_encoder("tree_lstm")
class TreeLSTM(_OnWords):
    """The child-sum Tree-LSTM (Tai, Socher and Manning 2015) at the root of a dependency tree.

    Attributes:
        filters: The width of the state.
    """

    filters: int = 150

    def read(self, words: Float[Array, "nodes dim"], batch: Batch) -> Float[Array, "texts filters"]:
        width = self.filters
        own, forget = jnp.split(nn.Dense(4 * width, name="words")(words), [3 * width], axis=1)
        kernels = [
            self.param(name, nn.initializers.lecun_normal(), (width, gates * width))
            for name, gates in (("children_kernel", 3), ("forget_kernel", 1))
        ]
        inputs = jnp.hstack([own, forget[batch.parents]])  # What a root's -1 reads is not used.
        real, parents = batch.segments >= 0, jnp.asarray(batch.parents)
        states = fold_trees(_child_sum, kernels, inputs, parents, real, 2 * width)
        return at_roots(states[:, width:], parents, batch)


def _child_sum(
    kernels: list[Array], inputs: Float[Array, "nodes gates"], below: Float[Array, "nodes carried"]
) -> Float[Array, "nodes carried"]:
    """Hands up the share of its memory that its head keeps, and its state."""
    kept, states = jnp.hsplit(below, 2)
    own, forget = jnp.split(inputs, [kernels[0].shape[1]], axis=1)
    into, out, update = jnp.hsplit(own + states @ kernels[0], 3)
    memory = nn.sigmoid(into) * jnp.tanh(update) + kept
    state = nn.sigmoid(out) * jnp.tanh(memory)
    return jnp.hstack([nn.sigmoid(forget + state @ kernels[1]) * memory, state])
