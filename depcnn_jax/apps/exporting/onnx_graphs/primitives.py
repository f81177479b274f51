"""A rule for each of JAX's primitives that computes or rearranges, with no index or loop."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jax.extend.core import JaxprEqn

from depcnn_jax.apps.exporting.onnx_graphs.builder import Builder, Compact, Name, Untranslatable

# Takes the builder, the equation and its inputs' names, and returns its outputs' names.
Rule = Callable[..., Name | Sequence[Name]]

RULES: dict[str, Rule] = {}

_OPERATORS = {"add": "Add", "add_any": "Add", "sub": "Sub", "mul": "Mul", "div": "Div"}
_OPERATORS |= {"max": "Max", "min": "Min", "pow": "Pow", "neg": "Neg", "abs": "Abs", "sign": "Sign"}
_OPERATORS |= {"exp": "Exp", "log": "Log", "sqrt": "Sqrt", "tanh": "Tanh", "logistic": "Sigmoid"}
_OPERATORS |= {"erf": "Erf", "sin": "Sin", "cos": "Cos", "floor": "Floor", "ceil": "Ceil"}
_OPERATORS |= {"eq": "Equal", "lt": "Less", "le": "LessOrEqual", "gt": "Greater"}
_OPERATORS |= {"ge": "GreaterOrEqual", "and": "And", "or": "Or", "xor": "Xor", "not": "Not"}
_LOGICAL = ("And", "Or", "Xor", "Not")
_REDUCTIONS = {"sum": "Sum", "max": "Max", "min": "Min", "prod": "Prod", "or": "Max", "and": "Min"}


def rule(*primitives: str) -> Callable[[Rule], Rule]:
    def add(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(primitives, function))
        return function

    return add


def shape_of(variable: Any) -> tuple[Any, ...]:
    return variable.aval.shape


def dtype_of(variable: Any) -> np.dtype:
    return variable.aval.dtype


def elementwise(*primitives: str) -> Callable[[Rule], Rule]:
    """Adds a rule that is given its inputs unexpanded, since ONNX broadcasts as NumPy does."""

    def add(function: Rule) -> Rule:
        @rule(*primitives)
        def broadcasting(g: Builder, eqn: JaxprEqn, *inputs: Name) -> Name:
            parts = [
                g.compact.get(name, Compact(name, shape_of(variable)))
                for name, variable in zip(inputs, eqn.invars, strict=True)
            ]
            by_axis = zip(*(part.shape for part in parts if part.shape), strict=True)
            shape = [next((size for size in sizes if size != 1), 1) for sizes in by_axis]
            result: Any = function(g, eqn, *(part.name for part in parts))
            return g.expand(result, shape, shape_of(eqn.outvars[0]))

        return function

    return add


@elementwise(*_OPERATORS)
def _operator(g: Builder, eqn: JaxprEqn, *inputs: Name) -> Name:
    kind = _OPERATORS[eqn.primitive.name]
    if kind in _LOGICAL and dtype_of(eqn.invars[0]) != np.bool_:
        kind = f"Bitwise{kind}"
    return g.op(kind, *inputs)


@elementwise("ne")
def _differs(g: Builder, eqn: JaxprEqn, a: Name, b: Name) -> Name:
    return g.op("Not", g.op("Equal", a, b))


@elementwise("rem")
def _remainder(g: Builder, eqn: JaxprEqn, a: Name, b: Name) -> Name:
    return g.op("Mod", a, b, fmod=1)


@elementwise("clamp")
def _clamp(g: Builder, eqn: JaxprEqn, least: Name, x: Name, most: Name) -> Name:
    return g.op("Min", g.op("Max", x, least), most)


@elementwise("rsqrt", "square", "log1p", "expm1", "erfc", "is_finite")
def _composite(g: Builder, eqn: JaxprEqn, x: Name) -> Name:
    dtype = dtype_of(eqn.invars[0])
    one = g.constant(1, dtype)
    return {
        "rsqrt": lambda: g.op("Reciprocal", g.op("Sqrt", x)),
        "square": lambda: g.op("Mul", x, x),
        "log1p": lambda: g.op("Log", g.op("Add", x, one)),
        "expm1": lambda: g.op("Sub", g.op("Exp", x), one),
        "erfc": lambda: g.op("Sub", one, g.op("Erf", x)),
        "is_finite": lambda: g.op("Less", g.op("Abs", x), g.constant(np.inf, dtype)),
    }[eqn.primitive.name]()


@elementwise("integer_pow")
def _integer_power(g: Builder, eqn: JaxprEqn, x: Name) -> Name:
    return g.op("Pow", x, g.constant(eqn.params["y"], dtype_of(eqn.invars[0])))


@elementwise("convert_element_type")
def _convert(g: Builder, eqn: JaxprEqn, x: Name) -> Name:
    dtype = dtype_of(eqn.outvars[0])
    if dtype == dtype_of(eqn.invars[0]):
        return x
    if x in g.constants and g.constants[x].size == 1:
        return g.constant(g.constants[x].astype(dtype))
    return g.cast(x, dtype)


@elementwise("select_n")
def _select(g: Builder, eqn: JaxprEqn, which: Name, *cases: Name) -> Name:
    chosen, kind = cases[0], dtype_of(eqn.invars[0])
    for number, case in enumerate(cases[1:], 1):
        is_it = which if kind == np.bool_ else g.op("Equal", which, g.constant(number, kind))
        chosen = where(g, is_it, case, chosen, dtype_of(eqn.outvars[0]))
    return chosen


def where(g: Builder, condition: Name, yes: Name, no: Name, dtype: np.dtype) -> Name:
    if dtype != np.bool_:
        return g.op("Where", condition, yes, no)
    return g.op("Or", g.op("And", condition, yes), g.op("And", g.op("Not", condition), no))


@rule("stop_gradient", "optimization_barrier", "copy", "name", "device_put", "sharding_constraint")
def _identity(g: Builder, eqn: JaxprEqn, *inputs: Name) -> Sequence[Name]:
    return inputs


@rule("dim_as_value")
def _size(g: Builder, eqn: JaxprEqn) -> Name:
    return g.scalar(eqn.params["dim"], dtype_of(eqn.outvars[0]))


@rule("iota")
def _iota(g: Builder, eqn: JaxprEqn) -> Name:
    [out], axis = eqn.outvars, eqn.params["dimension"]
    shape = [size if n == axis else 1 for n, size in enumerate(shape_of(out))]
    return g.expand(g.reshape(g.arange(shape[axis], dtype_of(out)), shape), shape, shape_of(out))


@rule("broadcast_in_dim")
def _broadcast(g: Builder, eqn: JaxprEqn, x: Name) -> Name:
    x, shape = g.compact.get(x, Compact(x, shape_of(eqn.invars[0])))
    sizes = dict(zip(eqn.params["broadcast_dimensions"], shape, strict=False))
    wanted = shape_of(eqn.outvars[0])
    placed = [sizes.get(axis, 1) for axis in range(len(wanted))]
    return g.expand(g.reshape(x, placed), placed, wanted)


@rule("reshape", "squeeze")
def _reshape(g: Builder, eqn: JaxprEqn, x: Name) -> Name:
    if eqn.primitive.name == "reshape" and eqn.params["dimensions"]:
        x = g.transpose(x, eqn.params["dimensions"])
    return g.reshape(x, shape_of(eqn.outvars[0]))


@rule("transpose")
def _transpose(g: Builder, eqn: JaxprEqn, x: Name) -> Name:
    return g.transpose(x, eqn.params["permutation"])


@rule("slice")
def _slice(g: Builder, eqn: JaxprEqn, x: Name) -> Name:
    return g.slice(x, *(eqn.params[key] for key in ("start_indices", "limit_indices", "strides")))


@rule("rev")
def _reverse(g: Builder, eqn: JaxprEqn, x: Name) -> Name:
    return reverse(g, x, eqn.params["dimensions"])


def reverse(g: Builder, x: Name, axes: Sequence[int]) -> Name:
    backwards, before_the_start = [-1] * len(axes), [np.iinfo(np.int64).min] * len(axes)
    return g.op("Slice", x, *map(g.vector, (backwards, before_the_start, axes, backwards)))


@rule("split", "unstack")
def _split(g: Builder, eqn: JaxprEqn, x: Name) -> list[Name]:
    shape, axis = shape_of(eqn.invars[0]), eqn.params["axis"]
    sizes = eqn.params.get("sizes") or [1] * shape[axis]
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    parts = [g.slice(x, [*[0] * axis, start], [*shape[:axis], end]) for start, end in bounds]
    if eqn.primitive.name == "split":
        return parts
    return [g.reshape(part, shape_of(eqn.outvars[0])) for part in parts]


@rule("concatenate")
def _concatenate(g: Builder, eqn: JaxprEqn, *parts: Name) -> Name:
    filled = [part for part, v in zip(parts, eqn.invars, strict=True) if 0 not in shape_of(v)]
    return g.op("Concat", *filled or parts, axis=eqn.params["dimension"])


@rule("stack")
def _stack(g: Builder, eqn: JaxprEqn, *parts: Name) -> Name:
    axis = eqn.params["axis"]
    return g.op("Concat", *(g.op("Unsqueeze", x, g.vector([axis])) for x in parts), axis=axis)


@rule("tile")
def _tile(g: Builder, eqn: JaxprEqn, x: Name) -> Name:
    return g.op("Tile", x, g.vector(eqn.params["reps"]))


@rule("pad")
def _pad(g: Builder, eqn: JaxprEqn, x: Name, value: Name) -> Name:
    before, after, between = zip(*eqn.params["padding_config"], strict=True)
    if any(between):
        raise Untranslatable("pad between elements")
    return g.op("Pad", x, g.vector([*before, *after]), value)


@rule(*(f"reduce_{name}" for name in _REDUCTIONS))
def _reduce(g: Builder, eqn: JaxprEqn, x: Name) -> Name:
    kind = "Reduce" + _REDUCTIONS[eqn.primitive.name.removeprefix("reduce_")]
    axes = g.vector(eqn.params["axes"])
    reduce = functools.partial(g.op, kind, keepdims=0, noop_with_empty_axes=1)
    if dtype_of(eqn.invars[0]) == np.bool_:
        return g.cast(reduce(g.cast(x, np.int32), axes), np.bool_)
    return reduce(x, axes)


@rule("argmax", "argmin")
def _place_of_extreme(g: Builder, eqn: JaxprEqn, x: Name) -> Name:
    kind = "ArgMax" if eqn.primitive.name == "argmax" else "ArgMin"
    x = g.cast(x, np.int32) if dtype_of(eqn.invars[0]) == np.bool_ else x
    return g.cast(g.op(kind, x, axis=eqn.params["axes"][0], keepdims=0), dtype_of(eqn.outvars[0]))


@rule("cumsum")
def _running_sum(g: Builder, eqn: JaxprEqn, x: Name) -> Name:
    axis = g.constant(eqn.params["axis"], np.int64)
    return g.op("CumSum", x, axis, reverse=int(eqn.params["reverse"]))


@rule("sort")
def _sort(g: Builder, eqn: JaxprEqn, *operands: Name) -> Sequence[Name]:
    """ONNX's TopK is stable, so the keys can be sorted by in turn, from the last."""
    axis = eqn.params["dimension"]
    size = g.vector([shape_of(eqn.invars[0])[axis]])
    for key in reversed(range(eqn.params["num_keys"])):
        is_switch = dtype_of(eqn.invars[key]) == np.bool_
        keys = g.cast(operands[key], np.int32) if is_switch else operands[key]
        _, order = g.ops("TopK", [keys, size], 2, axis=axis, largest=0)
        operands = tuple(g.op("GatherElements", x, order, axis=axis) for x in operands)
    return operands


