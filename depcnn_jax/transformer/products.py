"""A transformer's matrix products, in mixed precision and in the forms that are fast on a CPU.

XLA's CPU library multiplies bfloat16 only into float32, and only operands that lie row by row.
Autodiff's own backward passes have neither form, so they are written out here.

Each function takes a `dtype`, to which the operands of its products and of its gradients' products
are rounded. All else is in float32. With None, it is plain JAX, and so also has a `jax.jvp`.
"""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Inputs = Float[Array, "rows inputs"]
Kernel = Float[Array, "inputs outputs"]
Bias = Float[Array, " outputs"]
Outputs = Float[Array, "rows outputs"]
Heads = Float[Array, "rows heads window size"]
Scores = Float[Array, "#rows #heads window window"]


def dense(inputs: Inputs, kernel: Kernel, bias: Bias | None, dtype: str | None) -> Outputs:
    """Returns `inputs @ kernel + bias`."""
    if dtype is None:
        return inputs @ kernel if bias is None else inputs @ kernel + bias[None]
    bias = jnp.zeros(kernel.shape[1]) if bias is None else bias
    return _dense(*_in_float32(inputs, kernel, bias), dtype).astype(inputs.dtype)


def attention(query: Heads, key: Heads, value: Heads, bias: Scores, dtype: str | None) -> Heads:
    """Returns `softmax(query @ key.T + bias) @ value`."""
    if dtype is None:
        return jax.nn.softmax(query @ key.mT + bias).astype(value.dtype) @ value
    bias = jnp.broadcast_to(bias, (*query.shape[:-1], key.shape[-2]))
    return _attention(*_in_float32(query, key, value, bias), dtype).astype(value.dtype)


@functools.partial(jax.custom_vjp, nondiff_argnums=(3,))
def _dense(inputs: Inputs, kernel: Kernel, bias: Bias, dtype: str) -> Outputs:
    return _dense_forward(inputs, kernel, bias, dtype)[0]


def _dense_forward(
    inputs: Inputs, kernel: Kernel, bias: Bias, dtype: str
) -> tuple[Outputs, tuple[Inputs, Kernel]]:
    inputs, kernel = inputs.astype(dtype), kernel.astype(dtype)
    return _dot(inputs, kernel) + bias[None], (inputs, kernel)


def _dense_backward(
    dtype: str, kept: tuple[Inputs, Kernel], gradient: Outputs
) -> tuple[Inputs, Kernel, Bias]:
    (inputs, kernel), gradient = kept, gradient.astype(dtype)
    # A sum would need the gradient in float32 too. The library takes no single row of ones.
    by_bias = _dot(jnp.ones((2, len(gradient)), dtype), gradient)[0]
    return _dot_transposed(gradient, kernel), _dot(_by_rows(inputs.T), gradient), by_bias


_dense.defvjp(_dense_forward, _dense_backward)


@functools.partial(jax.custom_vjp, nondiff_argnums=(4,))
def _attention(query: Heads, key: Heads, value: Heads, bias: Scores, dtype: str) -> Heads:
    return _attention_forward(query, key, value, bias, dtype)[0]


def _attention_forward(
    query: Heads, key: Heads, value: Heads, bias: Scores, dtype: str
) -> tuple[Heads, tuple[Array, ...]]:
    query, key, value = (_by_rows(array.astype(dtype)) for array in (query, key, value))
    weights = jax.nn.softmax(_dot_transposed(query, key) + bias).astype(dtype)
    mixed = _dot(weights, value)
    return mixed, (query, key, value, weights, mixed)


def _attention_backward(
    dtype: str, kept: tuple[Array, ...], gradient: Heads
) -> tuple[Heads, Heads, Heads, Scores]:
    query, key, value, weights, mixed = kept
    # The weighted mean of the weights' gradients, from smaller arrays (Dao et al. 2022).
    mean = (gradient * mixed).sum(-1, keepdims=True)
    gradient = _by_rows(gradient.astype(dtype))
    by_scores = weights * (_dot_transposed(gradient, value) - mean)
    rounded = by_scores.astype(dtype)
    by_key = _dot(_by_rows(query.mT), rounded).mT  # This way, no square array is transposed.
    by_value = _dot(_by_rows(gradient.mT), weights).mT
    return _dot(rounded, key), by_key, by_value, by_scores


_attention.defvjp(_attention_forward, _attention_backward)


def _dot(left: Array, right: Array, right_axis: int = -2) -> Array:
    """Multiplies matrices, or stacks of them, and sums in float32."""
    stack = tuple(range(left.ndim - 2))
    axes = ((left.ndim - 1,), (right.ndim + right_axis,)), (stack, stack)
    result = jax.lax.dot_general(left, right, axes, preferred_element_type=jnp.float32)
    # XLA would fold a later transposition into the product, and then have no kernel for bfloat16.
    return jax.lax.optimization_barrier(result)


_dot_transposed = functools.partial(_dot, right_axis=-1)  # left @ right.mT


def _by_rows(array: Array) -> Array:
    """Moves the values of a transposed array, which a product would else read where they lie."""
    return jax.lax.optimization_barrier(array.ravel()).reshape(array.shape)


def _in_float32(*arrays: Array) -> tuple[Array, ...]:
    return tuple(array.astype(jnp.float32) for array in arrays)
