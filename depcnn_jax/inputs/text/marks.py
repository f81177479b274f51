"""Marked spans, as tags in a string and as features of a tree's nodes.

Whichever way a file marks its spans, an example holds them as tags: `The <e1>soup</e1> was cold`.
So whatever compares, hashes or stores texts tells two rows of one sentence apart.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from depcnn_jax.inputs.text.alignment import Span, node_spans
from depcnn_jax.inputs.text.normalize import Cleanup
from depcnn_jax.trees.errors import UserError
from depcnn_jax.trees.tree import SPAN_FEATURES, Text, Tree

_TAG = re.compile(r"<(/?)e([12])>", re.IGNORECASE)


class Marked(NamedTuple):
    """A string with no tags, and where its first span and any second one lie."""

    text: str
    spans: tuple[Span, ...]

    @classmethod
    def from_tags(cls, tagged: str) -> "Marked":
        """Takes the tags out of a string.

        >>> Marked.from_tags("The <e2>soup</e2> was <e1>cold</e1>")
        Marked(text='The soup was cold', spans=((13, 17), (4, 8)))
        """
        tags: dict[int, list[tuple[str, int]]] = {1: [], 2: []}
        removed = 0
        for tag in _TAG.finditer(tagged):
            tags[int(tag[2])].append((tag[1], tag.start() - removed))
            removed += len(tag[0])
        text, spans = without_tags(tagged), []
        for number in (1, 2)[: 2 if tags[2] else len(tags[1]) > 0]:
            if [slash for slash, _ in tags[number]] != ["", "/"]:
                raise UserError(f"the text needs one <e{number}>, and after it one </e{number}>")
            (_, start), (_, end) = tags[number]
            if not Cleanup()(text[start:end]):
                raise UserError(f"the span e{number} has no words; mark at least one")
            spans.append((start, end))
        return cls(text, tuple(spans))

    @property
    def tagged(self) -> str:
        """The string with its spans between tags. Where two spans touch, the end comes first."""
        ends = [(end, 0, f"</e{n}>") for n, (_, end) in enumerate(self.spans, 1)]
        starts = [(start, 1, f"<e{n}>") for n, (start, _) in enumerate(self.spans, 1)]
        text = self.text
        for place, _, tag in sorted([*ends, *starts], reverse=True):
            text = text[:place] + tag + text[place:]
        return text


def without_tags(string: str) -> str:
    return _TAG.sub("", string)


def unmarked(text: Text) -> Text:
    """Returns a text's sentence, which its rows share whichever spans they mark."""
    if isinstance(text, str):
        return without_tags(text)
    if isinstance(text, Tree) and count_spans(text):
        return text.replace(
            features={k: v for k, v in text.features.items() if k not in SPAN_FEATURES}
        )
    return text


def count_spans(text: Text) -> int:
    """Counts the spans that a string's tags, or a tree's features, mark."""
    if isinstance(text, Tree):
        return sum(any(text.features.get(name, ())) for name in SPAN_FEATURES)
    return len(Marked.from_tags(text).spans) if isinstance(text, str) else 0


def with_marks(tree: Tree, marked: Marked, cleanup: Cleanup) -> Tree:
    """Marks the words that each span overlaps, in the parse of the string with no tags.

    Args:
        cleanup: What made the tree's text of that string.
    """
    words: Sequence[Span] = node_spans(tree, tree.text)
    features = {}
    for name, (start, end) in zip(SPAN_FEATURES, marked.spans, strict=False):
        # The letter keeps any space before the span from being trimmed.
        start, end = len(cleanup(marked.text[:start] + "x")) - 1, len(cleanup(marked.text[:end]))
        features[name] = [first < end and last > start for first, last in words]
    return tree.with_features(features)
