"""The dependency-weighted window convolution."""

import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from depcnn_jax.ops.padded import padded
from depcnn_jax.ops.pooling import maxima, winners
from depcnn_jax.ops.sparse_gradients import pick, weighted_sums


class _Words(NamedTuple):
    rows: Int[Array, " nodes"]
    weights: Float[Array, " nodes"]
    segments: Int[Array, " nodes"]


@padded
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
        segments: Each word's text, or -1 for padding. A boolean mask marks one text.
        kernel: The filters, laid out as in `flax.linen.Conv`.
        bias: One for each filter.

    >>> rows, index = jnp.array([[1.0], [10.0]]), jnp.array([0, 1, 0])
    >>> weights, segments = jnp.array([1.0, 0.5, 1.0]), jnp.array([0, 0, 1])
    >>> kernel = jnp.array([[[1.0]], [[2.0]]])
    >>> dependency_conv(rows, index, weights, segments, kernel, jnp.zeros(1)).tolist()
    [[11.0], [5.0], [1.0]]
    """
    words = _Words(*map(jnp.asarray, (index, weights, segments)))
    [features] = _features(_products(rows, kernel), words, (len(kernel),))
    return jnp.where(words.segments[:, None] >= 0, features + bias[None], 0)


@padded
@jax.jit(static_argnames=("texts", "windows"))
def pooled_dependency_conv(
    rows: Float[ArrayLike, "rows dim"],
    index: Int[ArrayLike, " nodes"],
    weights: Float[ArrayLike, " nodes"],
    segments: Int[ArrayLike, " nodes"],
    kernel: Float[Array, "taps dim filters"],
    bias: Float[Array, " features"],
    texts: int = 1,
    windows: tuple[int, ...] = (),
) -> Float[Array, "texts features"]:
    """Convolves and max-pools in one step, with a much cheaper gradient than the two apart.

        pooled = max_pool(dependency_conv(rows, ..., bias), segments, texts)

    Each text's words must lie together. The gradient is written by hand, so there is no forward
    mode (`jax.jvp`).

    Args:
        windows: Several widths to do at once, which is faster than a call for each. Their kernels
            and biases are then given end to end, and their results lie side by side.

    >>> rows, index = jnp.array([[1.0], [10.0]]), jnp.array([0, 1, 0])
    >>> weights, segments = jnp.array([1.0, 0.5, 1.0]), jnp.array([0, 0, 1])
    >>> kernel, bias = jnp.array([[[1.0]], [[2.0]]]), jnp.zeros(1)
    >>> pooled_dependency_conv(rows, index, weights, segments, kernel, bias, texts=2).tolist()
    [[11.0], [1.0]]
    """
    windows = windows or (len(kernel),)
    if sum(windows) != len(kernel):
        raise ValueError(f"windows {windows} need {sum(windows)} kernel slices, not {len(kernel)}")
    dtype = jnp.result_type(rows, kernel)
    words = _Words(jnp.asarray(index), jnp.asarray(weights, dtype), jnp.asarray(segments))
    pooled = _pooled(jnp.asarray(rows, dtype), kernel.astype(dtype), words, windows, texts)
    filled = jax.ops.segment_sum(jnp.ones_like(words.segments), words.segments, texts) > 0
    return jnp.where(filled[:, None], pooled + bias[None], 0)


def _products(
    rows: Float[ArrayLike, "rows dim"], kernel: Float[Array, "taps dim filters"]
) -> Float[Array, "rows taps filters"]:
    """Multiplies every row by every slice of the kernel, in one matrix product."""
    taps, dim, filters = kernel.shape
    return jnp.inner(rows, kernel.mT.reshape(-1, dim)).reshape(-1, taps, filters)


def _features(
    products: Float[Array, "rows taps filters"], words: _Words, windows: tuple[int, ...]
) -> list[Float[Array, "nodes filters"]]:
    """Weights, shifts and adds the products, for each width."""
    places = jnp.arange(max(windows))[:, None] + jnp.arange(len(words.rows))[None]
    inside = words.segments.at[places].get(mode="fill", fill_value=-1) == words.segments[None]
    rows, weights = words.rows[places], jnp.where(inside, words.weights[places], 0)
    features = []
    for end, width in zip(itertools.accumulate(windows), windows, strict=True):
        taps = [weights[k][:, None] * products[rows[k], end - width + k] for k in range(width)]
        features.append(sum(taps[1:], taps[0]))
    return features


def _forward(
    rows: Float[Array, "rows dim"],
    kernel: Float[Array, "taps dim filters"],
    words: _Words,
    windows: tuple[int, ...],
    texts: int,
) -> tuple[Float[Array, "texts features"], tuple]:
    """Returns the maxima, and what `_backward` needs. XLA drops the latter in prediction."""
    products = _products(rows, kernel)
    features = _features(products, words, windows)
    pooled = jnp.hstack([maxima(f, words.segments, texts) for f in features])
    starts = [winners(f, words.segments, texts) for f in features]
    return pooled, (rows, kernel, words, products.reshape(len(rows), -1), starts)


def _backward(
    windows: tuple[int, ...], texts: int, saved: tuple, gradient: Float[Array, "texts features"]
) -> tuple[Float[Array, "rows dim"], Float[Array, "taps dim filters"], tuple]:
    """Takes the gradient from the winning windows alone, one for each text and filter."""
    rows, kernel, words, products, starts = saved
    taps, dim, filters = kernel.shape

    # For each text and each column of `products`: the node under that tap, and its gradient.
    last = jax.ops.segment_max(jnp.arange(len(words.rows)), words.segments, texts).clip(-1)
    winning = zip(windows, starts, jnp.hsplit(gradient, len(windows)), strict=True)
    by_tap = [
        (start <= last[:, None] - tap, start + tap, grad)
        for width, start, grad in winning
        for tap in range(width)
    ]
    nodes = jnp.hstack([jnp.where(inside, node, 0) for inside, node, _ in by_tap])
    tap_grads = jnp.hstack([jnp.where(inside, grad, 0) for inside, _, grad in by_tap])

    def total(products: Array, weights: Array) -> Float[Array, ""]:
        cells = pick(words.rows, nodes) * taps * filters + jnp.arange(taps * filters)[None]
        return (tap_grads * pick(weights, nodes) * pick(products.ravel(), cells)).sum()

    d_products, d_weights = jax.grad(total, (0, 1))(products, words.weights)
    d_kernel = jax.lax.platform_dependent(
        cpu=lambda: weighted_sums(words.weights[:, None] * rows[words.rows], nodes, tap_grads),
        default=lambda: d_products.T @ rows,  # The same, with many zeros, and in one launch.
    )
    d_kernel = d_kernel.reshape(taps, filters, dim).mT
    d_rows = d_products @ kernel.mT.reshape(-1, dim)
    return d_rows, d_kernel, _Words._make([None, d_weights, None])


_pooled = jax.custom_vjp(lambda *inputs: _forward(*inputs)[0], nondiff_argnums=(3, 4))
_pooled.defvjp(_forward, _backward)
