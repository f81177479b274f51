"""The constituency Tree-LSTM (Tai, Socher and Manning 2015)."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from depcnn_jax.models.binary import BinaryNet, States
from depcnn_jax.models.encoder import register_encoder


@register_encoder("binary_tree_lstm")
class BinaryTreeLSTM(BinaryNet):
    """An LSTM with a forget gate for each of two children. Only leaves read a word.

    i, o, u, f_left, f_right = W [h[left], h[right]] + b
    c[p] = sigmoid(i) tanh(u) + sigmoid(f_left) c[left] + sigmoid(f_right) c[right]
    h[p] = sigmoid(o) tanh(c[p])
    """

    def leaves(self, words: Float[Array, "some dim"]) -> States:
        return _state(jnp.hsplit(nn.Dense(3 * self.filters, name="words")(words), 3), kept=0)

    def weights(self) -> Any:
        return self.affine("compose", 2 * self.filters, 5 * self.filters)

    @staticmethod
    def compose(weights: Any, left: States, right: States) -> States:
        (kernel, bias), states = weights, (jnp.hsplit(side, 2) for side in (left, right))
        outputs, memories = zip(*states, strict=True)
        gates = jnp.hsplit(jnp.hstack(outputs) @ kernel + bias, 5)
        kept = nn.sigmoid(gates[3]) * memories[0] + nn.sigmoid(gates[4]) * memories[1]
        return _state(gates[:3], kept)


def _state(gates: list[Array], kept: Array | int) -> States:
    into, out, update = gates
    memory = nn.sigmoid(into) * jnp.tanh(update) + kept
    return jnp.hstack([nn.sigmoid(out) * jnp.tanh(memory), memory])
