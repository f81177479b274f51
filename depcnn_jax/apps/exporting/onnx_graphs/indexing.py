"""Rules for gathers and scatters.

JAX clamps, fills or drops an index that is out of range, where ONNX Runtime fails. So the indexed
axes are merged into one, and every index along it is made safe first.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jax.extend.core import JaxprEqn
from jax.lax import GatherScatterMode

from depcnn_jax.apps.exporting.onnx_graphs.builder import Builder, Name, Shape
from depcnn_jax.apps.exporting.onnx_graphs.primitives import dtype_of, rule, shape_of, where

_REDUCTIONS = {"scatter": "none", "scatter-add": "add", "scatter-mul": "mul"}
_REDUCTIONS |= {"scatter-max": "max", "scatter-min": "min"}


class _Rows(NamedTuple):
    """An operand as a table of rows, and the rows that some windows cover.

    Attributes:
        axes: The operand's axes: first those that are merged, and then those of a row.
        shape: The table's.
        picks: A row for each index, and for each place in its window along the merged axes.
        picks_shape: The indices' own axes, and then those of the window that are not 1.
        is_inside: Whether each pick's whole window is within the operand.
    """

    table: Name
    axes: list[int]
    shape: Shape
    picks: Name
    picks_shape: Shape
    is_inside: Name


def _as_rows(
    g: Builder,
    eqn: JaxprEqn,
    operand: Name,
    indices: Name,
    window: Shape,
    indexed: Sequence[int],
    batching: dict[int, int],
) -> _Rows:
    """`batching` gives, for an axis of the operand, the axis of the indices that runs with it."""
    shape, (*batch, _) = shape_of(eqn.invars[0]), shape_of(eqn.invars[1])
    every = range(len(shape))
    merged = [n for n in every if n in indexed or n in batching or window[n] != shape[n]]
    axes = [*merged, *(axis for axis in every if axis not in merged)]
    table_shape = [math.prod(shape[n] for n in merged), *(shape[n] for n in axes[len(merged) :])]
    wide = [axis for axis in merged if window[axis] != 1]
    picks_shape = [*batch, *(window[axis] for axis in wide)]
    number = functools.partial(g.scalar, dtype=np.int32)

    def counting_along(place: int) -> Name:
        placed = [size if n == place else 1 for n, size in enumerate(picks_shape)]
        return g.reshape(g.arange(picks_shape[place], np.int32), placed)

    if dtype_of(eqn.invars[1]) != np.int32:
        indices = g.cast(indices, np.int32)
    picks, checks = "", [g.constant(True)]
    for axis in merged:
        terms = [g.op("Mul", picks, number(shape[axis]))] if picks else []
        if axis in indexed:
            column = g.constant(indexed.index(axis), np.int64)
            start = indices if len(indexed) == 1 else g.op("Gather", indices, column, axis=-1)
            start = g.reshape(start, [*batch, *[1] * len(wide)])
            terms.append(g.op("Clip", start, number(0), number(shape[axis] - window[axis])))
            checks.append(g.op("Equal", start, terms[-1]))
        if axis in batching:
            terms.append(counting_along(batching[axis]))
        elif axis in wide:
            terms.append(counting_along(len(batch) + wide.index(axis)))
        picks = functools.reduce(functools.partial(g.op, "Add"), terms or [number(0)])
    if not indexed:
        picks = g.op("Expand", picks or number(0), g.vector(picks_shape))
    table = g.transpose(operand, axes)
    table = table if len(merged) == 1 else g.reshape(table, table_shape)
    is_inside = functools.reduce(functools.partial(g.op, "And"), checks[1:] or checks)
    return _Rows(table, axes, table_shape, picks, picks_shape, is_inside)


def _order(
    rows: _Rows, rank: int, window_places: Sequence[int], window_axes: Sequence[int]
) -> list[int]:
    """Returns, for each axis of the picked rows, the one that it is among JAX's slices."""
    batch = [place for place in range(rank) if place not in window_places]
    place_of = dict(zip(window_axes, window_places, strict=True))
    return [*batch, *(place_of[axis] for axis in rows.axes if axis in place_of)]


