"""Where the marks of a drawing go, in pixels."""

import itertools
import math
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

_MAX_NODES = 200
_MAX_LETTERS = 24
_LETTER, _LEVEL, _TREE_HEIGHT, _MARGIN = 8.4, 30, 240, 16
_STRIP, _STRIP_WIDTH = 38, 560
_PLOT = {"left": 62, "right": 342, "top": 12, "bottom": 172}


def tree(text: Mapping[str, Any]) -> dict[str, Any]:
    """Puts each node above its word, and lower the deeper it is."""
    words = [_shortened(word) for word in text["words"][:_MAX_NODES]]
    depths = text["depths"][: len(words)]
    widths = [
        max(_width(word) + 12, 7 * len(relation), 48) if word else 30
        for word, relation in zip(words, text["relations"], strict=False)
    ]
    level = min(_LEVEL, _TREE_HEIGHT / max(depths))
    heights = [round(_LEVEL + level * (depth - 1), 1) for depth in depths]
    nodes = [
        {"word": word, "width": width, "x": end - width // 2, "y": height}
        for word, width, end, height in zip(
            words, widths, itertools.accumulate(widths), heights, strict=True
        )
    ]
    edges = [
        (nodes[head], node)
        for node, head in zip(nodes, text["parents"], strict=False)
        if 0 <= head < len(nodes)
    ]
    floor = round(max(heights)) + _MARGIN
    return {"nodes": nodes, "edges": edges, "width": sum(widths), "floor": floor}


def chart(
    points: Sequence[Sequence[float]], limits: Sequence[float] | None = None
) -> dict[str, Any]:
    """Scales points into the plot. `limits` fixes both axes; without it, x is a whole number."""
    xs, ys = zip(*points, strict=True)
    x_ticks, y_ticks = _ticks(limits or xs, 0 if limits else 1), _ticks(limits or ys, 0)

    def across(x: float) -> float:
        return _scale(x, x_ticks, _PLOT["left"], _PLOT["right"])

    def up(y: float) -> float:
        return _scale(y, y_ticks, _PLOT["bottom"], _PLOT["top"])

    return {
        **_PLOT,
        "points": [(across(x), up(y)) for x, y in points],
        "x_ticks": [(across(x), f"{x:g}") for x in x_ticks],
        "y_ticks": [(up(y), f"{y:g}") for y in y_ticks],
    }


def strips(rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Gives each row its own line on one scale. Its runs are staggered, so that ties show."""
    ticks = _ticks([value for row in rows for value, _ in row["runs"]] or (0, 100), 0.1)
    left = max(_width(row["name"]) for row in rows) + 2 * _MARGIN
    right = left + _STRIP_WIDTH

    def across(x: float) -> float:
        return _scale(x, ticks, left, right)

    def strip(number: int, row: Mapping[str, Any]) -> dict[str, Any]:
        y, last = _STRIP * number + _STRIP // 2, len(row["runs"]) - 1
        dots = [
            (across(x), round(y + 18 * (place - last / 2) / max(last, 1), 1), f"{name}: {x:.2f}")
            for place, (x, name) in enumerate(row["runs"])
        ]
        mean = None if row["mean"] is None else across(row["mean"])
        return {"name": row["name"], "y": y, "dots": dots, "mean": mean}

    return {
        "left": left,
        "right": right,
        "bottom": _STRIP * len(rows),
        "ticks": [(across(x), f"{x:g}") for x in ticks],
        "strips": list(itertools.starmap(strip, enumerate(rows))),
    }


def _ticks(values: Sequence[float], least_step: float) -> list[float]:
    """Returns two or more round values that span the given ones."""
    low, high = min(values), max(values)
    rough = max((high - low) / 5, least_step, 1e-3)
    power = 10 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    first = math.floor(low / step)
    return [step * n for n in range(first, max(math.ceil(high / step), first + 1) + 1)]


def _scale(value: float, ticks: Sequence[float], start: float, end: float) -> float:
    return round(start + (end - start) * (value - ticks[0]) / (ticks[-1] - ticks[0]), 1)


def _shortened(word: str) -> str:
    return word if len(word) <= _MAX_LETTERS else word[: _MAX_LETTERS - 1] + "…"


def _width(word: str) -> int:
    """The font is monospaced, and Chinese characters and emoji take two places."""
    return round(_LETTER * sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in word))
