"""From a JAX function to an ONNX file."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import onnx
from jaxtyping import Array, PyTree
from onnx import helper, numpy_helper

from depcnn_jax.apps.exporting.onnx_graphs.builder import Builder, described, inputs_of, needed
from depcnn_jax.apps.exporting.onnx_graphs.control import emit
from depcnn_jax.apps.exporting.onnx_graphs.fusion import fuse, mark_layer_norms
from depcnn_jax.apps.exporting.onnx_graphs.quantizing import RUNTIME_DOMAIN, quantize

_OPSET, _IR_VERSION = 20, 9
_LEAST_EXTERNAL_BYTES = 1024
_ALIGNMENT = 64
# Keeps these traces apart from those that `jit` remembers for prediction.
_IS_EXPORTING = jax.make_user_context(False)


class GraphWriter:
    """Writes graphs into a folder. Their weights share one file, which holds each array once.

    Args:
        int8: Whether large matrices are stored in eight bits.
    """

    def __init__(self, folder: Path, weights: str, int8: bool = False) -> None:
        self._folder, self._weights, self._int8 = folder, weights, int8
        self._offsets: dict[str, int] = {}

    def write(
        self,
        name: str,
        function: Callable[[PyTree, PyTree], Mapping[str, Array]],
        params: PyTree,
        inputs: PyTree,
        is_standalone: bool = False,
    ) -> None:
        """Traces `function(params, inputs)`, and writes it under a file's name.

        Args:
            params: These become the graph's weights.
            inputs: Arrays, or shapes whose sizes may be symbolic. The graph names each by its path,
                as in `packed.batches.0.index`, and leaves out those that it does not read.
            is_standalone: For a large graph that other programs may run. It is right on any number
                of threads, keeps all its inputs, and with `int8` it multiplies in integers.
        """
        g = Builder(for_any_threads=is_standalone)
        with _IS_EXPORTING(True), nn.intercept_methods(mark_layer_norms):
            jaxpr, outputs = jax.make_jaxpr(function, return_shape=True)(params, inputs)
        given = {
            jax.tree_util.keystr(path, simple=True, separator="."): array
            for path, array in jax.tree.leaves_with_path(inputs)
        }
        arguments = list(map(g.constant, jax.tree.leaves(params)))
        for path, array in given.items():
            for axis, size in enumerate(array.shape):
                g.sizes.setdefault(str(size), g.op("Shape", path, start=axis, end=axis + 1))
        # JAX has narrowed any 64-bit input.
        types = (traced.dtype for traced in jaxpr.in_avals[len(arguments) :])
        arguments += map(g.cast, given, types)
        g.shapes |= zip(arguments, (traced.shape for traced in jaxpr.in_avals), strict=True)
        for result, output in zip(emit(g, jaxpr, arguments), sorted(outputs), strict=True):
            g.nodes.append(helper.make_node("Identity", [result], [output]))

        fuse(g)
        g.nodes = needed(g.nodes, outputs)
        if self._int8:
            quantize(g, integer_products=is_standalone)
        read = set().union(*map(inputs_of, g.nodes))
        graph = helper.make_graph(
            g.nodes,
            name,
            [described(*item) for item in given.items() if item[0] in read or is_standalone],
            [described(*item) for item in outputs.items()],
            list(self._stored({name: g.constants[name] for name in g.constants if name in read})),
        )
        opsets = [helper.make_opsetid("", _OPSET)]
        if any(node.domain for node in g.nodes):
            opsets.append(helper.make_opsetid(RUNTIME_DOMAIN, 1))
        model = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)
        (self._folder / name).write_bytes(model.SerializeToString())

    def store(self, array: np.ndarray) -> dict[str, Any]:
        """Puts an array among the weights, unless it is there, and returns how to find it."""
        array = np.ascontiguousarray(array)
        offset = self._offset(Builder().constant(array), array)
        return {"offset": offset, "dtype": array.dtype.str, "shape": array.shape}

    def _offset(self, name: str, array: np.ndarray) -> int:
        if name not in self._offsets:
            with (self._folder / self._weights).open("ab") as file:
                file.write(bytes(-file.tell() % _ALIGNMENT))
                self._offsets[name] = file.tell()
                file.write(array.data)
        return self._offsets[name]

    def _stored(self, constants: Mapping[str, np.ndarray]) -> Iterable[onnx.TensorProto]:
        for name, array in constants.items():
            if array.nbytes < _LEAST_EXTERNAL_BYTES:
                yield numpy_helper.from_array(array, name)
                continue
            place: dict[str, Any] = {"location": self._weights, "offset": self._offset(name, array)}
            yield onnx.TensorProto(
                name=name,
                dims=array.shape,
                data_type=helper.np_dtype_to_tensor_dtype(array.dtype),
                data_location=onnx.TensorProto.EXTERNAL,
                external_data=[
                    onnx.StringStringEntryProto(key=key, value=str(value))
                    for key, value in (place | {"length": array.nbytes}).items()
                ],
            )
