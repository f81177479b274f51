"""Dropout whose rate may be a traced value, so that a sweep over it compiles once."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Rate = float | Float[Array, ""]


def drops(rate: Rate) -> bool:
    """Tells whether there is a mask to draw. Only a static rate can be known to be 0."""
    return isinstance(rate, jax.Array) or rate > 0


class Dropout(nn.Module):
    """Draws the masks of `nn.Dropout`, which needs its rate to be static.

    Attributes:
        whole_rows: Whether each row is dropped or kept as one.
    """

    rate: Rate
    whole_rows: bool = False

    @nn.compact
    def __call__(self, rows: Float[Array, "rows width"], train: bool) -> Float[Array, "rows width"]:
        if not (train and drops(self.rate)):
            return rows
        keep, shape = 1 - self.rate, (len(rows), 1) if self.whole_rows else rows.shape
        kept = jax.random.bernoulli(self.make_rng("dropout"), keep, shape)
        scale = jnp.asarray(1 / keep if isinstance(keep, jax.Array) or keep else 0, rows.dtype)
        return jnp.where(kept, rows * scale, 0)
