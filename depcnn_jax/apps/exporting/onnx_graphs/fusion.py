"""Standard layers that JAX spells out in many steps, and that ONNX Runtime takes in one."""

import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import onnx
from jaxtyping import Array

from depcnn_jax.apps.exporting.onnx_graphs.builder import Builder, Name

# An operator and its inputs, each of which is a pattern, a number, or a name to bind.
Pattern = tuple[Any, ...] | float | str

_GELU = ("Mul", "x", ("Add", 0.5, ("Mul", 0.5, ("Erf", ("Mul", "x", 0.5**0.5)))))
_PEAK = ("Reshape", ("Max", -math.inf, ("ReduceMax", "x", "axes")), "kept")
_ODDS = ("Exp", ("Sub", "x", _PEAK))
_SOFTMAX = ("Div", _ODDS, ("Reshape", ("ReduceSum", _ODDS, "axes"), "kept again"))
# JAX counts a negative index from the end in three steps, which ONNX's Gather does by itself.
_FROM_THE_END = ("Where", ("Less", "x", 0.0), ("Add", "x", "rows"), "x")
_LOOKUP = ("Gather", "table", ("Clip", _FROM_THE_END, 0.0, "last"))


def fuse(g: Builder) -> None:
    """Replaces the last node of each GELU, softmax and look-up, which leaves its others unused."""
    makers = {name: node for node in g.nodes for name in node.output}

    def matches(name: Name, pattern: Pattern, bound: dict[str, Name]) -> bool:
        if isinstance(pattern, str):
            return bound.setdefault(pattern, name) == name
        if isinstance(pattern, float):
            return name in g.constants and np.array_equal(g.constants[name], np.float32(pattern))
        node, (kind, *parts) = makers.get(name), pattern
        if node is None or node.op_type != kind:
            return False
        return all(matches(*pair, bound) for pair in zip(node.input, parts, strict=True))

    nodes, g.nodes = g.nodes, []
    for node in nodes:
        bound: dict[str, Name] = {}
        if matches(node.output[0], _GELU, bound):
            node.CopyFrom(onnx.helper.make_node("Gelu", [bound["x"]], node.output))
        elif matches(node.output[0], _SOFTMAX, bound := {}):
            axis, *others = g.constants[bound["axes"]].tolist()
            if not others:
                node.CopyFrom(
                    onnx.helper.make_node("Softmax", [bound["x"]], node.output, axis=axis)
                )
        elif matches(node.output[0], _LOOKUP, bound := {}):
            rows, last = (g.constants.get(bound[name]) for name in ("rows", "last"))
            if rows is not None and last is not None and np.array_equal(rows, last + 1):
                node.input[1] = g.op("Clip", bound["x"], g.constant(-rows), bound["last"])
        g.nodes.append(node)


def mark_layer_norms(call: Callable, args: tuple, kwargs: dict, context: Any) -> Any:
    """A Flax interceptor that runs each plain `LayerNorm` inside a call with a known name."""
    norm = context.module
    is_plain = type(norm) is nn.LayerNorm and norm.reduction_axes == norm.feature_axes == -1
    if not (is_plain and norm.use_scale and norm.name and not kwargs and len(args) == 1):
        return call(*args, **kwargs)
    params = norm.variables["params"]
    bias = params.get("bias", np.zeros(params["scale"].shape, np.float32))
    return _flax_layer_norm(*args, params["scale"], bias, norm.epsilon)


@jax.jit
def _flax_layer_norm(x: Array, scale: Array, bias: Array, epsilon: Any) -> Array:
    standardised = jax.nn.standardize(x, epsilon=epsilon)
    return standardised * jnp.broadcast_to(scale, x.shape) + jnp.broadcast_to(bias, x.shape)


LAYER_NORM = "_flax_layer_norm"  # What that call is named in a jaxpr.


def layer_norm_node(g: Builder, x: Name, scale: Name, bias: Name, epsilon: Name) -> Name:
    return g.op("LayerNormalization", x, scale, bias, epsilon=float(g.constants[epsilon]))
