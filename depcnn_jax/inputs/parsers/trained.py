"""What spaCy and Stanza share: batches, worker processes and the cache."""

import abc
import functools
import logging
import re
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

from depcnn_jax.inputs.parsers.base import WordParser
from depcnn_jax.inputs.text.cache import ParseCache
from depcnn_jax.inputs.text.chunks import chunks
from depcnn_jax.inputs.text.normalize import Sentence
from depcnn_jax.support.prepared import Source
from depcnn_jax.support.progress import progress
from depcnn_jax.trees.tree import Text, Tree, TreeKind

log = logging.getLogger(__name__)

# Tokenizers take quadratic time on text without spaces, so a space is put in at this length.
_LONG_RUN = re.compile(r"(\S{300})(?=\S)")
# spaCy's memory zones and Stanza's processors keep state through a call.
_PARSING = threading.Lock()


class TrainedParser(WordParser):
    """A parser named `family:model`, slow enough to need batches and a cache."""

    def __init__(self, name: str, kind: TreeKind) -> None:
        super().__init__(name, kind)
        self._given_name = name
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

    @property
    def _source(self) -> Source:
        return Source(f"the {self.kind} parser {self._given_name}", self.name)

    def record(self) -> None:
        self._source.record(self.identity)

    @functools.cached_property
    def identity(self) -> str:
        return self._source.identify(self._identify)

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
            self.with_given_features(trees[sentence].with_text(self.as_typed(text)), text)
            if sentence
            else Tree((), ())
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