@rule("top_k")
def _largest(g: Builder, eqn: JaxprEqn, x: Name) -> Sequence[Name]:
    values, places = g.ops("TopK", [x, g.vector([eqn.params["k"]])], 2, axis=eqn.params["axis"])
    return values, g.cast(places, dtype_of(eqn.outvars[1]))


@rule("dot_general")
def _product(g: Builder, eqn: JaxprEqn, *operands: Name) -> Name:
    """Arranges both sides as stacks of matrices."""
    [out], matrices, is_reshaped = eqn.outvars, list[Name](), False
    sides = zip(operands, eqn.invars, *eqn.params["dimension_numbers"], strict=True)
    for x, variable, summed, stacked in sides:
        shape = shape_of(variable)
        free = [axis for axis in range(len(shape)) if axis not in (*summed, *stacked)]
        rows, columns = (summed, free) if matrices else (free, summed)
        x = g.transpose(x, [*stacked, *rows, *columns])
        if len(rows) != 1 or len(columns) != 1:
            groups = [*zip(stacked), rows, columns]
            x = g.reshape(x, [math.prod(shape[axis] for axis in group) for group in groups])
            is_reshaped = True
        matrices.append(x if dtype_of(variable) == dtype_of(out) else g.cast(x, dtype_of(out)))
    product = g.op("MatMul", *matrices)
    return g.reshape(product, shape_of(out)) if is_reshaped else product


@rule("conv_general_dilated")
def _convolution(g: Builder, eqn: JaxprEqn, x: Name, kernel: Name) -> Name:
    options = eqn.params
    if set(options["lhs_dilation"]) != {1} or options["batch_group_count"] != 1:
        raise Untranslatable("a transposed convolution")
    of_input, of_kernel, of_output = options["dimension_numbers"]
    before, after = zip(*options["padding"], strict=True)
    result = g.op(
        "Conv",
        g.transpose(x, of_input),
        g.transpose(kernel, of_kernel),
        strides=options["window_strides"],
        pads=list(map(int, [*before, *after])),
        dilations=options["rhs_dilation"],
        group=options["feature_group_count"],
    )
    return g.transpose(result, np.argsort(of_output).tolist())
