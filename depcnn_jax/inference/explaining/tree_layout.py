"""Where the marks of a drawn tree go, in pixels."""

import itertools
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

_MAX_NODES = 200
_WHOLE_WITH_SPANS, _BESIDE_SPANS = 40, 8  # Past so many nodes, the spans would be out of view.
_MAX_LETTERS = 24
_LETTER = 8.4  # The width of one.
_LEVEL = 30  # The most that lies between two depths.
_TREE_HEIGHT = 240
_MARGIN = 16


def lay_out_tree(text: Mapping[str, Any]) -> dict[str, Any]:
    """Puts each node above its word, and lower the deeper it is."""
    shown = _drawn_nodes(len(text["words"]), text.get("spans") or (), text.get("path") or ())
    words = [_shortened(text["words"][node]) for node in shown]
    widths = [
        max(_width(word) + 12, 7 * len(text["relations"][node]), 48) if word else 30
        for node, word in zip(shown, words, strict=True)
    ]
    top = min(text["depths"][node] for node in shown)
    depths = [text["depths"][node] - top for node in shown]
    level = min(_LEVEL, _TREE_HEIGHT / (max(depths) + 1))
    heights = [round(_LEVEL + level * depth, 1) for depth in depths]
    nodes = {
        node: {"place": node, "word": word, "width": width, "x": end - width // 2, "y": height}
        for node, word, width, end, height in zip(
            shown, words, widths, itertools.accumulate(widths), heights, strict=True
        )
    }
    edges = [(nodes[head], nodes[n]) for n in shown if (head := text["parents"][n]) in nodes]
    floor = round(max(heights)) + _MARGIN
    return {"nodes": [*nodes.values()], "edges": edges, "width": sum(widths), "floor": floor}


def _drawn_nodes(count: int, spans: Sequence[Sequence[int]], path: Sequence[int]) -> Sequence[int]:
    """Returns the first nodes of a long text, or those that are nearest its marked spans."""
    ends = [span[end] for span in spans if span for end in (0, -1)]
    if not ends or count <= _WHOLE_WITH_SPANS:
        return range(min(count, _MAX_NODES))
    first, last = min(*ends, *path) - _BESIDE_SPANS, max(*ends, *path) + _BESIDE_SPANS
    near = range(max(first, 0), min(last + 1, count))
    by_distance = sorted(near, key=lambda node: min(abs(node - end) for end in ends))
    return sorted(by_distance[:_MAX_NODES])


def _shortened(word: str) -> str:
    return word if len(word) <= _MAX_LETTERS else word[: _MAX_LETTERS - 1] + "…"


def _width(word: str) -> int:
    """The font is monospaced, and Chinese characters and emoji take two places."""
    places = sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in word)
    return round(_LETTER * places)
