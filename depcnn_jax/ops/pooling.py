"""Max pooling of node features: over a whole text, or over slots within it."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from depcnn_jax.ops.depth import climb
from depcnn_jax.ops.padded import padded


def maxima(
    features: Float[Array, "nodes features"], segments: Int[ArrayLike, " nodes"], texts: int
) -> Float[Array, "texts features"]:
    """Takes each text's maximum in float32, since a GPU needs a slow loop for narrower types."""
    wide = features.astype(jnp.promote_types(features.dtype, jnp.float32))
    return jax.ops.segment_max(wide, segments, texts).astype(features.dtype)


def winners(
    features: Float[Array, "nodes features"], segments: Int[ArrayLike, " nodes"], texts: int
) -> Int[Array, "texts features"]:
    """Returns the first node that holds each maximum; an empty text gets an index past the row."""
    # Without the barrier, XLA may compute the features once for each use below, rounded in two
    # ways. No node would then equal its maximum, and the gradient would vanish.
    features = jax.lax.optimization_barrier(jax.lax.stop_gradient(features))
    segments = jnp.asarray(segments)
    best = maxima(features, segments, texts)
    wins = (features == best[segments]) | jnp.isnan(features)  # NaN must show, not vanish.
    nodes = jnp.where(wins, jnp.arange(len(features))[:, None], len(features))
    return jax.ops.segment_min(nodes, segments, texts)


def at_winners(
    features: Float[Array, "nodes features"], best: Int[Array, "texts features"]
) -> Float[Array, "texts features"]:
    return jnp.take_along_axis(features, best, axis=0, mode="fill", fill_value=0)


@padded
def max_pool(
    features: Float[Array, "nodes features"], segments: Int[ArrayLike, " nodes"], texts: int = 1
) -> Float[Array, "texts features"]:
    """Takes each feature's maximum over the nodes of each text, leaving padding out.

        pooled[t, f] = max(features[i, f] for i with segments[i] == t),  or 0 if there is none

    The gradient goes to one node, the first that holds the maximum.

    Args:
        features: A vector for each node.
        segments: Each node's text, or -1 for padding. A boolean mask marks one text.
        texts: The number of texts in the row. Static under `jit`.

    >>> features = jnp.array([[1.0, -4.0], [3.0, -5.0], [2.0, 0.5], [9.0, 9.0]])
    >>> max_pool(features, jnp.array([0, 0, 1, -1]), texts=3).tolist()
    [[3.0, -4.0], [2.0, 0.5], [0.0, 0.0]]
    """
    return _max_pool(features, jnp.asarray(segments), texts)


@functools.partial(jax.custom_jvp, nondiff_argnums=(2,))
def _max_pool(
    features: Float[Array, "nodes features"], segments: Int[Array, " nodes"], texts: int
) -> Float[Array, "texts features"]:
    """Takes the maxima without finding which nodes won, which only a derivative needs."""
    is_filled = jax.ops.segment_sum(jnp.ones_like(segments), segments, texts) > 0
    return jnp.where(is_filled[:, None], maxima(features, segments, texts), 0)


@_max_pool.defjvp
def _at_the_winners(texts: int, primals: tuple, tangents: tuple) -> tuple:
    best = winners(primals[0], primals[1], texts)
    return at_winners(primals[0], best), at_winners(tangents[0], best)


@padded
def k_slot_pool(
    features: Float[Array, "nodes features"],
    segments: Int[ArrayLike, " nodes"],
    texts: int = 1,
    k: int = 2,
) -> Float[Array, "texts k features"]:
    """Cuts each text into `k` equal stretches and max-pools each. An empty slot is zeros.

        slot of word i of n, both counted from 1 = ceil(i * k / n)

    `texts` and `k` are static under `jit`; the arguments are otherwise those of `max_pool`.

    >>> features = jnp.array([[1.0], [5.0], [2.0], [9.0]])
    >>> k_slot_pool(features, jnp.array([0, 0, 0, -1]), k=2).tolist()
    [[[1.0], [5.0]]]
    """
    segments = jnp.asarray(segments)
    nodes = jnp.arange(len(segments))
    first = jax.ops.segment_min(nodes, segments, texts)[segments]
    length = jax.ops.segment_sum(jnp.ones_like(nodes), segments, texts)[segments]
    slots = ((nodes - first + 1) * k - 1) // jnp.maximum(length, 1)
    return _pool_slots(features, segments, texts, slots, k)


@padded
def three_slot_pool(
    features: Float[Array, "nodes features"],
    parents: Int[ArrayLike, " nodes"],
    segments: Int[ArrayLike, " nodes"],
    texts: int = 1,
) -> Float[Array, "texts 3 features"]:
    """Max-pools the top, the lower left and the lower right of each tree. An empty slot is zeros.

        top: the root, and nodes with depth < 0.6 * the depth of their tree
        left, right: the other nodes, by their side of the root

    A node's side is its place in the row, so a binary tree must lie in reading order: left
    subtree, node, right subtree. The trees of a text with several share its three slots.

    >>> features = jnp.array([[1.0], [2.0], [3.0], [5.0], [4.0]])
    >>> parents = jnp.array([1, -1, 3, 1, 3])  # (a (b c))
    >>> three_slot_pool(features, parents, jnp.zeros(5, int)).tolist()
    [[[2.0], [1.0], [5.0]]]
    """
    roots, distances = climb(parents)
    nodes = jnp.arange(len(roots))
    depths = distances + 1
    tree_depth = jax.ops.segment_max(depths, roots, len(roots))[roots]
    top = (nodes == roots) | (5 * depths < 3 * tree_depth)
    slots = jnp.where(top, 0, jnp.where(nodes < roots, 1, 2))
    return _pool_slots(features, jnp.asarray(segments), texts, slots, 3)


def _pool_slots(
    features: Float[Array, "nodes features"],
    segments: Int[Array, " nodes"],
    texts: int,
    slots: Int[Array, " nodes"],
    count: int,
) -> Float[Array, "texts count features"]:
    cells = jnp.where(segments < 0, -1, segments * count + slots)
    return max_pool.unchecked(features, cells, texts * count).reshape(texts, count, -1)
