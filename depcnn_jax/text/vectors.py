"""Pretrained word vectors. Each source is converted once; a table, to a file read word by word."""

import contextlib
import logging
import sqlite3
import threading
import weakref
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float

from depcnn_jax.errors import UserError
from depcnn_jax.prepared import Source
from depcnn_jax.storage import DAY, atomic, cache_dir, digest, remove_scratch
from depcnn_jax.text.cache import TextCache
from depcnn_jax.text.normalize import normalize
from depcnn_jax.text.transformer import PREFIX, Transformer, TransformerSource
from depcnn_jax.text.tree import Tree
from depcnn_jax.text.vector_sources import SKIPGRAM, VectorSource, get_source

log = logging.getLogger(__name__)

_FORMAT = 1
_SCHEMA = """
    PRAGMA page_size = 16384;
    PRAGMA journal_mode = OFF;
    CREATE TABLE vectors (id INTEGER PRIMARY KEY, vector BLOB);  -- little-endian float32
    CREATE TABLE words (word TEXT PRIMARY KEY, id INTEGER) WITHOUT ROWID;
"""


class Vectors:
    """A read-only SQLite file of word vectors."""

    def __init__(self, path: Path) -> None:
        self.path, self._lock = path.absolute(), threading.Lock()
        # Immutable means no locks, which read-only and network file systems may lack.
        uri = f"{self.path.as_uri()}?mode=ro&immutable=1"
        self._database = database = sqlite3.connect(uri, uri=True, check_same_thread=False)
        weakref.finalize(self, database.close)
        self.dim: int = database.execute("SELECT length(vector) / 4 FROM vectors").fetchone()[0]

    def __reduce__(self) -> tuple:
        return Vectors, (self.path,)

    def lookup(self, words: Iterable[str]) -> dict[str, Float[np.ndarray, " dim"]]:
        """Returns the vectors of those words that have one exactly as written."""
        query = "SELECT vector FROM words JOIN vectors USING (id) WHERE word = ?"
        with self._lock:
            found = [(word, self._database.execute(query, (word,)).fetchone()) for word in words]
        return {word: np.frombuffer(row[0], "<f4") for word, row in found if row}


def prepared_vectors(name: str) -> Source:
    return Source(f"the vectors {name}", _source(name).name)


def identify_vectors(name: str) -> str:
    """Returns a hash of the vectors' content, or fails at once if they cannot be had."""
    return prepared_vectors(name).identify(_source(name).identify)


def open_vectors(name: str, trees: Sequence[Tree] = (), dim: int = 0) -> Vectors | Transformer:
    """Opens the vectors that a config names, converting them on first use."""
    source = _source(name, trees, dim)
    if isinstance(source, TransformerSource):
        return _open_transformer(source, identify_vectors(name))
    trained_on = [dim, list(dict.fromkeys(t.tokens for t in trees))] if name == SKIPGRAM else []
    path = cache_dir("vectors") / f"{digest([_FORMAT, identify_vectors(name), *trained_on])}.sqlite"
    if not path.exists():
        log.info("Preparing the vectors %s; this is done once", name)
        remove_scratch(path.parent, older_than=DAY)
        try:
            with atomic(path) as scratch, contextlib.closing(sqlite3.connect(scratch)) as database:
                _fill(database, source)
        except sqlite3.OperationalError as error:  # How SQLite reports a full disk.
            raise OSError(f"cannot write {path}: {error}") from error
    return Vectors(path)


def _source(
    name: str, trees: Sequence[Tree] = (), dim: int = 0
) -> VectorSource | TransformerSource:
    return (
        TransformerSource.named(name) if name.startswith(PREFIX) else get_source(name, trees, dim)
    )


def _open_transformer(source: TransformerSource, identity: str) -> Transformer:
    path = cache_dir("vectors") / digest([_FORMAT, identity])
    if not path.exists():
        log.info("Preparing the transformer %s; this is done once", source.name)
        remove_scratch(path.parent, older_than=DAY)
        try:
            with atomic(path) as scratch:
                source.convert(scratch)
        except OSError:
            if not path.exists():  # Otherwise another job was quicker.
                raise
    return Transformer(path, TextCache("states", identity, compress=False))


def _fill(database: sqlite3.Connection, source: VectorSource) -> None:
    database.executescript(_SCHEMA)
    as_written: list[tuple[str, int]] = []
    respelt: list[tuple[str, int]] = []
    for row, (words, vector) in enumerate(source.entries()):
        database.execute("INSERT INTO vectors VALUES (?, ?)", (row, vector.astype("<f4").tobytes()))
        for word in words:
            spelling = normalize(word)
            (as_written if spelling == word else respelt).append((spelling, row))
    if not as_written and not respelt:
        raise UserError(f"{source.name} holds no word vectors; name others")
    # The first entry of a word wins, and "dog" wins over "dog" with a no-break space after it.
    database.executemany("INSERT OR IGNORE INTO words VALUES (?, ?)", as_written + respelt)
    database.commit()
