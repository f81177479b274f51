"""AdaSent, the self-adaptive hierarchical sentence model (Zhao, Lu and Poupart 2015)."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from depcnn_jax.data.batch import Batch
from depcnn_jax.models.dropout import Dropout
from depcnn_jax.models.encoder import Encoder, register_encoder

Level = Float[Array, "nodes filters"]


@register_encoder("adasent")
class AdaSent(Encoder):
    """Builds a pyramid of ever longer phrases, and weighs its levels by a gating network.

        l, r = h_t[i], h_t[i + 1],  starting from the projected word vectors
        h_{t+1}[i] = g . [l, r, tanh(W [l, r] + b)],  with g = softmax(G [l, r] + c)
        text = sum(softmax(w . z_t) z_t),  with z_t = tanh(D mean(h_t) + d)

    So a linear head mixes the levels' logits, where the paper mixes their probabilities.

    Attributes:
        filters: The width of `h` and `z`.
        levels: The most levels. A longer text lacks the top of its pyramid.
        embedding_dropout: The dropout rate on the vectors of the batch's distinct words.
    """

    filters: int = 64
    levels: int = 40
    embedding_dropout: float = 0.0

    @nn.compact
    def __call__(
        self, rows: Float[Array, "distinct dim"], batch: Batch, train: bool = False
    ) -> Float[Array, "texts filters"]:
        width, lengths = self.filters, jnp.asarray(batch.lengths)
        words = nn.Dense(width, name="words")(Dropout(self.embedding_dropout)(rows, train))
        # The last three columns are those of G.
        kernel = self.param("kernel", nn.initializers.lecun_normal(), (2 * width, width + 3))
        bias = self.param("bias", nn.initializers.zeros, (width + 3,))
        left = lengths[batch.segments] - batch.positions

        def rise(level: Level, height: Array) -> tuple[Level, Float[Array, "texts filters"]]:
            inside = jnp.where(left > height, batch.segments, -1)
            total = jax.ops.segment_sum(level, inside, batch.texts)
            right = jnp.roll(level, -1, 0)  # What crosses the end of a text is never inside.
            new, gates = jnp.split(jnp.hstack([level, right]) @ kernel + bias[None], [width], 1)
            shares = jnp.hsplit(nn.softmax(gates), 3)
            return shares[0] * level + shares[1] * right + shares[2] * jnp.tanh(new), total

        @jax.checkpoint  # Or each level that is skipped would still store its intermediates.
        def step(level: Level, height: Array) -> tuple[Level, Array]:
            nothing = jnp.zeros((batch.texts, width), level.dtype)
            return jax.lax.cond(
                height < lengths.max(), rise, lambda *_: (level, nothing), level, height
            )

        heights = jnp.arange(min(self.levels, batch.longest or self.levels))
        # With a bound, few levels are empty, and a GPU would ask the host at each condition.
        _, totals = jax.lax.scan(rise if batch.longest else step, words[batch.index], heights)
        counts = (lengths[None] - heights[:, None])[..., None]
        levels = jnp.tanh(nn.Dense(width, name="levels")(totals / jnp.maximum(counts, 1)))
        scores = nn.Dense(1, use_bias=False, name="belief")(levels)
        return (nn.softmax(scores, 0, where=counts > 0) * levels).sum(0)
