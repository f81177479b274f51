"""Distances in the tree from marked nodes, and from the path between two spans."""

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Int, Shaped

from depcnn_jax.ops.padded import padded
from depcnn_jax.trees.distances import Forest


@padded
def tree_distances(
    parents: Int[ArrayLike, " nodes"],
    marked: Shaped[ArrayLike, " nodes"],
    segments: Int[ArrayLike, " nodes"] | None = None,
    texts: int = 1,
) -> Int[Array, " nodes"]:
    """Counts the edges from each node to the nearest marked node of its text.

    The sentences of a text hang from one unseen node, so their roots are 2 apart. Padding, and a
    text with no marked node, get -1.

    Args:
        parents: Each node's head, from 0. A root has -1, or heads itself.
        marked: True, or not 0, at the marked nodes.
        segments: Each node's text, or -1 for padding. A boolean mask marks one text, and by
            default the whole row is one.
        texts: The number of texts in the row. Static under `jit`.

    >>> parents = jnp.array([1, 2, -1, 2, -1])  # the <- cat <- sat -> down, and padding
    >>> tree_distances(parents, jnp.arange(5) == 1, jnp.arange(5) < 4).tolist()
    [1, 0, 1, 2, -1]
    """
    return _forest(parents, segments, texts).distances(jnp.asarray(marked))


@padded
def path_distances(
    parents: Int[ArrayLike, " nodes"],
    span1: Shaped[ArrayLike, " nodes"],
    span2: Shaped[ArrayLike, " nodes"],
    segments: Int[ArrayLike, " nodes"] | None = None,
    texts: int = 1,
) -> Int[Array, " nodes"]:
    """Counts the edges from each node to the path between two spans of its text.

    The path holds the nodes of both spans, and those of every shortest way from one span to the
    other. The arguments are otherwise those of `tree_distances`.

    >>> parents = jnp.array([1, 2, -1, 4, 2])  # the <- cat <- ate -> fish -> raw
    >>> path_distances(parents, jnp.arange(5) == 1, jnp.arange(5) == 4).tolist()
    [1, 0, 0, 1, 0]
    """
    return _forest(parents, segments, texts).path_distances(jnp.asarray(span1), jnp.asarray(span2))


def _forest(parents: ArrayLike, segments: ArrayLike | None, texts: int) -> Forest:
    parents = jnp.asarray(parents)
    segments = jnp.zeros_like(parents) if segments is None else jnp.asarray(segments)
    return Forest(jnp, parents, segments, texts, height=len(parents))
