"""Parsers by name. A trained one is imported on use, so that only its own exports ship it."""

import typing
from collections.abc import Iterable

from depcnn_jax.inputs.parsers.base import Parser, checked
from depcnn_jax.inputs.parsers.plain import ChainParser, GivenParser
from depcnn_jax.inputs.text.normalize import Cleanup
from depcnn_jax.settings import ModelSettings
from depcnn_jax.trees.errors import UserError, check_choice
from depcnn_jax.trees.tree import Text, Tree, TreeKind


def get_parser(name: str, kind: TreeKind = "dependency") -> Parser:
    """Returns a parser for that kind of tree. Nothing is loaded until it is used."""
    check_choice("kind of tree", kind, typing.get_args(TreeKind))
    family, _, model = name.partition(":")
    if name == "given":
        return GivenParser(name, kind)
    if name == "chain":
        return ChainParser(name, kind)
    if family == "spacy" and model:
        from depcnn_jax.inputs.parsers.spacy_parser import SpacyParser

        return SpacyParser(name, kind)
    if family == "stanza" and model:
        from depcnn_jax.inputs.parsers.stanza_parser import StanzaParser

        return StanzaParser(name, kind)
    raise UserError(
        f"unknown parser {name!r}; choose stanza:LANGUAGE_OR_FOLDER (such as stanza:en), "
        "spacy:NAME_OR_FOLDER, given or chain"
    )


def parser_for(name: str, kind: TreeKind, settings: ModelSettings, marked_spans: int = 0) -> Parser:
    """Returns the parser with a model's own clean-up of texts before it."""
    parser = get_parser(name, kind)
    parser.cleanup = Cleanup(settings.plain_spelling, settings.lowercase)
    parser.marked_spans = marked_spans
    return parser


def parse(
    texts: Iterable[Text], parser: str = "stanza:en", kind: TreeKind = "dependency"
) -> list[Tree]:
    """Parses texts in batches, and keeps the trees in the cache.

    Args:
        texts: Strings, or lists of words, which are kept as they are and parsed as one sentence.
        parser: `stanza:LANGUAGE_OR_FOLDER`, `spacy:NAME_OR_FOLDER`, `given` or `chain`.
        kind: `dependency`, or `constituency` for binary constituency trees.

    Returns:
        A tree for each text. An empty text gives a tree with no words.

    >>> [tree.parents for tree in parse(["Cats sleep.", ""], "chain")]
    [(-1, 0, 1), ()]
    """
    chosen = get_parser(parser, kind)
    return chosen.parse(checked(texts, chosen), cache=True)
