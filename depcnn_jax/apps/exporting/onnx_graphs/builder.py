"""An ONNX graph under construction."""

import ast
import contextlib
import hashlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper

Name = str  # Of a tensor.
Shape = Sequence[Any]  # Each size is a number, or one of JAX's symbolic expressions.

_SIZE_OPERATORS = {ast.Add: "Add", ast.Sub: "Sub", ast.Mult: "Mul", ast.Pow: "Pow"}
_SIZE_FUNCTIONS = {"floordiv": "Div", "mod": "Mod", "max": "Max", "min": "Min"}


class Untranslatable(Exception):
    """The function uses something that has no translation. The message names it."""


class Compact(NamedTuple):
    """A broadcast tensor before it is expanded, as elementwise operators can take it."""

    name: Name
    shape: Shape


class Builder:
    """Collects nodes and constants. What no output needs is dropped at the end.

    Attributes:
        constants: By names that are hashes of their content, so that graphs can share them.
        sizes: The one-element tensor that holds each symbolic size.
        shapes: Those that are known, so that a tensor is not reshaped to its own.
        for_any_threads: Whether the graph must also be right where an operator has many threads.
    """

    def __init__(self, for_any_threads: bool = False) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[Name, np.ndarray] = {}
        self.compact: dict[Name, Compact] = {}
        self.sizes: dict[str, Name] = {}
        self.for_any_threads = for_any_threads
        self.shapes: dict[Name, tuple[Any, ...]] = {}
        self._reshaped: dict[Name, Name] = {}  # What each reshaped tensor was at first.
        self._numbers = itertools.count()

    def fresh(self) -> Name:
        return f"t{next(self._numbers)}"

    def constant(self, value: Any, dtype: Any = None) -> Name:
        array = np.asarray(value, dtype, order="C")
        content = hashlib.sha256(f"{array.dtype}{array.shape}".encode())
        content.update(array.data if array.size else b"")
        name = f"c{content.hexdigest()[:16]}"
        self.constants[name] = array
        return name

    def op(self, kind: str, *inputs: Name, **attributes: Any) -> Name:
        return self.ops(kind, inputs, 1, **attributes)[0]

    def ops(self, kind: str, inputs: Sequence[Name], outputs: int, **attributes: Any) -> list[Name]:
        names = [self.fresh() for _ in range(outputs)]
        self.nodes.append(helper.make_node(kind, inputs, names, **attributes))
        return names

    def vector(self, sizes: Iterable[Any]) -> Name:
        """Returns sizes or axes as a tensor."""
        sizes = list(sizes)
        if is_static(sizes):
            return self.constant(sizes, np.int64)
        trees = (ast.parse(str(size).replace("^", "**"), mode="eval").body for size in sizes)
        return self.op("Concat", *map(self._size, trees), axis=0)

    def scalar(self, value: Any, dtype: Any) -> Name:
        if is_static([value]):
            return self.constant(value, dtype)
        return self.cast(self.reshape(self.vector([value]), ()), dtype)

    def cast(self, x: Name, dtype: Any) -> Name:
        return self.op("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def arange(self, size: Any, dtype: Any) -> Name:
        counts = self.op("Range", *(self.scalar(n, np.int64) for n in (0, size, 1)))
        return self.cast(counts, dtype)

    # Rearranging a constant gives another, so that a weight reaches its product directly.

    def reshape(self, x: Name, shape: Shape) -> Name:
        if x in self.constants and is_static(shape):
            return self.constant(self.constants[x].reshape(shape))
        for same in (x, source := self._reshaped.get(x, x)):
            if self.shapes.get(same) == tuple(shape):
                return same
        result = self.op("Reshape", source, self.vector(shape), allowzero=1)
        self._reshaped[result], self.shapes[result] = source, tuple(shape)
        return result

    def transpose(self, x: Name, order: Sequence[int]) -> Name:
        if list(order) == sorted(order):
            return x
        if x in self.constants:
            return self.constant(self.constants[x].transpose(order))
        return self.op("Transpose", x, perm=list(map(int, order)))

    def slice(self, x: Name, starts: Shape, ends: Shape, steps: Shape = ()) -> Name:
        """Slices the leading axes."""
        steps = steps or [1] * len(starts)
        if x in self.constants and is_static([*starts, *ends]):
            return self.constant(self.constants[x][tuple(map(slice, starts, ends, steps))])
        return self.op("Slice", x, *map(self.vector, (starts, ends, range(len(starts)), steps)))

    def expand(self, x: Name, shape: Shape, wanted: Shape) -> Name:
        if tuple(shape) == tuple(wanted):
            return x
        expanded = self.op("Expand", x, self.vector(wanted))
        self.compact[expanded] = Compact(x, shape)
        return expanded

    def subgraph(
        self, inputs: Sequence[Any], outputs: Sequence[Any], body: Callable[..., Sequence[Name]]
    ) -> onnx.GraphProto:
        """Builds a loop's body or a branch. `inputs` and `outputs` have a `dtype` and a `shape`."""
        names = [self.fresh() for _ in inputs]
        with self._inner_nodes() as nodes:
            results = [self.op("Identity", result) for result in body(*names)]
        return helper.make_graph(
            needed(nodes, results),
            self.fresh(),
            list(map(described, names, inputs)),
            list(map(described, results, outputs)),
        )

    @contextlib.contextmanager
    def _inner_nodes(self) -> Iterator[list[onnx.NodeProto]]:
        outer, self.nodes = self.nodes, []
        yield self.nodes
        self.nodes = outer

    def _size(self, tree: ast.expr) -> Name:
        match tree:
            case ast.Name(symbol):
                return self.sizes[symbol]
            case ast.Constant(number):
                return self.vector([number])
            case ast.UnaryOp(ast.USub(), operand):
                return self.op("Neg", self._size(operand))
            case ast.BinOp(left, operator, right):
                return self.op(_SIZE_OPERATORS[type(operator)], self._size(left), self._size(right))
            case ast.Call(ast.Name(function), arguments):
                return self.op(_SIZE_FUNCTIONS[function], *map(self._size, arguments))
        raise Untranslatable(f"the size {ast.unparse(tree)}")


def is_static(sizes: Iterable[Any]) -> bool:
    return all(isinstance(size, int | float | np.number) for size in sizes)


def described(name: Name, array: Any) -> onnx.ValueInfoProto:
    shape = [int(size) if is_static([size]) else str(size) for size in array.shape]
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(array.dtype))
    return helper.make_tensor_value_info(name, kind, shape)


def inputs_of(node: onnx.NodeProto) -> set[Name]:
    """Includes what the node's subgraphs read from outside."""
    inner = (inputs_of(each) for attribute in node.attribute for each in attribute.g.node)
    return set(node.input).union(*inner)


def needed(nodes: Sequence[onnx.NodeProto], outputs: Iterable[Name]) -> list[onnx.NodeProto]:
    wanted, kept = set(outputs), []
    for node in reversed(nodes):
        if not wanted.isdisjoint(node.output):
            wanted |= inputs_of(node)
            kept.append(node)
    return kept[::-1]
