"""How a result names its spans. The fields are the columns that a file may mark them with."""

from collections.abc import Sequence
from typing import Any

from depcnn_jax.inputs.text.alignment import Span
from depcnn_jax.inputs.text.marks import Marked
from depcnn_jax.trees.tree import SPAN_FEATURES, Text, Tree, as_string

SPAN_FIELDS = (("span", "start", "end"), ("span2", "start2", "end2"))


def span_fields(marked: Marked, count: int) -> dict[str, Any]:
    """Returns the words and offsets of `count` spans, with None for those that are not marked.

    >>> span_fields(Marked.from_tags("The <e1>soup</e1> was cold"), 1)
    {'span': 'soup', 'start': 4, 'end': 8}
    """
    fields: dict[str, Any] = {name: None for names in SPAN_FIELDS[:count] for name in names}
    for names, (start, end) in zip(SPAN_FIELDS[:count], marked.spans, strict=False):
        fields |= zip(names, (marked.text[start:end], start, end), strict=True)
    return fields


def marked_by(fields: dict[str, Any], text: str) -> Marked:
    """Undoes `span_fields`, given the text with no tags."""
    spans = ((fields.get(start), fields.get(end)) for _, start, end in SPAN_FIELDS)
    return Marked(text, tuple(span for span in spans if None not in span))  # type: ignore[misc]


def as_marked(text: Text) -> Marked:
    """Returns any form of a text as a string and its spans. A tree's words are joined by spaces."""
    if not isinstance(text, Tree):
        return Marked.from_tags(text) if isinstance(text, str) else Marked(as_string(text), ())
    offsets, spans = word_offsets(text), []
    for name in SPAN_FEATURES:
        marks = zip(offsets, text.features.get(name, ()), strict=False)
        if words := [(start, end) for (start, end), mark in marks if mark and end > start]:
            spans.append((words[0][0], words[-1][1]))
    return Marked(as_string(text), tuple(spans))


def span_features(words: Sequence[Span], spans: Sequence[Span]) -> dict[str, list[bool]]:
    """Marks the words that each span overlaps, as a tree's features."""
    return {
        name: [max(start, first) < min(end, last) for first, last in words]
        for name, (start, end) in zip(SPAN_FEATURES, spans, strict=False)
    }


def word_offsets(tree: Tree) -> list[Span]:
    """Returns where each node lies in `as_string`. An inner node is empty, after the last word."""
    offsets, end = [], -1
    for word in tree.words:
        start = end + bool(word)
        offsets.append((start, end := start + len(word)))
    return offsets
