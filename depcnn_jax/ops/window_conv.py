"""The dependency-weighted window convolution."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from depcnn_jax.ops.pooling import winners


@jax.jit
def dependency_conv(
    rows: Float[ArrayLike, "rows dim"],
    index: Int[ArrayLike, " nodes"],
    weights: Float[ArrayLike, " nodes"],
    segments: Int[ArrayLike, " nodes"],
    kernel: Float[Array, "width dim filters"],
    bias: Float[Array, " filters"],
) -> Float[Array, "nodes filters"]:
    """Slides a window over weighted word vectors. No activation is applied.

        y[i] = bias + sum(weights[i + k] * rows[index[i + k]] @ kernel[k] for k < width)

    A window starts at every word, and places past the end of its text count as zero vectors.
    Padding gives zeros. A weight is a scalar, so each row meets the kernel only once, however
    often its word occurs.

    Args:
        rows: The vectors of the distinct words.
        index: Each word's row. With a vector for every word, this is `arange(nodes)`.
        weights: Each word's weight, from `depth_weights`. Ones give the plain convolution.
        segments: Each word's text, or -1 for padding.
        kernel: The filters, laid out as in `flax.linen.Conv`.
        bias: One for each filter.

    >>> rows, index = jnp.array([[1.0], [10.0]]), jnp.array([0, 1, 0])
    >>> weights, segments = jnp.array([1.0, 0.5, 1.0]), jnp.array([0, 0, 1])
    >>> kernel = jnp.array([[[1.0]], [[2.0]]])
    >>> dependency_conv(rows, index, weights, segments, kernel, jnp.zeros(1)).tolist()
    [[11.0], [5.0], [1.0]]
    """
    products, sources, scales = _taps(rows, index, weights, segments, kernel)
    features = _sum_taps(products, sources, scales) + bias[None]
    return jnp.where(jnp.asarray(segments)[:, None] >= 0, features, 0)


@jax.jit(static_argnames="texts")
def pooled_dependency_conv(
    rows: Float[ArrayLike, "rows dim"],
    index: Int[ArrayLike, " nodes"],
    weights: Float[ArrayLike, " nodes"],
    segments: Int[ArrayLike, " nodes"],
    kernel: Float[Array, "width dim filters"],
    bias: Float[Array, " filters"],
    texts: int = 1,
) -> Float[Array, "texts filters"]:
    """Convolves and max-pools in one step, with a much cheaper gradient than the two apart.

        pooled = max_pool(dependency_conv(rows, ..., bias), segments, texts)

    Pooling passes gradient to one window for each text and filter. Those are found without
    gradient, and only they are differentiated.

    >>> rows, index = jnp.array([[1.0], [10.0]]), jnp.array([0, 1, 0])
    >>> weights, segments = jnp.array([1.0, 0.5, 1.0]), jnp.array([0, 0, 1])
    >>> kernel, bias = jnp.array([[[1.0]], [[2.0]]]), jnp.zeros(1)
    >>> pooled_dependency_conv(rows, index, weights, segments, kernel, bias, texts=2).tolist()
    [[11.0], [1.0]]
    """
    products, sources, scales = _taps(rows, index, weights, segments, kernel)
    best = winners(_sum_taps(products, sources, scales), segments, texts)
    found = best < len(sources)
    best = jnp.where(found, best, 0)
    width, _, filters = kernel.shape
    taps = products[sources[best], jnp.arange(width), jnp.arange(filters)[:, None]]
    return jnp.where(found, (scales[best] * taps).sum(-1) + bias[None], 0)


def _taps(
    rows: Float[ArrayLike, "rows dim"],
    index: Int[ArrayLike, " nodes"],
    weights: Float[ArrayLike, " nodes"],
    segments: Int[ArrayLike, " nodes"],
    kernel: Float[Array, "width dim filters"],
) -> tuple[
    Float[Array, "rows width filters"], Int[Array, "nodes width"], Float[Array, "nodes width"]
]:
    """Returns every row times every kernel slice, and the row and weight under each window tap."""
    index, weights, segments = map(jnp.asarray, (index, weights, segments))
    products = jnp.einsum("rd,wdf->rwf", rows, kernel)
    places = jnp.arange(len(index))[:, None] + jnp.arange(len(kernel))[None]
    inside = segments.at[places].get(mode="fill", fill_value=-1) == segments[:, None]
    return products, index[places], jnp.where(inside, weights[places], 0)


def _sum_taps(
    products: Float[Array, "rows width filters"],
    sources: Int[Array, "nodes width"],
    scales: Float[Array, "nodes width"],
) -> Float[Array, "nodes filters"]:
    taps = [scales[:, k, None] * products[sources[:, k], k] for k in range(sources.shape[1])]
    return sum(taps[1:], taps[0])
