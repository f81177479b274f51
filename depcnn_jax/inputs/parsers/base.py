"""What all parsers share: checking texts and cleaning them up."""

import abc
import bisect
import itertools
from collections.abc import Iterable, Sequence
from typing import ClassVar

from depcnn_jax.inputs.text.alignment import joined, node_spans
from depcnn_jax.inputs.text.marks import Marked, check_spans, with_marks, without_tags
from depcnn_jax.inputs.text.normalize import Cleanup, Sentence, check_size
from depcnn_jax.inputs.text.span_columns import from_record, is_record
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
        self.marked_spans = 0  # How many each text has.

    def record(self) -> None:  # noqa: B027
        """Notes the parser in the cache, if other machines may lack it."""

    def as_typed(self, text: Text) -> str:
        """Returns the `Tree.text` of a text's parse: cleaned up, but not lower-cased."""
        typed = text if isinstance(text, str) else getattr(text, "text", "")
        if not typed and self.cleanup.lowercase:  # The parse's own words will have lost their case.
            typed = joined(text.tokens if isinstance(text, Tree) else text)
        return typed and self.cleanup.cased(typed)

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

    def check_text(self, text: Text) -> None:
        """Fails at once if the text could not be parsed, or lacks the spans that it needs."""
        if self.marked_spans and as_string(text).strip():
            check_spans(text, self.marked_spans)
            text = without_tags(text) if isinstance(text, str) else text
        self.check_unmarked(text)

    @abc.abstractmethod
    def check_unmarked(self, text: Text) -> None:
        """Fails at once if a text with no tags could not be parsed."""

    @abc.abstractmethod
    def parse(self, texts: Sequence[Text], cache: bool = False) -> list[Tree]:
        """Returns a tree for each of some texts that have passed `check_text`."""

    def parse_groups(
        self, groups: Sequence[Sequence[Text]], cache: bool = False
    ) -> list[tuple[Tree, ...]]:
        """Parses the texts of some examples together, and returns each example's trees."""
        parse = self._parse_marked if self.marked_spans else self.parse
        trees = iter(parse([text for group in groups for text in group], cache))
        return [tuple(itertools.islice(trees, len(group))) for group in groups]

    def _parse_marked(self, texts: Sequence[Text], cache: bool) -> list[Tree]:
        """The parser never sees a tag, and parses a sentence once, however many rows mark it."""
        plain = [without_tags(t) if isinstance(t, str) else t for t in texts]
        strings = list(dict.fromkeys(text for text in plain if isinstance(text, str)))
        parsed = self.parse([*strings, *(t for t in plain if not isinstance(t, str))], cache)
        trees, others = dict(zip(strings, parsed, strict=False)), iter(parsed[len(strings) :])
        return [
            with_marks(trees[without_tags(text)], Marked.from_tags(text), self.cleanup)
            if isinstance(text, str)
            else next(others)
            for text in texts
        ]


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
    """Lists some texts. A dict of a `text` and its span columns becomes a string with tags."""
    check_collection(texts, noun)
    texts = [from_record(t) if not isinstance(t, str) and is_record(t) else t for t in texts]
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

    def check_unmarked(self, text: Text) -> None:
        check_size(as_string(text))

    def sentence(self, text: Text) -> Sentence:
        if isinstance(text, str):
            return self.cleanup(text)
        words = text.tokens if isinstance(text, Tree) else text
        return tuple(cleaned for word in words if (cleaned := self.cleanup(word)))

    def with_given_features(self, tree: Tree, text: Text) -> Tree:
        """Gives each word of a new parse the features that it had in a given tree."""
        if not (isinstance(text, Tree) and text.features):
            return tree
        nodes = [node for node, word in enumerate(text.words) if self.cleanup(word)]
        words = self.sentence(text)
        starts = [*itertools.accumulate((len(word) + 1 for word in words), initial=0)]
        found = (start for start, _ in node_spans(tree, " ".join(words)))
        origins = [
            nodes[bisect.bisect_right(starts, start, hi=len(nodes)) - 1] if word else -1
            for word, start in zip(tree.words, found, strict=True)
        ]
        return tree.with_features(
            {
                name: [values[node] if node >= 0 else 0 for node in origins]
                for name, values in text.features.items()
            }
        )
