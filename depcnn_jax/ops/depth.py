"""Depths in a forest, and the word weights that depCNN derives from them."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from depcnn_jax.ops.padded import padded


def climb(
    parents: Int[ArrayLike, " nodes"],
) -> tuple[Int[Array, " nodes"], Int[Array, " nodes"]]:
    """Returns each node's root and its distance from that root."""
    parents = jnp.asarray(parents)
    nodes = len(parents)
    ancestors = jnp.where(parents < 0, jnp.arange(nodes), parents)
    distances = (parents >= 0).astype(jnp.int32)

    # Each round doubles the stride, so even a chain needs only log2(nodes) of them.
    def jump(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        ancestors, distances = state
        return ancestors[ancestors], distances + distances[ancestors]

    return jax.lax.fori_loop(0, nodes.bit_length(), jump, (ancestors, distances))


@padded
def tree_depths(
    parents: Int[ArrayLike, " nodes"], mask: Bool[ArrayLike, " nodes"] | None = None
) -> Int[Array, " nodes"]:
    """Computes the depth of every node of a forest.

        d[i] = 1 for a root,  d[parents[i]] + 1 for a child,  -1 for padding

    Args:
        parents: Each node's head, from 0. A root has -1, or heads itself.
        mask: False at padding, which may then have any head. Without it, padding must have -1,
            and counts as a root.

    >>> parents = jnp.array([1, 2, -1, 2, -1])  # the <- cat <- sat -> down, and padding
    >>> tree_depths(parents, mask=jnp.arange(5) < 4).tolist()
    [3, 2, 1, 2, -1]
    >>> tree_depths([[1, 1, 1], [-1, 0, 0]], [[True, True, True], [True, True, False]]).tolist()
    [[2, 1, 2], [1, 2, -1]]
    """
    depths = climb(parents)[1] + 1
    return depths if mask is None else jnp.where(mask, depths, -1)


@padded
def depth_weights(
    depths: Int[ArrayLike, " length"],
    kernel: Float[Array, "length length"],
    bias: Float[Array, " length"],
) -> Float[Array, " length"]:
    """Computes a weight for each word of one text from the text's whole depth profile.

        weights = sigmoid(kernel @ depths + bias)

    Args:
        depths: The depths of the text's first `length` words, and -1 beyond its end.
        kernel: The paper's `W_d`. Row `i` gives the weight of word `i`.
        bias: The paper's `b_d`.

    >>> kernel = jnp.array([[1.0, -2.0], [0.0, jnp.log(3.0)]])
    >>> weights = depth_weights(jnp.array([2, 1]), kernel, jnp.zeros(2))
    >>> [round(weight, 4) for weight in weights.tolist()]
    [0.5, 0.75]
    """
    return jax.nn.sigmoid(kernel @ jnp.asarray(depths, kernel.dtype) + bias)
