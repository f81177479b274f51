"""Parses on disk, keyed by the text and the parser's identity.

Each parsed batch becomes one file that never changes, so jobs share the cache without locks.
"""

import hashlib
import json
import logging
import sys
import uuid
import zipfile
import zlib
from collections.abc import Mapping, Sequence

from depcnn_jax.storage import atomic, cache_dir, digest
from depcnn_jax.text.tree import Tree

log = logging.getLogger(__name__)

# A normalised string, or the normalised words of one sentence.
Sentence = str | tuple[str, ...]

_FORMAT = 1


class ParseCache:
    """The trees of one parser."""

    def __init__(self, identity: str) -> None:
        self._folder = cache_dir("parses", digest([_FORMAT, identity]))

    def read(self, sentences: Sequence[Sentence]) -> dict[Sentence, Tree]:
        """Returns the trees that the cache has."""
        wanted = {_key(sentence): sentence for sentence in sentences}
        trees = {}
        for path in sorted(self._folder.glob("*.zip")):
            try:
                with zipfile.ZipFile(path) as shard:
                    keys = shard.read("keys").decode().split()
                    if wanted.keys().isdisjoint(keys):
                        continue
                    lines = shard.read("trees").splitlines()
            except (zipfile.BadZipFile, zlib.error):
                log.warning("Dropping the damaged cache file %s", path)
                path.unlink(missing_ok=True)
                continue
            for key, line in zip(keys, lines, strict=True):
                if key in wanted:
                    trees[wanted.pop(key)] = _load(line)
        return trees

    def write(self, trees: Mapping[Sentence, Tree]) -> None:
        lines = [json.dumps([t.parents, t.words, t.relations, t.tags]) for t in trees.values()]
        with (
            atomic(self._folder / f"{uuid.uuid4().hex}.zip") as scratch,
            zipfile.ZipFile(scratch, "w", zipfile.ZIP_DEFLATED) as shard,
        ):
            shard.writestr("keys", "\n".join(map(_key, trees)))
            shard.writestr("trees", "\n".join(lines))


def _key(sentence: Sentence) -> str:
    return hashlib.blake2b(json.dumps(sentence).encode(), digest_size=12).hexdigest()


def _load(line: bytes) -> Tree:
    parents, *columns = json.loads(line)
    # Sharing equal strings keeps a corpus of millions of words small.
    words, relations, tags = (list(map(sys.intern, column)) for column in columns)
    return Tree(words, parents, relations, tags)
