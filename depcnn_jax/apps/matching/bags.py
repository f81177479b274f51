"""Texts as bags of words: their vectors, and how alike two are if order does not count."""

import functools
import itertools
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from depcnn_jax.apps.matching.hashing import hashed_rows
from depcnn_jax.apps.matching.wording import (
    LINE_BREAK,
    Words,
    is_ideograph,
    is_long_code,
    is_unspaced,
)
from depcnn_jax.inputs.embedders.subword import SubwordEmbedder
from depcnn_jax.inputs.text.ngrams import character_ngrams

_NGRAM_WEIGHT = 0.25
# Lengths of vectors. The table gives "the" 0.8, "my" 2 and "card" 6.8.
_CONTENT = 3.5
_TERM = 2.0
_COMMON_IDEOGRAPH, _RARE_IDEOGRAPH = 4.0, 6.0  # The table has a piece for a common one.
_PIECE = 2.0
_ENDING = 1.0
_MARK = 1.0
_NUMBER = 4.0
_LONG_CODE = 1.0
# Terms miss the synonyms that vectors find, so a rewording has a lower cosine. This maps the one
# scale to the other, so that one threshold serves every script.
_TERM_SCALE = ([0, 0.33, 0.67, 1], [0, 0.5, 0.78, 1])
# Shorter pieces than these, on average, only spell a word. The table has few in other alphabets.
_LATIN_PIECE, _OTHER_PIECE = 1.5, 3.5  # Letters.
_WIDTHS = (3, 4)


class Bags(NamedTuple):
    """A text's vector has two parts: `dense` from the table, and `terms` for words that it lacks.

    Attributes:
        ngrams: The character n-grams of all its words, at unit length.
        lengths: That of each whole vector, which tells how much the text says.
        term_shares: The part of each squared length that is in `terms`.
    """

    dense: Float[np.ndarray, "texts dim"]
    terms: Any
    ngrams: Any
    lengths: Float[np.ndarray, " texts"]
    term_shares: Float[np.ndarray, " texts"]

    def take(self, rows: Int[np.ndarray, " some"]) -> "Bags":
        return Bags(*(part[rows] for part in self))

    def likeness(self, other: "Bags") -> Float[np.ndarray, " texts"]:
        """Mixes the cosines of two texts' vectors and of their n-grams, row by row."""
        products = np.einsum("td,td->t", self.dense, other.dense)
        products += (self.terms * other.terms).sum(1)
        meanings = products / np.maximum(self.lengths * other.lengths, 1e-9)
        spellings = (self.ngrams * other.ngrams).sum(1)
        mixed = np.clip((1 - _NGRAM_WEIGHT) * meanings + _NGRAM_WEIGHT * spellings, 0, 1)
        share = np.minimum(self.term_shares, other.term_shares)
        return mixed + share * (np.interp(mixed, *_TERM_SCALE) - mixed)


class Lexicon:
    """The vectors of some texts' words.

    The table spells many scripts in letters or bytes, whose sum says only which script it is.
    Such a word is made of terms, its character n-grams, and so is like only what is spelt like it.

    Attributes:
        content: The words that are not function words, going by the lengths of their vectors.
    """

    def __init__(self, texts: Sequence[Words], table: SubwordEmbedder) -> None:
        words = list(dict.fromkeys(itertools.chain.from_iterable(texts)))
        self._ids = {word: number for number, word in enumerate(words)}
        terms = [_terms(word, table) for word in words]
        self._squared_terms = (
            hashed_rows(
                [[term for term, _ in row] for row in terms],
                [weight for row in terms for _, weight in row],
            )
            ** 2
        )
        self._dense = np.zeros((len(words), table.dim), np.float32)
        known = [n for n, word in enumerate(words) if not terms[n] and word != LINE_BREAK]
        if known:
            self._dense[known] = table.lookup([words[n] for n in known], seed=0)[1]
        squares = (self._dense**2).sum(1) + self._squared_terms.sum(1)
        self.content = set(itertools.compress(words, squares >= _CONTENT**2))

    def bags(self, texts: Sequence[Words]) -> Bags:
        counts = self._counts(texts)
        dense, ngrams = counts @ self._dense, counts @ self._ngrams
        # The root of a term's count, or the commonest words would make all long texts alike.
        terms = (counts @ self._squared_terms).sqrt()
        terms.sort_indices()
        ngrams.sort_indices()
        ngrams.data = 1 + np.log(ngrams.data)
        norms = np.sqrt(ngrams.power(2) @ np.ones(ngrams.shape[1]))
        ngrams.data /= norms.repeat(np.diff(ngrams.indptr))
        term_squares = (terms**2).sum(1)
        squares = np.einsum("td,td->t", dense, dense) + term_squares
        shares = term_squares / np.maximum(squares, 1e-9)
        return Bags(dense, terms, ngrams, np.sqrt(squares), shares)

    def vectors(self, texts: Sequence[Words]) -> Float[np.ndarray, "texts dim"]:
        """Hashes the terms into the table's dimensions, which keeps cosines roughly as they are."""
        terms, (count, dim) = self._squared_terms.sqrt().tocoo(), self._dense.shape
        turns, columns = np.divmod(terms.col, dim)
        signed = terms.data * (1 - 2 * (turns % 2)).astype(np.float32)
        hashed = sparse.csr_array((signed, (terms.row, columns)), (count, dim))
        return self._counts(texts) @ (self._dense + hashed)

    @functools.cached_property
    def _ngrams(self) -> Any:
        return hashed_rows(list(map(_ngrams, self._ids)))

    def _counts(self, texts: Sequence[Words]) -> Any:
        columns = np.fromiter(map(self._ids.__getitem__, itertools.chain.from_iterable(texts)), int)
        bounds = np.cumsum([0, *map(len, texts)])
        ones = np.ones(len(columns), np.float32)
        return sparse.csr_array((ones, columns, bounds), (len(texts), len(self._ids)))


def _terms(word: str, table: SubwordEmbedder) -> list[tuple[str, float]]:
    """Returns a word's terms with their weights, or none if the table has a vector for it."""
    if is_long_code(word):
        return [(word, _LONG_CODE)]
    if word[-1].isdecimal():
        return [(word, _NUMBER)]
    if word.isascii():
        return []
    pieces = len(table.pieces(word))
    if len(word) >= pieces * (_LATIN_PIECE if any(map(str.isascii, word)) else _OTHER_PIECE):
        return []
    if is_ideograph(word):
        return [(word, _COMMON_IDEOGRAPH if pieces == 1 else _RARE_IDEOGRAPH)]
    if len(word) == 1 and unicodedata.category(word)[0] != "S":
        return [(word, _MARK)]
    if is_unspaced(word):
        weight = _ENDING if _is_ending(word) else _PIECE
        return [(term, weight) for term in dict.fromkeys([word, word[:2], word[-2:]])]
    padded = f" {unicodedata.normalize('NFD', word)} "  # A Korean syllable becomes its letters.
    return [(padded[n : n + k], _TERM) for k in _WIDTHS for n in range(len(padded) - k + 1)]


def _ngrams(word: str) -> Sequence[str]:
    if word == LINE_BREAK:
        return []
    says_little = is_long_code(word) or _is_ending(word)
    return [word] if says_little else character_ngrams(word)


def _is_ending(word: str) -> bool:
    """Japanese writes its endings and particles in hiragana, and little else."""
    return unicodedata.name(word[0], "").startswith("HIRAGANA")
