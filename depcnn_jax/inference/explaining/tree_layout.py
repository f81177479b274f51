"""Where the marks of a drawn tree go, in pixels."""

import itertools
import unicodedata
from collections.abc import Mapping
from typing import Any

_MAX_NODES = 200
_MAX_LETTERS = 24
_LETTER = 8.4  # The width of one.
_LEVEL = 30  # The most that lies between two depths.
_TREE_HEIGHT = 240
_MARGIN = 16


def lay_out_tree(text: Mapping[str, Any]) -> dict[str, Any]:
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


def _shortened(word: str) -> str:
    return word if len(word) <= _MAX_LETTERS else word[: _MAX_LETTERS - 1] + "…"


def _width(word: str) -> int:
    """The font is monospaced, and Chinese characters and emoji take two places."""
    places = sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in word)
    return round(_LETTER * places)
