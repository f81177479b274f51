"""The forms of ids that the public ops accept, and those that would give wrong numbers.

`xp` is NumPy for concrete arrays and `jax.numpy` for traced ones. The last axis is the nodes'.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from depcnn_jax.trees.errors import UserError

Ids = dict[str, Any]  # An op's arrays of ids, by the names of its arguments.

_HEADS = "heads count from 0 and a root has -1, so subtract 1 from CoNLL-U's"
_ROOTS = "give each root -1, and subtract 1 from CoNLL-U's heads"
_TEXTS = "they count the texts from 0, with -1 for padding, and a mask must be boolean"
_READ_IN_ORDER = ("k_slot_pool", "pooled_dependency_conv")


class Fault(NamedTuple):
    """The places where the argument `name` is wrong, and why."""

    name: str
    wrong: Any
    reason: str


def standardized(xp: Any, op: str, limits: dict[str, int], ids: Ids) -> Ids:
    """Returns int32 ids in which padding has the segment -1, and roots and padding the head -1."""
    ids = {name: xp.asarray(array) for name, array in ids.items()}
    for name, array in ids.items():
        if name == "mask":
            if array.dtype != bool:  # Segments would pass for one.
                raise UserError(f"{op}: mask must be boolean, and holds {array.dtype}")
        elif name == "segments" and array.dtype == bool:
            if limits.get("texts", 1) != 1:
                raise UserError(f"{op}: a boolean mask marks one text in each row, so omit texts")
            ids[name] = array.astype(np.int32) - 1
        elif array.dtype.kind in ("iub" if name in ("sides", "relations") else "iu"):
            ids[name] = array.astype(np.int32)
        elif name != "depths" or array.dtype == bool:
            raise UserError(f"{op}: {name} must hold integers, and holds {array.dtype}")
    shape = max((array.shape for array in ids.values()), key=len)
    ids = {name: xp.broadcast_to(array, shape) for name, array in ids.items()}

    is_real = _texts(xp, ids) >= 0
    if "parents" in ids:
        is_child = is_real & (ids["parents"] != _places(xp, shape))
        ids["parents"] = xp.where(is_child, ids["parents"], -1)
    if "index" in ids:
        index = xp.where(is_real, ids["index"], 0)
        ids["index"] = xp.where(index < 0, index + limits["rows"], index)
    return ids


def faults(xp: Any, op: str, limits: dict[str, int], given: Ids) -> Iterator[Fault]:
    """Yields each check's findings. A check may mislead if an earlier one has found a fault."""
    ids = standardized(xp, op, limits, given)

    def outside(name: str, least: int, count: int, meaning: str, used: Any = True) -> Fault:
        wrong = ((ids[name] < least) | (ids[name] >= count)) & used
        return Fault(name, wrong, f"which is out of range; {meaning}")

    if "depths" in ids:
        yield Fault("depths", ids["depths"] < -1, "but depths count from 1, with -1 for padding")
    if "texts" in limits and "segments" in ids:
        texts = limits["texts"]
        yield outside("segments", 0, texts, f"{_TEXTS}; here texts={texts}", ids["segments"] >= 0)
    elif "segments" in ids:
        segments = ids["segments"]
        is_mask = ((segments == 0) | (segments == 1)).all() & (segments[..., :1] == 1)
        yield Fault("segments", is_mask & (segments == 0), f"after a 1; {_TEXTS}")
    if op in _READ_IN_ORDER:
        segments = ids["segments"]
        places = _places(xp, segments.shape)
        starts = (places == 0) | (segments != _at(xp, segments, places - 1))
        again = _repeats(xp, xp.where(starts, segments, -1))
        yield Fault("segments", again, "after a gap; a text's nodes must be adjacent")
    if "index" in ids:
        yield outside("index", 0, limits["rows"], f"it counts the {limits['rows']} rows from 0")
    if "parents" not in ids:
        return

    parents, texts = ids["parents"], _texts(xp, ids)
    is_child = parents >= 0
    yield outside("parents", -1, parents.shape[-1], _HEADS)
    strays = is_child & (_at(xp, texts, parents) != texts)
    yield Fault("parents", strays, f"which is padding or in another text; {_HEADS}")
    is_looped, distances = _climb(xp, parents)
    yield Fault("parents", is_looped, f"which leads into a cycle; {_HEADS}")
    from_one = _counted_from_one(xp, xp.asarray(given["parents"]).astype(np.int32), texts)
    yield Fault("parents", from_one, f"one of several roots, unless heads count from 1; {_ROOTS}")
    if height := limits.get("height"):
        yield Fault("parents", distances >= height, f"in a tree that is deeper than {height=}")
    if "relations" in ids:
        count = limits["child_kernels"]
        yield outside("relations", 0, count, f"they index the {count} child_kernels", is_child)
    if "sides" in ids:
        yield outside("sides", 0, 2, "a left child has 0, and a right one 1", is_child)
        twins = _repeats(xp, xp.where(is_child, 2 * parents + ids["sides"], -1))
        yield Fault("sides", twins, "like that of a sibling; the trees must be binary")


