"""depCNN with windows that start before a text too: --plugin=tools/left_padding.py"""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from depcnn_jax import Batch, DepCNN, pooled_dependency_conv, register_encoder


@register_encoder("left_padded")
class LeftPadded(DepCNN):
    """Puts as many zero vectors before each text as the widest window can start with."""

    def __call__(
        self, rows: Float[Array, "distinct dim"], batch: Batch, train: bool = False
    ) -> Float[Array, "texts features"]:
        (rows, index, weights, segments), kernel, bias = self._operands(rows, batch, train)
        gap = max(self.windows) - 1
        room = len(index) + gap * batch.texts
        places = jnp.where(segments >= 0, jnp.arange(len(index)) + gap * (segments + 1), room)
        spread = (jnp.zeros(room, a.dtype).at[places].set(a, mode="drop") for a in (index, weights))
        owners = (jnp.arange(room)[:, None] >= jnp.cumsum(batch.lengths + gap)[None]).sum(1)
        words = rows, *spread, jnp.where(owners < batch.texts, owners, -1)
        return nn.relu(pooled_dependency_conv(*words, kernel, bias, batch.texts, self.windows))
