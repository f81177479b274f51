"""Walks a jaxpr, with the rules for its calls, branches and loops."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import JaxprEqn, Literal

from depcnn_jax.apps.exporting.onnx_graphs import indexing  # noqa: F401 (It adds its rules.)
from depcnn_jax.apps.exporting.onnx_graphs.builder import Builder, Name, Untranslatable
from depcnn_jax.apps.exporting.onnx_graphs.fusion import LAYER_NORM, layer_norm_node
from depcnn_jax.apps.exporting.onnx_graphs.primitives import (
    RULES,
    dtype_of,
    reverse,
    rule,
    shape_of,
)

# A custom derivative has no bearing on the value.
_CALLS = ("jit", "closed_call", "remat2", "checkpoint", "custom_jvp_call", "custom_vjp_call")
_STEP, _SWITCH = jax.ShapeDtypeStruct((), np.int64), jax.ShapeDtypeStruct((), np.bool_)


def emit(g: Builder, closed: Any, inputs: Sequence[Name]) -> list[Name]:
    """Adds the nodes of a jaxpr, closed or not, and returns its outputs."""
    jaxpr = getattr(closed, "jaxpr", closed)
    names = dict(zip(jaxpr.invars, inputs, strict=True))
    for variable, value in zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=True):
        names[variable] = g.constant(value, variable.aval.dtype)

    def read(atom: Any) -> Name:
        return g.constant(atom.val, dtype_of(atom)) if isinstance(atom, Literal) else names[atom]

    for eqn in _live_equations(jaxpr):
        if eqn.primitive.name not in RULES:
            raise Untranslatable(f"JAX's {eqn.primitive.name}")
        outputs = RULES[eqn.primitive.name](g, eqn, *map(read, eqn.invars))
        listed = [outputs] if isinstance(outputs, str) else outputs
        names.update(zip(eqn.outvars, listed, strict=True))
        g.shapes.update(zip(listed, map(shape_of, eqn.outvars), strict=True))
    return list(map(read, jaxpr.outvars))


def _live_equations(jaxpr: Any) -> list[JaxprEqn]:
    def variables(atoms: Sequence[Any]) -> set[Any]:
        return {atom for atom in atoms if not isinstance(atom, Literal)}

    wanted, live = variables(jaxpr.outvars), []
    for eqn in reversed(jaxpr.eqns):
        if not wanted.isdisjoint(eqn.outvars):
            wanted |= variables(eqn.invars)
            live.append(eqn)
    return live[::-1]


def _types(variables: Sequence[Any]) -> list[Any]:
    return [variable.aval for variable in variables]


@rule(*_CALLS)
def _call(g: Builder, eqn: JaxprEqn, *inputs: Name) -> Sequence[Name]:
    if eqn.params.get("name") == LAYER_NORM:
        return [layer_norm_node(g, *inputs)]
    return emit(g, eqn.params.get("jaxpr") or eqn.params["call_jaxpr"], inputs)


@rule("platform_index")
def _platform(g: Builder, eqn: JaxprEqn) -> Name:
    """Picks the CPU's branch of `platform_dependent`. The default branch has no names."""
    suits = (names is None or "cpu" in names for names in eqn.params["platforms"])
    return g.constant(list(suits).index(True), np.int32)


@rule("cond")
def _branch(g: Builder, eqn: JaxprEqn, index: Name, *inputs: Name) -> Sequence[Name]:
    branches, results = eqn.params["branches"], _types(eqn.outvars)
    if index in g.constants:
        return emit(g, branches[int(g.constants[index])], inputs)

    def from_branch(number: int) -> Sequence[Name]:
        if number == len(branches) - 1:
            return emit(g, branches[number], inputs)
        return g.ops(
            "If",
            [g.op("Equal", index, g.constant(number, np.int32))],
            len(results),
            then_branch=g.subgraph([], results, lambda: emit(g, branches[number], inputs)),
            else_branch=g.subgraph([], results, lambda: from_branch(number + 1)),
        )

    return from_branch(0)


@rule("while")
def _while(g: Builder, eqn: JaxprEqn, *inputs: Name) -> Sequence[Name]:
    options, carried = eqn.params, _types(eqn.outvars)
    for_test, initial = inputs[: options["cond_nconsts"]], inputs[-len(carried) :]
    for_body = inputs[len(for_test) : -len(carried)]
    if options["cond_jaxpr"].out_avals[0].shape:
        raise Untranslatable("a while_loop under vmap")

    def goes_on(state: Sequence[Name]) -> Name:
        return emit(g, options["cond_jaxpr"], [*for_test, *state])[0]

    def step(_: Name, __: Name, *state: Name) -> Sequence[Name]:
        after = emit(g, options["body_jaxpr"], [*for_body, *state])
        return [goes_on(after), *after]

    body = g.subgraph([_STEP, _SWITCH, *carried], [_SWITCH, *carried], step)
    return g.ops("Loop", ["", goes_on(initial), *initial], len(carried), body=body)


@rule("scan")
def _scan(g: Builder, eqn: JaxprEqn, *inputs: Name) -> Sequence[Name]:
    inner, length, is_reversed = (eqn.params[key] for key in ("jaxpr", "length", "reverse"))

    def unstacked(variables: Sequence[Any], in_a_step: Sequence[Any]) -> int:
        return sum(shape_of(v) == each.shape for v, each in zip(variables, in_a_step, strict=True))

    whole, carries = unstacked(eqn.invars, inner.in_avals), unstacked(eqn.outvars, inner.out_avals)
    fixed, initial = inputs[: whole - carries], inputs[whole - carries : whole]

    def in_order(stacks: Sequence[Name]) -> Sequence[Name]:
        return [reverse(g, stack, [0]) for stack in stacks] if is_reversed else stacks

    def step(number: Name, goes_on: Name, *state: Name) -> Sequence[Name]:
        slices = [g.op("Gather", stack, number, axis=0) for stack in stacks]
        return [goes_on, *emit(g, inner, [*fixed, *state, *slices])]

    stacks = in_order(inputs[whole:])
    body = g.subgraph(
        [_STEP, _SWITCH, *inner.out_avals[:carries]], [_SWITCH, *inner.out_avals], step
    )
    start = [g.scalar(length, np.int64), g.constant(True), *initial]
    outputs = g.ops("Loop", start, len(eqn.outvars), body=body)
    return [*outputs[:carries], *in_order(outputs[carries:])]
