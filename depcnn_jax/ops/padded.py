"""Makes an op on one row of nodes take padded `[batch, length]` arrays, as users have them."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, Protocol, TypeVar, cast, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np

from depcnn_jax.ops.ids import faults, refuse_faults, standardized
from depcnn_jax.trees.errors import UserError

_P = ParamSpec("_P")
_R = TypeVar("_R")

_IDS = ("parents", "relations", "sides", "segments", "index", "depths", "mask")
# The number of axes that each argument has in one row. Any before those are the batch's.
_RANKS = dict.fromkeys([*_IDS, "weights", "marked", "span1", "span2"], 1)
_RANKS |= {"vectors": 2, "features": 2, "rows": 2}


@runtime_checkable
class Op(Protocol[_P, _R]):
    """A public op. `unchecked` is the bare function, for the arrays of a `Batch`."""

    unchecked: Callable[_P, _R]

    def __call__(self, *args: _P.args, **kwargs: _P.kwargs) -> _R: ...


def padded(op: Callable[_P, _R]) -> Op[_P, _R]:
    """Maps an op over leading batch axes, and checks its arguments by their names.

    A wrong shape or type raises a `UserError`, and so does a wrong id in concrete arrays. Traced
    ids cannot raise, so a wrong one makes the whole result NaN, or the least integer.
    """
    signature, name = inspect.signature(op), op.__name__

    @functools.wraps(op)
    def public(*args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        given = {key: value for key, value in bound.arguments.items() if value is not None}
        arrays = {key: _array(given.pop(key)) for key in _RANKS if key in given}
        batch_axes = _batch_axes(name, arrays)

        ids = {key: array for key, array in arrays.items() if key in _IDS}
        is_traced = any(isinstance(array, jax.core.Tracer) for array in ids.values())
        xp, limits = jnp if is_traced else np, _limits(arrays | given)
        if not is_traced:
            refuse_faults(name, limits, ids)
        elif jax.config.values["jax_disable_jit"]:
            jax.debug.callback(functools.partial(refuse_faults, name, limits), ids)
        arrays = jax.tree.map(jnp.asarray, arrays | standardized(xp, name, limits, ids))

        if "vectors" in arrays:
            vectors = arrays["vectors"] * 1.0  # Integers would be truncated along the way.
            # Whatever padding holds must not reach a kernel's gradient.
            is_word = jnp.broadcast_to(arrays.get("mask", True), vectors.shape[:-1])
            arrays["vectors"] = jnp.where(is_word[..., None], vectors, 0)

        def on_one_row(arrays: dict[str, Any]) -> Any:
            return op(**arrays, **given)  # type: ignore[call-arg]

        mapped = on_one_row
        axes = {key: 0 if array.ndim > _RANKS[key] else None for key, array in arrays.items()}
        for _ in range(batch_axes):
            mapped = jax.vmap(mapped, (axes,))
        if not is_traced:
            return mapped(arrays)
        wrong = [fault.wrong.any() for fault in faults(jnp, name, limits, ids)]
        return _spoiled_if(jnp.array(wrong).any(), mapped(arrays))

    public.unchecked = op  # type: ignore[attr-defined]
    return cast(Op[_P, _R], public)


def _array(value: Any) -> Any:
    if isinstance(value, jax.Array):
        return value
    has_tracers = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value))
    return jnp.asarray(value) if has_tracers else np.asarray(value)


def _batch_axes(op: str, arrays: dict[str, Any]) -> int:
    """Counts the leading axes. Ids, weights or `rows` that have none serve every row."""
    batch = max((array.shape[: -_RANKS[key]] for key, array in arrays.items()), key=len)
    lengths = set()
    for key, array in arrays.items():
        rank, may_serve_all = _RANKS[key], key not in ("vectors", "features")
        if array.ndim < rank or array.shape[:-rank] not in (batch, () if may_serve_all else batch):
            lengths.add(-1)
        elif key != "rows":
            lengths.add(array.shape[-rank])
    if len(lengths) > 1 or -1 in lengths:
        shapes = ", ".join(f"{key} is {array.shape}" for key, array in arrays.items())
        raise UserError(
            f"{op}: the shapes do not agree: {shapes}; give ids as [*batch, length], and vectors "
            "as [*batch, length, width]"
        )
    return len(batch)


def _limits(given: dict[str, Any]) -> dict[str, int]:
    """Returns the static sizes that the ids must keep within."""
    limits: dict[str, int] = {key: given[key] for key in ("texts", "height") if key in given}
    if "rows" in given:
        limits["rows"] = given["rows"].shape[-2]
    if "child_kernels" in given:
        limits["child_kernels"] = len(given["child_kernels"])
    return limits


def _spoiled_if(is_wrong: Any, result: jax.Array) -> jax.Array:
    if jnp.issubdtype(result.dtype, jnp.integer):
        return jnp.where(is_wrong, jnp.iinfo(result.dtype).min, result)
    # A product, so that the gradient is NaN too.
    return result * jnp.where(is_wrong, jnp.nan, 1).astype(result.dtype)
