"""Strict JSON as text, which any file can hold."""

import contextlib
import functools
import json
import math
import operator
import re
from typing import Any

_NOT_FINITE = "_not_finite"
_LONE_SURROGATE = re.compile("[\ud800-\udfff]")


def repair(string: str) -> str:
    """Replaces the halves of emoji that cutting a JSON string leaves, which no file can hold."""
    return string if string.isascii() else _LONE_SURROGATE.sub("\ufffd", string)


def json_line(value: Any) -> str:
    return repair(to_json(value)) + "\n"


def to_json(value: Any, indent: int | None = None, is_stored: bool = False) -> str:
    """Returns strict JSON, which has null in place of NaN and the infinities.

    An object that `is_stored` lists those places under `_not_finite`, so that it reads back whole.
    """
    with contextlib.suppress(ValueError):
        return json.dumps(value, indent=indent, ensure_ascii=False, allow_nan=False)
    places = []

    def finite(part: Any, keys: list[str | int]) -> Any:
        if isinstance(part, dict):
            return {key: finite(inner, [*keys, key]) for key, inner in part.items()}
        if isinstance(part, list):
            return [finite(inner, [*keys, n]) for n, inner in enumerate(part)]
        if isinstance(part, float) and not math.isfinite(part):
            places.append([*keys, str(part)])
            return None
        return part

    strict = finite(json.loads(json.dumps(value)), [])
    if is_stored and isinstance(strict, dict):
        strict[_NOT_FINITE] = places
    return json.dumps(strict, indent=indent, ensure_ascii=False)


def from_json(text: str) -> Any:
    value = json.loads(text)
    if isinstance(value, dict) and isinstance(value.get(_NOT_FINITE), list):
        for *keys, last, number in value.pop(_NOT_FINITE):
            functools.reduce(operator.getitem, keys, value)[last] = float(number)
    return value