@rule("gather")
def _gather(g: Builder, eqn: JaxprEqn, operand: Name, indices: Name) -> Name:
    [out], numbers, window = eqn.outvars, eqn.params["dimension_numbers"], eqn.params["slice_sizes"]
    pairs = zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True)
    batching = dict(pairs)
    rows = _as_rows(g, eqn, operand, indices, window, numbers.start_index_map, batching)
    picked = g.op("Gather", rows.table, rows.picks, axis=0)
    g.shapes[picked] = (*rows.picks_shape, *rows.shape[1:])
    if eqn.params["mode"] == GatherScatterMode.FILL_OR_DROP:
        is_inside = rows.is_inside
        if len(rows.shape) > 1:
            is_inside = g.op("Unsqueeze", is_inside, g.vector(range(1 - len(rows.shape), 0)))
        fill = g.constant(eqn.params["fill_value"], dtype_of(out))
        picked = where(g, is_inside, picked, fill, dtype_of(out))
    kept = [n for n in range(len(window)) if n not in (*numbers.collapsed_slice_dims, *batching)]
    order = _order(rows, len(shape_of(out)), numbers.offset_dims, kept)
    picked = g.reshape(picked, [shape_of(out)[place] for place in order])
    return g.transpose(picked, np.argsort(order).tolist())


@rule(*_REDUCTIONS)
def _scatter(g: Builder, eqn: JaxprEqn, operand: Name, indices: Name, updates: Name) -> Name:
    """What is out of range goes into a spare row."""
    [out], numbers = eqn.outvars, eqn.params["dimension_numbers"]
    shape, updates_shape = shape_of(out), shape_of(eqn.invars[2])
    pairs = zip(numbers.operand_batching_dims, numbers.scatter_indices_batching_dims, strict=True)
    batching = dict(pairs)
    kept = [n for n in range(len(shape)) if n not in (*numbers.inserted_window_dims, *batching)]
    sizes = dict(zip(kept, (updates_shape[n] for n in numbers.update_window_dims), strict=True))
    window = [sizes.get(axis, 1) for axis in range(len(shape))]
    indexed = numbers.scatter_dims_to_operand_dims
    rows = _as_rows(g, eqn, operand, indices, window, indexed, batching)

    (length, *row), count, picks = rows.shape, math.prod(rows.picks_shape), rows.picks
    if eqn.params["mode"] != GatherScatterMode.CLIP:
        picks = g.op("Where", rows.is_inside, picks, g.scalar(length, np.int32))
    table = g.op("Concat", rows.table, g.constant(np.zeros([1, *row], dtype_of(out))), axis=0)
    order = _order(rows, len(updates_shape), numbers.update_window_dims, kept)
    updates = g.reshape(g.transpose(updates, order), [count, *row])
    reduction = _REDUCTIONS[eqn.primitive.name]
    if g.for_any_threads:  # Threads of ScatterND, which is far quicker, race for a repeated row.
        picks = g.op("Expand", g.reshape(picks, [count, *[1] * len(row)]), g.vector([count, *row]))
        table = g.op("ScatterElements", table, picks, updates, reduction=reduction)
    else:
        picks = g.reshape(g.cast(picks, np.int64), [count, 1])
        table = g.op("ScatterND", table, picks, updates, reduction=reduction)
    table = g.slice(table, [0], [length])
    g.shapes[table] = tuple(rows.shape)
    result = g.reshape(table, [shape[axis] for axis in rows.axes])
    return g.transpose(result, np.argsort(rows.axes).tolist())


def _clamped_starts(g: Builder, starts: Sequence[Name], shape: Shape, window: Shape) -> Name:
    parts = (g.cast(g.reshape(start, [1]), np.int64) for start in starts)
    last = g.vector(size - part for size, part in zip(shape, window, strict=True))
    return g.op("Min", g.op("Max", g.op("Concat", *parts, axis=0), g.vector([0])), last)


@rule("dynamic_slice")
def _dynamic_slice(g: Builder, eqn: JaxprEqn, x: Name, *starts: Name) -> Name:
    window = shape_of(eqn.outvars[0])
    first = _clamped_starts(g, starts, shape_of(eqn.invars[0]), window)
    # The reshape tells ONNX Runtime the sizes, which it cannot infer from the slice.
    return g.reshape(g.op("Slice", x, first, g.op("Add", first, g.vector(window))), window)


@rule("dynamic_update_slice")
def _dynamic_update(g: Builder, eqn: JaxprEqn, x: Name, update: Name, *starts: Name) -> Name:
    shape, window = map(shape_of, eqn.invars[:2])
    before = _clamped_starts(g, starts, shape, window)
    spare: Any = (size - part for size, part in zip(shape, window, strict=True))
    padding = g.op("Concat", before, g.op("Sub", g.vector(spare), before), axis=0)
    ones = g.op("Expand", g.constant(1, np.uint8), g.vector(window))
    is_updated = g.cast(g.op("Pad", ones, padding), np.bool_)
    return where(g, is_updated, g.op("Pad", update, padding), x, dtype_of(eqn.outvars[0]))
