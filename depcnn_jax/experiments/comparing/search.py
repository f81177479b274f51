"""Which combinations of the varied values are tried: all of them, or a random search."""

import itertools
import math
import random
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from depcnn_jax.trees.errors import UserError

_RANGE = re.compile(r"(log|uniform|integer)\((.*)\)")
_ATTEMPTS = 20  # For each trial, since a draw may repeat an earlier one.


class Search(NamedTuple):
    """The number of random combinations, or 0 for the whole grid, and the seed that fixes them."""

    trials: int = 0
    seed: int = 0

    def size(self, vary: Mapping[str, Sequence[Any]]) -> int:
        return self.trials or math.prod(map(len, vary.values()))

    def combinations(self, vary: Mapping[str, Sequence[Any]]) -> list[dict[str, str]]:
        """In a grid the first key changes fastest, so those to compare lie together."""
        if self.trials < 0 or (self.trials and not vary):
            raise UserError("a search needs 1 or more trials, and a key to vary")
        if not self.trials:
            ranges = [v for values in vary.values() for v in values if _RANGE.fullmatch(str(v))]
            if ranges:
                raise UserError(f"{ranges[0]} is a range; say how many to draw with --trials")
            product = itertools.product(*reversed(list(vary.values())))
            return [
                dict(zip(vary, map(str, reversed(combination)), strict=True))
                for combination in product
            ]

        # With a stream for each key, one more key leaves the others' draws as they were.
        streams = {key: random.Random(f"{self.seed} {key}") for key in vary}
        draws = (
            tuple(_draw(vary[key], streams[key]) for key in vary)
            for _ in range(_ATTEMPTS * self.trials)
        )
        distinct = list(dict.fromkeys(draws))[: self.trials]
        return [dict(zip(vary, combination, strict=True)) for combination in distinct]


def _draw(values: Sequence[Any], stream: random.Random) -> str:
    # Only `random()` is promised to give the same numbers in every version of Python.
    value = str(values[int(stream.random() * len(values))])
    if not (match := _RANGE.fullmatch(value)):
        return value
    kind = match[1]
    fraction = stream.random()
    try:
        low, high = map(int if kind == "integer" else float, match[2].split(","))
    except ValueError:
        low = high = 0
    floor = 0 if kind == "log" else -math.inf
    if not floor < low < high < math.inf:
        raise UserError(f"{value} is no range; give two rising numbers, above 0 for log")
    if kind == "integer":
        return str(low + int(fraction * (high - low + 1)))
    number = low * (high / low) ** fraction if kind == "log" else low + fraction * (high - low)
    return str(min(max(float(f"{number:.3g}"), low), high))
