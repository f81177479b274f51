"""What all parsers share: checking texts and cleaning them up."""

import abc
from collections.abc import Iterable, Sequence
from typing import ClassVar

from depcnn_jax.inputs.text.alignment import joined
from depcnn_jax.inputs.text.normalize import Cleanup, Sentence, check_size
from depcnn_jax.support.errors import located
from depcnn_jax.trees.errors import UserError
from depcnn_jax.trees.tree import Text, Tree, TreeKind, as_string

CONSTITUENCY_REMEDY = (
    "set the parser to stanza:en or spacy:NAME, or to given with bracketed trees in a .trees file"
)


class Parser(abc.ABC):
    """Turns texts into trees of one kind."""

    kinds: ClassVar[tuple[TreeKind, ...]] = ("dependency",)

    def __init__(self, name: str, kind: TreeKind) -> None:
        if kind not in self.kinds:
            raise UserError(
                f"the parser {name} gives no constituency trees, which this encoder needs; "
                + CONSTITUENCY_REMEDY
            )
        self.name = name
        self.kind = kind
        self.cleanup = Cleanup()

    def record(self) -> None:  # noqa: B027
        """Notes the parser in the cache, if other machines may lack it."""

    def as_typed(self, text: Text) -> str:
        """Returns the `Tree.text` of a text's parse: cleaned up, but not lower-cased."""
        typed = text if isinstance(text, str) else getattr(text, "text", "")
        if not typed and self.cleanup.lowercase:  # The parse's own words will have lost their case.
            typed = joined(text.tokens if isinstance(text, Tree) else text)
        return typed and Cleanup(self.cleanup.plain_spelling)(typed)

    def check_installed(self) -> None:  # noqa: B027
        """Fails at once if the parser could not be loaded."""

    def check_installed_or_cached(self) -> None:
        """Like `check_installed`, but content with a parser that `prepare` has used."""
        try:
            self.check_installed()
        except UserError:
            _ = self.identity

    @property
    def identity(self) -> str:
        """Changes whenever the parser's output could."""
        return self.name

    @abc.abstractmethod
    def check_text(self, text: Text) -> None:
        """Fails at once if the text could not be parsed."""

    @abc.abstractmethod
    def parse(self, texts: Sequence[Text], cache: bool = False) -> list[Tree]:
        """Returns a tree for each of some texts that have passed `check_text`."""

    def parse_groups(
        self, groups: Sequence[Sequence[Text]], cache: bool = False
    ) -> list[tuple[Tree, ...]]:
        """Parses the texts of some examples together, and returns each example's trees."""
        trees = iter(self.parse([text for group in groups for text in group], cache))
        return [tuple(next(trees) for _ in group) for group in groups]


def checked(texts: Iterable[Text], parser: Parser, noun: str = "text") -> list[Text]:
    """Checks texts that come from a caller's code, before any is parsed."""
    texts = checked_types(texts, noun)
    for number, text in enumerate(texts, 1):
        try:  # Which is several times as quick as `located`.
            parser.check_text(text)
        except UserError as error:
            raise UserError(f"{noun} {number}: {error}") from None
    return texts


def checked_types(texts: Iterable[Text], noun: str = "text") -> list[Text]:
    check_collection(texts, noun)
    texts = list(texts)
    for number, text in enumerate(texts, 1):
        if not isinstance(text, str):
            with located(f"{noun} {number}"):
                check_type(text)
    return texts


def check_collection(texts: Iterable[Text], noun: str = "text") -> None:
    if isinstance(texts, str):
        raise UserError(f"expected a list of {noun}s, not one string; put it in a list")
    if getattr(texts, "ndim", 1) != 1:  # A data frame would yield its columns' names.
        raise UserError(f"expected a list of {noun}s, not a table; pass one column of it")


def check_type(text: object) -> None:
    is_split = isinstance(text, list | tuple) and all(isinstance(word, str) for word in text)
    if not (is_split or isinstance(text, (str, Tree))):
        raise UserError(f"expected a string, not {text!r:.40}; use '' for no text")


class WordParser(Parser):
    """A parser that reads only a text's words, whatever tree came with them."""

    def check_text(self, text: Text) -> None:
        check_size(as_string(text))

    def sentence(self, text: Text) -> Sentence:
        if isinstance(text, str):
            return self.cleanup(text)
        words = text.tokens if isinstance(text, Tree) else text
        return tuple(cleaned for word in words if (cleaned := self.cleanup(word)))
