"""The recursive neural tensor network (Socher et al. 2013)."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from depcnn_jax.models.binary import BinaryNet, States
from depcnn_jax.models.encoder import register_encoder


@register_encoder("rntn")
class RNTN(BinaryNet):
    """Lets each feature of one child multiply each of the other's.

    h[leaf] = tanh(U x + u)
    h[p][k] = tanh(c V[k] c + W[k] c + b[k]),  with c = [h[left], h[right]]
    """

    filters: int = 30

    def leaves(self, words: Float[Array, "some dim"]) -> States:
        return jnp.tanh(nn.Dense(self.filters, name="words")(words))

    def weights(self) -> Any:
        both = 2 * self.filters
        tensor = self.param("tensor", nn.initializers.normal(0.1), (both, both, self.filters))
        # Adam moves every entry alike, and each output sums very many.
        return tensor / both, *self.affine("compose", both, self.filters, as_mean=True)

    @staticmethod
    def compose(weights: Any, left: States, right: States) -> States:
        (tensor, kernel, bias), both = weights, jnp.hstack([left, right])
        halves = (both @ tensor.reshape(len(tensor), -1)).reshape(*both.shape, -1)
        return jnp.tanh((halves * both[..., None]).sum(1) + both @ kernel + bias)
