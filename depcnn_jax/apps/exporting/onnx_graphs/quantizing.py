"""Weights in eight bits, each row or column with a scale of its own."""

import collections

import numpy as np
import onnx
from jaxtyping import Float

from depcnn_jax.apps.exporting.onnx_graphs.builder import Builder, Name, inputs_of
from depcnn_jax.support.quantized import quantized

RUNTIME_DOMAIN = "com.microsoft"  # Of the operators that only ONNX Runtime has.
_LEAST_WEIGHTS = 4096


def quantize(g: Builder, integer_products: bool) -> None:
    """Stores each large matrix in int8.

    Args:
        integer_products: Whether products run in integers too, which is quicker and less exact.
            Otherwise a matrix is expanded when the graph is loaded, and a table as it is read.
    """
    nodes, g.nodes = g.nodes, []
    readers = collections.defaultdict(list)
    for node in nodes:
        for name in inputs_of(node):
            readers[name].append(node)
    replaced: dict[Name, Name] = {}
    for name, weights in list(g.constants.items()):
        is_matrix = weights.dtype.kind == "f" and weights.ndim > 1
        if not (is_matrix and weights.size >= _LEAST_WEIGHTS and np.isfinite(weights).all()):
            continue
        uses = {(n.op_type, *(each == name for each in n.input)) for n in readers[name]}
        is_table = uses == {("Gather", True, False)}
        is_kernel = uses == {("MatMul", False, True)} and weights.ndim == 2
        if is_table or (is_kernel and integer_products):
            replaced |= {node.output[0]: name for node in readers[name]}
        elif uses:
            levels, scales = map(g.constant, quantized(weights, axis=-2))
            _rename(g, _expanded(g, levels, scales, weights.dtype), name)
            del g.constants[name]
    for node in nodes:
        if not (name := replaced.get(node.output[0], "")):
            g.nodes.append(node)
            continue
        rewrite = _rows if node.op_type == "Gather" else _integer_product
        [other] = set(node.input) - {name}
        _rename(g, rewrite(g, g.constants[name], other), node.output[0])


def _rename(g: Builder, tensor: Name, name: Name) -> None:
    g.nodes.append(onnx.helper.make_node("Identity", [tensor], [name]))


def _expanded(g: Builder, levels: Name, scales: Name, dtype: np.dtype) -> Name:
    return g.cast(g.op("Mul", g.cast(levels, np.float32), scales), dtype)


def _rows(g: Builder, table: Float[np.ndarray, "*shape"], picks: Name) -> Name:
    levels, scales = (g.op("Gather", g.constant(a), picks) for a in quantized(table, axis=-1))
    return _expanded(g, levels, scales, table.dtype)


def _integer_product(g: Builder, kernel: Float[np.ndarray, "inputs outputs"], rows: Name) -> Name:
    """Each row is scaled by itself, so that no text's result depends on the rest of its batch."""
    # With larger levels, the sums of pairs would overflow on a CPU that has only AVX2.
    levels, scales = quantized(kernel, axis=0, most=63)
    last = g.vector([-1])
    low, high = g.op("ReduceMin", rows, last), g.op("ReduceMax", rows, last)
    peak = g.op("Max", g.op("Neg", low), high, g.constant(1e-12, np.float32))
    step = g.op("Div", peak, g.constant(127, np.float32))
    middle, one, steps = g.constant(128, np.uint8), g.constant(1, np.float32), g.reshape(step, [-1])
    middles = g.op("Expand", middle, g.op("Shape", steps))
    rounded = g.op("QuantizeLinear", rows, steps, middles, axis=0)
    operands = rounded, g.constant(levels), one, g.constant(scales[0]), middle
    return g.op("Mul", g.op("MatMulIntegerToFloat", *operands, domain=RUNTIME_DOMAIN), step)
