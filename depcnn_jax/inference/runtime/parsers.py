"""Lets an export whose model has a trained parser take trees too, and then do without it."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from depcnn_jax.inputs.parsers.base import Parser
from depcnn_jax.inputs.parsers.plain import GivenParser
from depcnn_jax.inputs.text.span_columns import from_record, is_record
from depcnn_jax.support.errors import require
from depcnn_jax.trees.errors import UserError
from depcnn_jax.trees.tree import Text, Tree

_FIELDS = {"words": str, "parents": int, "relations": str, "tags": str}
TREE_FIELDS = (*_FIELDS, "text", "features")


class TreesOrParser(Parser):
    """Uses the trees that it is given, and passes all other texts to a parser."""

    kinds = ("dependency", "constituency")

    def __init__(self, parser: Parser) -> None:
        super().__init__(parser.name, parser.kind)
        self._parser, self._given = parser, GivenParser("given", parser.kind)
        self.cleanup = self._given.cleanup = parser.cleanup
        self.marked_spans = parser.marked_spans

    def check_unmarked(self, text: Text) -> None:
        (self._given if isinstance(text, Tree) else self._parser).check_unmarked(text)

    def parse(self, texts: Sequence[Text], cache: bool = False) -> list[Tree]:
        is_tree = [isinstance(text, Tree) for text in texts]
        if others := [text for text in texts if not isinstance(text, Tree)]:
            library = self.name.partition(":")[0]
            require(library, library, "give trees in place of strings")
        given = iter(self._given.parse(list(itertools.compress(texts, is_tree))))
        parsed = iter(self._parser.parse(others))
        return [next(given if has_tree else parsed) for has_tree in is_tree]


def as_text(value: Any) -> Any:
    """Makes a `Tree` of a dict of its fields, or of the training package's own `Tree`.

    A dict of a text and its span columns becomes a string with tags.
    """
    if is_record(value):
        return from_record(value)
    if isinstance(value, str | list | tuple | Tree):
        return value
    if hasattr(value, "parents") and hasattr(value, "relations"):
        return Tree(**{name: getattr(value, name) for name in TREE_FIELDS})
    if not isinstance(value, Mapping):
        return value  # The usual check then names it.
    lists = {key: items for key, items in value.items() if key != "text" or type(items) is not str}
    features = lists.pop("features", {})
    is_whole = (
        {"words", "parents"} <= lists.keys() <= _FIELDS.keys()
        and all(_is_list_of(_FIELDS[key], items) for key, items in lists.items())
        and isinstance(features, Mapping)
        and all(_is_list_of(int | float, items) for items in features.values())
    )
    if not is_whole:
        raise UserError(
            f"expected a string or a tree, not {value!r:.40}; a tree has the lists words and "
            "parents (each word's head, from 0, or -1 for a root), and perhaps relations, tags and "
            "features (by name, a number for each word)"
        )
    return Tree(**value)


def _is_list_of(kind: Any, items: Any) -> bool:
    return isinstance(items, list | tuple) and all(isinstance(item, kind) for item in items)
