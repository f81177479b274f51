"""Parses and other results for each text, on disk.

Each batch becomes one file that never changes, so jobs share the cache without locks.
"""

import hashlib
import itertools
import json
import logging
import sys
import uuid
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence

from depcnn_jax.inputs.text.normalize import Sentence
from depcnn_jax.support.storage import atomic, cache_dir, digest
from depcnn_jax.trees.tree import Tree

log = logging.getLogger(__name__)

_FORMAT = 2


class TextCache:
    """Some bytes for each text, from the parser or transformer that has this identity."""

    def __init__(self, kind: str, identity: str, compress: bool) -> None:
        self._folder = cache_dir(kind, digest([_FORMAT, identity]))
        self._compression = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED

    def read(self, sentences: Iterable[Sentence]) -> Iterator[tuple[Sentence, bytes]]:
        """Yields those that the cache has."""
        wanted = {_key(sentence): sentence for sentence in sentences}
        for path in sorted(self._folder.glob("*.zip")):
            try:
                with zipfile.ZipFile(path) as shard:
                    places = json.loads(shard.read("places"))
                    if wanted.keys().isdisjoint(places):
                        continue
                    values = shard.read("values")
            except (zipfile.BadZipFile, zlib.error):
                log.warning("Dropping the damaged cache file %s", path)
                path.unlink(missing_ok=True)
                continue
            for key, (start, end) in places.items():
                if key in wanted:
                    yield wanted.pop(key), values[start:end]

    def write(self, values: Mapping[Sentence, bytes]) -> None:
        bounds = itertools.pairwise(itertools.accumulate(map(len, values.values()), initial=0))
        with (
            atomic(self._folder / f"{uuid.uuid4().hex}.zip") as scratch,
            zipfile.ZipFile(scratch, "w", self._compression) as shard,
        ):
            shard.writestr("places", json.dumps(dict(zip(map(_key, values), bounds, strict=True))))
            shard.writestr("values", b"".join(values.values()))


class ParseCache:
    """The trees of one parser."""

    def __init__(self, identity: str) -> None:
        self._cache = TextCache("parses", identity, compress=True)

    def read(self, sentences: Sequence[Sentence]) -> dict[Sentence, Tree]:
        """Returns the trees that the cache has."""
        return {sentence: _load(value) for sentence, value in self._cache.read(sentences)}

    def write(self, trees: Mapping[Sentence, Tree]) -> None:
        self._cache.write({sentence: _dump(tree) for sentence, tree in trees.items()})


def _key(sentence: Sentence) -> str:
    return hashlib.blake2b(json.dumps(sentence).encode(), digest_size=12).hexdigest()


def _dump(tree: Tree) -> bytes:
    return json.dumps([tree.parents, tree.words, tree.relations, tree.tags]).encode()


def _load(value: bytes) -> Tree:
    parents, *columns = json.loads(value)
    # Sharing equal strings keeps a corpus of millions of words small.
    words, relations, tags = (list(map(sys.intern, column)) for column in columns)
    return Tree(words, parents, relations, tags)