def refuse_faults(op: str, limits: dict[str, int], ids: Ids) -> None:
    """Raises a `UserError` that names the first wrong id in concrete arrays."""
    for name, wrong, reason in faults(np, op, limits, ids):
        if wrong.any():
            place = np.argwhere(wrong)[0].tolist()
            value = np.broadcast_to(ids[name], wrong.shape)[tuple(place)]
            raise UserError(f"{op}: {name}{place} is {value}, {reason}")


def _climb(xp: Any, parents: Any) -> tuple[Any, Any]:
    """Tells whether each node leads into a cycle, and otherwise how far it is from its root."""
    ancestors, distances = parents, (parents >= 0).astype(np.int32)
    for _ in range(parents.shape[-1].bit_length()):  # Each round doubles the stride.
        distances = distances + xp.where(ancestors < 0, 0, _at(xp, distances, ancestors))
        ancestors = xp.where(ancestors < 0, -1, _at(xp, ancestors, ancestors))
    return ancestors >= 0, distances


def _counted_from_one(xp: Any, heads: Any, texts: Any) -> Any:
    """Marks the roots of forests that head themselves, if every row is one tree in CoNLL-U's form.

    There, a word that depends on the one before seems to head itself, and so may hide any cycle.
    """
    heads = xp.where(texts >= 0, heads, -1)
    heads_itself = heads == _places(xp, heads.shape)
    has_one_root = ((heads == 0).sum(-1) == 1) | (heads < 0).all(-1)
    are_trees = has_one_root.all() & (texts <= 0).all() & ~_climb(xp, heads - 1)[0].any()
    return heads_itself & (heads_itself.sum(-1, keepdims=True) > 1) & are_trees


def _texts(xp: Any, ids: Ids) -> Any:
    """Returns each node's text, or -1 for padding."""
    if "segments" in ids:
        return ids["segments"]
    if "mask" in ids:
        return ids["mask"].astype(np.int32) - 1
    return xp.zeros(next(iter(ids.values())).shape, np.int32)


def _places(xp: Any, shape: tuple[int, ...]) -> Any:
    return xp.broadcast_to(xp.arange(shape[-1]), shape)


def _at(xp: Any, values: Any, places: Any) -> Any:
    return xp.take_along_axis(values, xp.clip(places, 0, values.shape[-1] - 1), -1)


def _repeats(xp: Any, keys: Any) -> Any:
    """Marks each key that is not negative and has come before in its row."""
    order, places = xp.argsort(keys, stable=True), _places(xp, keys.shape)
    ordered = _at(xp, keys, order)
    repeats = (ordered >= 0) & (places > 0) & (ordered == _at(xp, ordered, places - 1))
    return _at(xp, repeats, xp.argsort(order))
