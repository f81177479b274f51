"""k-max pooling, in which each text has its own k."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

_SHIFTS = 8  # Compared in one pass over the row.


def k_max_pool(
    features: Float[Array, "nodes features"],
    segments: Int[Array, " nodes"],
    k: Int[Array, " texts"],
    starts: Int[Array, " texts"],
    capacity: int,
    longest: Int[Array, ""] | int,
) -> Float[Array, "capacity features"]:
    """Keeps the `k` largest values of each feature in each text, in their order.

    A tie goes to the earlier node. A text's values are written from its place in `starts`, in a row
    that otherwise holds zeros. No text may have more than `longest` nodes.

    >>> features, segments = jnp.array([[3.0], [1.0], [4.0], [-5.0]]), jnp.array([0, 0, 0, 1])
    >>> k_max_pool(features, segments, jnp.array([2, 2]), jnp.array([0, 3]), 5, 3).ravel().tolist()
    [3.0, 4.0, 0.0, -5.0, 0.0]
    """
    ranks = _ranks(jax.lax.stop_gradient(features), segments, longest)
    kept = (ranks < k[segments, None]) & (segments >= 0)[:, None]
    counts = jnp.minimum(k, jax.ops.segment_sum(jnp.ones_like(segments), segments, len(k)))
    shifts = starts - (jnp.cumsum(counts) - counts)
    places = jnp.where(kept, jnp.cumsum(kept, 0) - 1 + shifts[segments, None], capacity)
    pooled = jnp.zeros((capacity, features.shape[1]), features.dtype)
    return pooled.at[places, jnp.arange(features.shape[1])[None]].add(features, mode="drop")


def _ranks(
    features: Float[Array, "nodes features"],
    segments: Int[Array, " nodes"],
    longest: Int[Array, ""] | int,
) -> Int[Array, "nodes features"]:
    """Counts the values of the same text that beat each one. A sort would be slower on a CPU."""
    nodes = len(segments)
    margin = nodes + _SHIFTS
    values = jnp.pad(features, ((margin, margin), (0, 0)))
    owners = jnp.pad(segments, margin, constant_values=-1)

    def beaten(shift: Array, compare: Callable) -> Array:
        rival, owner = (
            jax.lax.dynamic_slice_in_dim(a, margin + shift, nodes) for a in (values, owners)
        )
        return compare(rival, features) & (owner == segments)[:, None]

    def count(step: Array, ranks: Array) -> Array:
        for shift in (step * _SHIFTS + n for n in range(1, _SHIFTS + 1)):
            ranks = ranks + beaten(shift, jnp.greater) + beaten(-shift, jnp.greater_equal)
        return ranks

    return jax.lax.fori_loop(0, -(-longest // _SHIFTS), count, jnp.zeros(features.shape, jnp.int32))
