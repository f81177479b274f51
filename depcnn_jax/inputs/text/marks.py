"""Marked spans, as tags in a string and as features of a tree's nodes.

Whichever way a file marks its spans, an example holds them as tags: `The <e1>soup</e1> was cold`.
So whatever compares, hashes or stores texts tells two rows of one sentence apart.
"""

import itertools
import re
from typing import NamedTuple, Self

from depcnn_jax.inputs.text.alignment import Span, node_spans
from depcnn_jax.inputs.text.normalize import Cleanup
from depcnn_jax.trees.errors import UserError
from depcnn_jax.trees.tree import SPAN_FEATURES, Text, Tree, as_string

_TAG = re.compile(r"<(/?)e([12])>", re.IGNORECASE)


class BadlyMarked(str):
    """A text whose spans could not be marked. Whatever reads its marks gets its `fault`."""

    fault = ""

    @classmethod
    def of(cls, text: str, fault: str) -> Self:
        string = cls(text)
        string.fault = fault
        return string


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
        if isinstance(tagged, BadlyMarked):
            raise UserError(tagged.fault)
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
            if Cleanup(plain_spelling=True)(f"x {text[start:end]}") == "x":
                raise UserError(f"the span e{number} has no words; mark at least one")
            spans.append((start, end))
        return cls(text, tuple(spans))

    @property
    def order(self) -> int:
        """1 if the first span starts before the second, -1 if after it, and otherwise 0."""
        starts = [start for start, _ in self.spans] or [0]
        return (starts[0] < starts[-1]) - (starts[0] > starts[-1])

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


def with_inert_tags(string: str) -> str:
    """Makes plain text of what looks like a tag. Plain spelling restores its full-width bracket."""
    return _TAG.sub(lambda tag: "\uff1c" + tag[0][1:], string)


def has_marks(text: Text) -> bool:
    """Tells whether anyone has tried to mark a span in a text, however badly."""
    if isinstance(text, Tree) and _marked_features(text):
        return True
    return isinstance(text, BadlyMarked) or bool(_TAG.search(as_string(text)))


def unmarked(text: Text) -> Text:
    """Returns a text's sentence, which its rows share whichever spans they mark."""
    if isinstance(text, Tree) and _marked_features(text):
        others = {name: v for name, v in text.features.items() if name not in SPAN_FEATURES}
        return text.replace(features=others)
    return without_tags(text) if isinstance(text, str) else text


def as_tagged(text: Text) -> str:
    """Spells out any form of a text, with tags around the words that a tree marks.

    >>> as_tagged(Tree(["cold", "pea", "soup"], [2, 2, -1], features={"span1": [0, 1, 1]}))
    'cold <e1>pea soup</e1>'
    """
    if not isinstance(text, Tree):
        return as_string(text)
    words = list(text.words)
    for name in _marked_features(text):
        number = SPAN_FEATURES.index(name) + 1
        nodes = [node for node, mark in enumerate(text.features[name]) if mark and words[node]]
        words[nodes[0]] = f"<e{number}>{words[nodes[0]]}"
        words[nodes[-1]] += f"</e{number}>"
    return " ".join(filter(None, words))


def count_spans(text: Text) -> int:
    """Counts the spans that a string's tags, or a tree's features, mark."""
    if isinstance(text, str):
        return len(Marked.from_tags(text).spans)
    names = _marked_features(text) if isinstance(text, Tree) else ()
    if not names and has_marks(text):
        raise UserError(
            "tags mark spans only in a string; join the words with spaces, or give a tree the "
            "features span1 and span2"
        )
    if names != SPAN_FEATURES[: len(names)]:
        raise UserError("the tree marks span2 and no span1; mark the first span too")
    return len(names)


def check_spans(text: Text, count: int) -> None:
    """Refuses a text unless it marks that many spans."""
    if (found := count_spans(text)) == count:
        return
    remedy = "mark " + " and ".join(f"<e{n}>...</e{n}>" for n in range(1, count + 1))
    remedy += f", or fill the column {' and '.join(('span', 'span2')[:count])}"
    if not isinstance(text, str):
        marks = " and ".join(f"{name}=1" for name in SPAN_FEATURES[:count])
        remedy = f"give a tree, with its heads, whose words have {marks}"
    spans = ("no span", "one span", "two spans")
    raise UserError(f"the text marks {spans[found]}, and needs {spans[count]}; {remedy}")


def with_marks(tree: Tree, marked: Marked, cleanup: Cleanup) -> Tree:
    """Marks the words that each span overlaps, in the parse of the string with no tags.

    Args:
        cleanup: What was done to that string before it was parsed.
    """
    words = node_spans(tree, cleanup(marked.text))
    features = {}
    for name, (start, end) in zip(SPAN_FEATURES, marked.spans, strict=False):
        # The letter keeps any space before the span from being trimmed.
        start, end = len(cleanup(marked.text[:start] + "x")) - 1, len(cleanup(marked.text[:end]))
        start = min(start, end - 1)  # An accent may have been composed with the letter before it.
        features[name] = [first < end and last > start for first, last in words]
    return tree.with_features(features)


def _marked_features(tree: Tree) -> tuple[str, ...]:
    """Returns the names of the spans that mark a word of a tree."""
    marks = ((name, tree.features.get(name, ())) for name in SPAN_FEATURES)
    return tuple(name for name, values in marks if any(itertools.compress(tree.words, values)))
