"""The head: from the vectors of an example's texts to logits."""

import functools
from collections.abc import Sequence

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from depcnn_jax.models.dropout import Dropout


class Head(nn.Module):
    """Joins what is known of an example, and gives its logits.

        one text:  logits = W u + b
        a pair:    logits = W [u1, u2, s, overlap features] + b,  with s = u1 M u2

    Attributes:
        outputs: The number of logits.
        hidden: The width of a layer with ReLU before the output, or 0 for none.
        dropout: The rate on the texts' vectors and on the hidden layer.
        bilinear: Whether a pair has the score `s`.
        differences: Whether a pair also has |u1 - u2| and u1 * u2.
        symmetric: Makes a pair's order irrelevant: u1 and u2 share their weights, and M is
            replaced by its symmetric part.
    """

    outputs: int
    hidden: int = 0
    dropout: float = 0.0
    bilinear: bool = False
    differences: bool = False
    symmetric: bool = False

    @nn.compact
    def __call__(
        self,
        texts: Sequence[Float[Array, "examples encoded"]],
        overlap: Float[Array, "examples features"],
        train: bool = False,
    ) -> Float[Array, "examples outputs"]:
        dropout = functools.partial(Dropout(self.dropout), train=train)
        thinned = [dropout(text) for text in texts]
        parts = [(thinned[0] + thinned[1]) / 2] if self.symmetric else list(thinned)
        if self.differences:  # Dropout comes after, or equal texts would differ in training.
            parts += map(dropout, (jnp.abs(texts[0] - texts[1]), texts[0] * texts[1]))
        if self.bilinear:
            first, second = thinned
            matrix = self.param("similarity", nn.initializers.zeros, (first.shape[1],) * 2)
            if self.symmetric:
                matrix = (matrix + matrix.T) / 2
            parts.append((first @ matrix * second).sum(1, keepdims=True))
        joined = jnp.concatenate([*parts, overlap], axis=1)
        if self.hidden:
            joined = dropout(nn.relu(nn.Dense(self.hidden, name="hidden")(joined)))
        return nn.Dense(self.outputs, name="output")(joined)
