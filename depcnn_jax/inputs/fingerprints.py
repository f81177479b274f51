"""Hashes by which a text is known again, in a split or by a model that has learnt it."""

import dataclasses
import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

import numpy as np
from jaxtyping import Bool, UInt64

from depcnn_jax.inputs.example import Example
from depcnn_jax.inputs.text.copies import text_key
from depcnn_jax.inputs.text.marks import has_marks, unmarked


def fingerprints(keys: Iterable[str], salt: str = "") -> UInt64[np.ndarray, " keys"]:
    hashes = (hashlib.blake2b(f"{salt} {key}".encode(), digest_size=8).digest() for key in keys)
    return np.frombuffer(b"".join(hashes), "<u8")


@dataclasses.dataclass(frozen=True, eq=False)
class LearntRows:
    """The rows that a model and its ancestors have learnt, as fingerprints of their texts.

    A row with marked spans also leaves that of its sentence, which is then no longer new.

    Attributes:
        hashes: Distinct, and in rising order.
        is_complete: False if the model or an ancestor was saved before models kept this record.
    """

    hashes: UInt64[np.ndarray, " rows"] = dataclasses.field(
        default_factory=lambda: np.zeros(0, "<u8")
    )
    is_complete: bool = True

    def extended(self, examples: Iterable[Example]) -> Self:
        examples = list(examples)
        sentences = (_sentence(example) for example in examples if has_marks(example.text))
        added = row_fingerprints([*examples, *sentences])
        return dataclasses.replace(self, hashes=np.union1d(self.hashes, added))

    def has(
        self, examples: Sequence[Example], by_query: bool = False
    ) -> Bool[np.ndarray, " examples"]:
        """Marks the examples whose text, with any spans, or pair in either order, was learnt.

        Args:
            by_query: Also marks all that share a first text with those. Taking some candidates
                from a ranking would change the score of the rest.
        """
        if not len(self.hashes):
            return np.zeros(len(examples), bool)
        is_learnt = self.has_fingerprints(row_fingerprints(examples))
        if marked := [row for row, example in enumerate(examples) if has_marks(example.text)]:
            sentences = row_fingerprints(_sentence(examples[row]) for row in marked)
            is_learnt[marked] |= self.has_fingerprints(sentences)
        if not by_query:
            return is_learnt
        queries = fingerprints(text_key(example.texts[0]) for example in examples)
        return np.isin(queries, queries[is_learnt])

    def has_fingerprints(self, hashes: UInt64[np.ndarray, " rows"]) -> Bool[np.ndarray, " rows"]:
        return np.searchsorted(self.hashes, hashes) < np.searchsorted(self.hashes, hashes, "right")

    def save(self, path: Path) -> None:
        np.save(path, self.hashes)

    @classmethod
    def load(cls, path: Path, is_complete: bool) -> Self:
        return cls(np.load(path), is_complete) if path.exists() else cls(is_complete=False)


def _sentence(example: Example) -> Example:
    return dataclasses.replace(example, texts=tuple(map(unmarked, example.texts)))


def row_fingerprints(examples: Iterable[Example]) -> UInt64[np.ndarray, " examples"]:
    return fingerprints(" ".join(sorted(map(text_key, example.texts))) for example in examples)
