"""What all parsers share: checking texts, batching and the cache."""

import abc
import functools
import logging
import re
import threading
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import ClassVar

from depcnn_jax.inputs.text.alignment import joined
from depcnn_jax.inputs.text.cache import ParseCache, Sentence
from depcnn_jax.inputs.text.chunks import chunks
from depcnn_jax.inputs.text.normalize import Cleanup, check_size
from depcnn_jax.support.errors import located
from depcnn_jax.support.prepared import Source
from depcnn_jax.support.progress import progress
from depcnn_jax.trees.errors import UserError
from depcnn_jax.trees.tree import Text, Tree, TreeKind, as_string

log = logging.getLogger(__name__)

CONSTITUENCY_REMEDY = (
    "set the parser to stanza:en or spacy:NAME, or to given with bracketed trees in a .trees file"
)
# Tokenizers take quadratic time on text without spaces, so a space is put in at this length.
_LONG_RUN = re.compile(r"(\S{300})(?=\S)")
# spaCy's memory zones and Stanza's processors keep state through a call.
_PARSING = threading.Lock()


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
        self._given_name = name

    @property
    def source(self) -> Source:
        return Source(f"the {self.kind} parser {self._given_name}", self.name)

    def record(self) -> None:
        """Notes the parser in the cache, for machines that lack it."""
        self.source.record(self.identity)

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


class TrainedParser(WordParser):
    """A parser named `family:model`, slow enough to need batches and a cache."""

    def __init__(self, name: str, kind: TreeKind) -> None:
        super().__init__(name, kind)
        family, _, self.model = name.partition(":")
        folder = Path(self.model).expanduser()
        # A saved model must find a folder from anywhere.
        if len(folder.parts) > 1 or self._is_model_folder(folder):
            self.model = str(folder.absolute())
            self.name = f"{family}:{self.model}"

    @abc.abstractmethod
    def _is_model_folder(self, folder: Path) -> bool: ...

    @abc.abstractmethod
    def _identify(self) -> str: ...

    @abc.abstractmethod
    def _parse_batch(self, sentences: Sequence[Sentence]) -> list[Tree]: ...

    @abc.abstractmethod
    def copy_files(self, folder: Path) -> Path:
        """Copies the model into a new folder, and returns the folder that then names it."""

    @property
    @abc.abstractmethod
    def notice(self) -> str:
        """The source and licence of those files."""

    @property
    @abc.abstractmethod
    def requirements(self) -> list[str]:
        """What pip must install to run those files as they run here."""

    @functools.cached_property
    def identity(self) -> str:
        return self.source.identify(self._identify)

    def parse(self, texts: Sequence[Text], cache: bool = False) -> list[Tree]:
        sentences = [
            _LONG_RUN.sub(r"\1 ", sentence) if isinstance(sentence, str) else sentence
            for sentence in map(self.sentence, texts)
        ]
        wanted = [sentence for sentence in dict.fromkeys(sentences) if sentence]
        if cache:
            trees = self._parse_through_cache(wanted)
        else:
            parsed = (tree for batch in chunks(wanted) for tree in self._parse_alone(batch))
            trees = dict(zip(wanted, parsed, strict=True))
        return [
            trees[sentence].with_text(self.as_typed(text)) if sentence else Tree((), ())
            for sentence, text in zip(sentences, texts, strict=True)
        ]

    def _parse_through_cache(self, wanted: Sequence[Sentence]) -> dict[Sentence, Tree]:
        cache = ParseCache(f"{self.identity} {self.kind}")
        trees = cache.read(wanted)
        if missing := [sentence for sentence in wanted if sentence not in trees]:
            log.info("Texts to parse with %s: %s", self.name, f"{len(missing):,}")
            with progress("Texts", len(missing)) as advance:
                for done in self._fill(cache, list(chunks(missing))):
                    advance(done)
            trees |= cache.read(missing)
        return trees

    def _fill(self, cache: ParseCache, batches: list[list[Sentence]]) -> Iterator[int]:
        """Parses batches into the cache, and yields the size of each."""
        from depcnn_jax.inputs.parsers.workers import in_workers, worker_count

        # The first is parsed here, so that any download happens once and any error comes early.
        yield self._store(cache, batches.pop(0))
        count = worker_count(len(batches))
        if count == 1 or self._uses_gpu():
            yield from (self._store(cache, batch) for batch in batches)
        else:
            store = functools.partial(_store_in_worker, type(self), self.name, self.kind, cache)
            yield from in_workers(store, batches, count)

    def _store(self, cache: ParseCache, batch: Sequence[Sentence]) -> int:
        cache.write(dict(zip(batch, self._parse_alone(batch), strict=True)))
        return len(batch)

    def _parse_alone(self, batch: Sequence[Sentence]) -> list[Tree]:
        with _PARSING:
            return self._parse_batch(batch)

    def _uses_gpu(self) -> bool:
        return False


def _store_in_worker(
    cls: type, name: str, kind: TreeKind, cache: ParseCache, batch: Sequence[Sentence]
) -> int:
    return _workers_parser(cls, name, kind)._store(cache, batch)


@functools.cache
def _workers_parser(cls: type, name: str, kind: TreeKind) -> TrainedParser:
    return cls(name, kind)
