"""The deep recursive net (Irsoy and Cardie 2014)."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from depcnn_jax.models.binary import BinaryNet, States
from depcnn_jax.models.encoder import register_encoder


@register_encoder("deep_recursive")
class DeepRecursiveNet(BinaryNet):
    """Stacks recursive nets, so that each layer also reads the same node in the layer below.

        h_i[p] = relu(W_i [h_i[left], h_i[right], h_{i-1}[p]] + b_i),  with no h_{i-1} in the first
        h_i[leaf] = relu(U_i h_{i-1}[leaf] + u_i),  starting from the word's vector

    Leaves and inner nodes share no weights. A node's vector is that of the last layer.

    Attributes:
        layers: The number of layers, each `filters` wide.
    """

    filters: int = 174
    layers: int = 4

    def leaves(self, words: Float[Array, "some dim"]) -> States:
        states = [words]  # The last layer comes first in a state.
        for layer in range(self.layers):
            states.insert(0, nn.relu(nn.Dense(self.filters, name=f"words{layer}")(states[0])))
        return jnp.hstack(states[:-1])

    def weights(self) -> Any:
        inputs = [(2 + (layer > 0)) * self.filters for layer in range(self.layers)]
        return [
            self.affine(f"compose{n}", size, self.filters, as_mean=True)
            for n, size in enumerate(inputs)
        ]

    @staticmethod
    def compose(weights: Any, left: States, right: States) -> States:
        states: list[Array] = []
        below = (jnp.hsplit(side, len(weights))[::-1] for side in (left, right))
        for (kernel, bias), *children in zip(weights, *below, strict=True):
            states.insert(0, nn.relu(jnp.hstack([*children, *states[:1]]) @ kernel + bias))
        return jnp.hstack(states)
