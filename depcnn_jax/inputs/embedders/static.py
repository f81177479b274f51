"""Static word vectors. Each table is converted once, to a file that is read word by word."""

import collections
import contextlib
import logging
import sqlite3
import threading
import weakref
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from jaxtyping import Float

from depcnn_jax.inputs.embedders.base import Embedder, VectorOptions, WordVectors
from depcnn_jax.inputs.embedders.vector_files import Entry
from depcnn_jax.inputs.text.normalize import normalize
from depcnn_jax.support.notices import UNRECORDED_TABLE, cached_notice, stored_notice
from depcnn_jax.support.storage import atomic, cache_dir, digest, link_or_copy
from depcnn_jax.trees.errors import UserError
from depcnn_jax.trees.tree import Tree

log = logging.getLogger(__name__)

_FORMAT = 1
_FILE = "vectors.sqlite"
_SCHEMA = """
    PRAGMA page_size = 16384;
    PRAGMA journal_mode = OFF;
    CREATE TABLE vectors (id INTEGER PRIMARY KEY, vector BLOB);  -- little-endian float32
    CREATE TABLE words (word TEXT PRIMARY KEY, id INTEGER) WITHOUT ROWID;
"""


class StaticEmbedder(Embedder):
    """A read-only SQLite file with a vector for each word.

    A word keeps its capitals only if the table has it as written.
    """

    stored_as = _FILE

    def __init__(self, path: Path, notice: str = "") -> None:
        self.notice = notice or UNRECORDED_TABLE
        self.path = path.absolute()
        self._lock = threading.Lock()
        # Immutable means no locks, which read-only and network file systems may lack.
        uri = f"{self.path.as_uri()}?mode=ro&immutable=1"
        self._database = database = sqlite3.connect(uri, uri=True, check_same_thread=False)
        weakref.finalize(self, database.close)
        self.dim = len(self._decoded(database.execute("SELECT vector FROM vectors").fetchone()[0]))

    def __reduce__(self) -> tuple:
        return type(self), (self.path, self.notice)

    @classmethod
    def accepts(cls, name: str) -> bool:
        return True

    @classmethod
    def locate(cls, name: str) -> str:
        return _source(name).name

    @classmethod
    def identify(cls, name: str) -> str:
        return _source(name).identify()

    @classmethod
    def open(cls, name: str, identity: str, trees: Sequence[Tree], options: VectorOptions) -> Self:
        source = _source(name)
        path = indexed(name, [identity], source.entries())
        return cls(path, cached_notice(name, identity, source.notice))

    def save(self, folder: Path) -> None:
        link_or_copy(self.path, folder / _FILE)

    @classmethod
    def load(cls, folder: Path, dim: int) -> Self:
        return cls(folder / _FILE, stored_notice(folder))

    def find(self, words: Sequence[str]) -> tuple[list[str], WordVectors]:
        vectors = self.as_written(words)
        spellings = [word if word in vectors else word.lower() for word in words]
        return spellings, vectors | self.as_written(set(spellings) - vectors.keys())

    def spell(self, words: Sequence[str]) -> list[str]:
        return self.find(words)[0]

    def has_whole(self, word: str) -> bool:
        return bool(self.as_written([word]))

    def as_written(self, words: Iterable[str]) -> WordVectors:
        """Returns the vectors of those words that have one exactly as written."""
        query = "SELECT vector FROM words JOIN vectors USING (id) WHERE word = ?"
        with self._lock:
            rows = [(word, self._database.execute(query, (word,)).fetchone()) for word in words]
        return {word: self._decoded(row[0]) for word, row in rows if row}

    def whole_words(self) -> list[str]:
        with self._lock:
            return [word for [word] in self._database.execute("SELECT word FROM words")]

    def _decoded(self, stored: bytes) -> Float[np.ndarray, " dim"]:
        return np.frombuffer(stored, "<f4")

    def log_coverage(self, counts: collections.Counter[str]) -> None:
        spellings, vectors = self.find(list(counts))
        covered = [n for n, word in zip(counts.values(), spellings, strict=True) if word in vectors]
        log.info(
            "Vectors cover %.1f%% of the distinct training words and %.1f%% of all",
            100 * len(covered) / max(len(counts), 1),
            100 * sum(covered) / max(counts.total(), 1),
        )


def _source(name: str) -> Any:
    from depcnn_jax.inputs.embedders.static_sources import (
        get_source,  # Prediction downloads nothing.
    )

    return get_source(name)


def indexed(name: str, key: Sequence[Any], entries: Iterable[Entry]) -> Path:
    """Returns the cache's file for a table, and reads its entries only if there is none yet."""
    path = cache_dir("vectors") / f"{digest([_FORMAT, *key])}.sqlite"
    if not path.exists():
        log.info("Preparing the vectors %s; this is done once", name)
        try:
            with atomic(path) as scratch, contextlib.closing(sqlite3.connect(scratch)) as database:
                _fill(database, name, entries)
        except sqlite3.OperationalError as error:  # How SQLite reports a full disk.
            raise OSError(f"cannot write {path}: {error}") from error
    return path


def _fill(database: sqlite3.Connection, name: str, entries: Iterable[Entry]) -> None:
    database.executescript(_SCHEMA)
    as_written: list[tuple[str, int]] = []
    respelt: list[tuple[str, int]] = []
    for row, (words, vector) in enumerate(entries):
        database.execute("INSERT INTO vectors VALUES (?, ?)", (row, vector.astype("<f4").tobytes()))
        for word in words:
            spelling = normalize(word)
            if spelling == word:
                as_written.append((spelling, row))
            else:
                respelt.append((spelling, row))
    if not as_written and not respelt:
        raise UserError(f"{name} holds no word vectors; name others")
    # The first entry of a word wins, and "dog" wins over "dog" with a no-break space after it.
    database.executemany("INSERT OR IGNORE INTO words VALUES (?, ?)", as_written + respelt)
    database.commit()
