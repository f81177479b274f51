"""Refuses arrays that break the conventions, where an op would quietly give a wrong result."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np

from depcnn_jax.trees.errors import UserError

_F = TypeVar("_F", bound=Callable[..., Any])

_RANKS = dict.fromkeys(["parents", "relations", "sides", "segments", "index", "depths"], 1)
_RANKS |= {"mask": 1, "weights": 1, "vectors": 2, "features": 2, "rows": 2}
_CONVENTION = "heads count from 0 and a root has -1, so subtract 1 from CoNLL-U's"


def checked(op: _F) -> _F:
    """Checks an op's arguments by their names: shapes always, and ids where they are concrete.

    Traced ids are checked only under `jax.disable_jit()`, so compiled programs hold no check.
    """
    signature = inspect.signature(op)

    @functools.wraps(op)
    def checked_op(*args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        given = {name: value for name, value in bound.arguments.items() if value is not None}
        for name, value in given.items():
            if name in _RANKS:
                _check_rank(op.__name__, name, np.shape(value))
        if "mask" in given:  # Masked nodes may have any head.
            where: Any = jnp.where if any(map(_is_traced, given.values())) else np.where
            given["parents"] = where(given["mask"], given["parents"], -1)
        for check, names in _id_checks(op.__name__, given):
            arrays = [given[name] for name in names]
            if not any(map(_is_traced, arrays)):
                check(*arrays)
            elif jax.config.values["jax_disable_jit"]:
                jax.debug.callback(check, *arrays)
        return op(*args, **kwargs)

    return cast(_F, checked_op)


def _is_traced(value: Any) -> bool:
    return isinstance(value, jax.core.Tracer)


def _check_rank(op: str, name: str, shape: tuple[int, ...]) -> None:
    if len(shape) != _RANKS[name]:
        wanted = "[nodes, width]" if _RANKS[name] == 2 else "[nodes]"
        hint = f"; for a batch of rows, use jax.vmap({op})" if len(shape) > _RANKS[name] else ""
        raise UserError(f"{op} takes one row: {name} must be {wanted}, and is {shape}{hint}")


def _id_checks(op: str, given: Mapping[str, Any]) -> list[tuple[Callable, list[str]]]:
    """Returns each check with the names of the arguments that it takes."""
    checks: list[tuple[Callable, list[str]]] = []

    def below(name: str, count: int, meaning: str, least: float = 0.0, where: str = "") -> None:
        check = functools.partial(_check_range, f"{op}: {name}", least, count, meaning)
        checks.append((check, [name, where] if where else [name]))

    if "parents" in given:
        below("parents", len(given["parents"]), _CONVENTION, least=-np.inf)
        checks.append((functools.partial(_check_forest, op), ["parents"]))
    if "relations" in given:
        count = len(given["child_kernels"])
        below("relations", count, f"they index the {count} child_kernels, from 0", where="parents")
    if "sides" in given:
        below("sides", 2, "a left child has 0, and a right one 1", where="parents")
    if "index" in given:
        count = len(given["rows"])
        below("index", count, f"it counts the {count} rows from 0", -float(count), "segments")
    if "texts" in given:
        meaning = f"they count the texts from 0, with -1 for padding, and texts={given['texts']}"
        below("segments", given["texts"], meaning, least=-np.inf)
    return checks


def _check_range(
    what: str, least: float, count: int, meaning: str, ids: Any, used: Any = 0
) -> None:
    """Ids are not read where `used` is negative: at roots, or at padding."""
    ids = np.asarray(ids)
    bad = np.flatnonzero(((ids < least) | (ids >= count)) & (np.asarray(used) >= 0))
    if len(bad):
        raise UserError(f"{what}[{bad[0]}] is {ids[bad[0]]}, which is out of range; {meaning}")


def _check_forest(op: str, parents: Any) -> None:
    ancestors = np.append(np.maximum(np.asarray(parents, int), -1), -1)  # A root's -1 reads the -1.
    for _ in range(len(ancestors).bit_length()):
        ancestors = ancestors[ancestors]
    looped = ancestors[ancestors >= 0]
    if len(looped):
        raise UserError(f"{op}: parents has a cycle through node {looped[0]}; {_CONVENTION}")
