"""A text's words and clauses, as they are compared with no model."""

import functools
import itertools
import re
import unicodedata
import urllib.parse
from collections.abc import Iterator, Sequence

import regex

from depcnn_jax.apps.matching.function_words import (
    CONTRACTIONS,
    NEGATED_WORD,
    NEGATIONS,
    UNSPACED_NEGATIONS,
)
from depcnn_jax.inputs.parsers.base import WordParser
from depcnn_jax.inputs.text.identifiers import mask_identifiers
from depcnn_jax.inputs.text.normalize import Cleanup
from depcnn_jax.trees.tree import Text, Tree, as_string

Words = tuple[str, ...]

LINE_BREAK = "\n"
_CLEANUP = Cleanup(plain_spelling=True, lowercase=True)
# Capitals do not keep these apart: Turkish has I for a dotless i, and Greek drops its accents.
_AS_IN_CAPITALS = str.maketrans("\u0131άέήίόύώΐΰ", "iαεηιουωϊϋ")  # noqa: RUF001
_UNSPACED = r"[\p{Line_Break=SA}\p{Hiragana}\p{Katakana}ー]"
_LETTER = rf"[\w--[\d\p{{Han}}{_UNSPACED}]]"
_WORD = regex.compile(
    rf"""(?V1x)
      '(?:s|m|d|re|ve|ll)\b  # English clitics
    | {_LETTER}+(?:(?<=n)'t\b)?
    | (?:^-)?\d+(?:[.,:]\d+)*
    | \p{{Hiragana}}+ | [\p{{Katakana}}ー]+ | \p{{Line_Break=SA}}+
    | \S  # punctuation, a Chinese character
    """
)
# In early releases of Python 3.11, `re` keeps a failed repeat of a possessive group in the match.
_CODE = regex.compile(r"(?<![a-z\d])([a-z]*+\d[a-z\d]*+(?:[-/ ][a-z]*+\d[a-z\d]*+)*+)")
_UNSPACED_NEGATION = re.compile(f"({'|'.join(UNSPACED_NEGATIONS)})")
_THOUSANDS = re.compile(r"[1-9],\d{3}")  # A longer amount keeps its commas, or it would be a code.
_NO_FRACTION = re.compile(r"(?<=\d)[.,]00?$")
_ROUND_AMOUNT = re.compile(r"[1-9]\d{1,2}0{3,}")
_ENDS_CLAUSE = regex.compile(
    r"[\p{Terminal_Punctuation}\n<>\[\]{}()|=/*#~\"¿¡«»]|(?:_+|https?|www)$"
)
_HAS_DIGIT = re.compile(r"\d").search
_IS_UNSPACED = regex.compile(_UNSPACED).match
_IS_IDEOGRAPH = regex.compile(r"\p{Han}").fullmatch


class WordSplitter(WordParser):
    """The parser of texts that no model reads. Its trees are chains of `split`'s words."""

    def parse(self, texts: Sequence[Text], cache: bool = False) -> list[Tree]:
        return [Tree.chain(split(as_string(text)), self.as_typed(text)) for text in texts]


def fold(string: str) -> str:
    """Spells a string as it would be read from its capitals.

    >>> fold("İade ÇALINDI") == fold("iade çal\u0131nd\u0131")
    True
    """
    string = string.casefold()
    return string if string.isascii() else string.replace("i\u0307", "i").translate(_AS_IN_CAPITALS)


def split(string: str) -> Words:
    """Splits a text into words, numbers, marks and line breaks. A long code stays whole.

    >>> split("Can't take 2.5mg, ref AB123-456")
    ('can', 'not', 'take', '2.5', 'mg', ',', 'ref', 'ab123-456')
    >>> split("Order 7001234 is late")
    ('order', '7001234', 'is', 'late')
    """
    if "://" in string:
        string = urllib.parse.unquote(string)
    words: list[str] = []
    lines = [_CLEANUP(line) for line in string.splitlines()]
    for line in filter(None, lines):
        words.append(LINE_BREAK)
        for piece, is_code in _around_long_codes(fold(line)):
            words += (
                [piece] if is_code else itertools.chain(*map(_split_between_spaces, piece.split()))
            )
    return tuple(words[1:]) if any(map(str.strip, words)) else tuple(_CLEANUP(string).split())


def _around_long_codes(line: str) -> Iterator[tuple[str, bool]]:
    start = 0
    for code in _CODE.finditer(line) if _HAS_DIGIT(line) else ():
        if is_long_code(code[0]):
            yield line[start : code.start()], False
            yield code[0], True
            start = code.end()
    yield line[start:], False


@functools.lru_cache(maxsize=50_000)
def _split_between_spaces(string: str) -> Words:
    """Where a script marks no words, every three characters in a row stand for one."""
    if not string.strip("-"):
        return (LINE_BREAK,)  # A dash that stands alone parts clauses, as a hyphen does not.
    words: list[str] = []
    for word in _WORD.findall(string):
        if word in CONTRACTIONS:
            words += [CONTRACTIONS[word], "not"]
        elif _IS_UNSPACED(word):
            for piece in filter(None, _UNSPACED_NEGATION.split(word)):
                width = len(piece) if piece in UNSPACED_NEGATIONS else min(len(piece), 3)
                words += (piece[start : start + width] for start in range(len(piece) - width + 1))
        elif word[-1].isdecimal():
            digits = "".join(str(unicodedata.decimal(character, character)) for character in word)
            digits = _NO_FRACTION.sub("", digits)
            words.append(digits.replace(",", "") if _THOUSANDS.fullmatch(digits) else digits)
        else:
            words.append(word)
    return tuple(words)


def is_ideograph(word: str) -> bool:
    return not word.isascii() and bool(_IS_IDEOGRAPH(word))


def is_unspaced(word: str) -> bool:
    """Tells whether this is a piece of a script that has no spaces, and so may be no whole word."""
    return not word.isascii() and bool(_IS_UNSPACED(word) or _IS_IDEOGRAPH(word))


def is_long_code(word: str) -> bool:
    """Tells an order's number, or the like, from a dose, a price or an error's code."""
    is_code = _CODE.fullmatch(word) and not _ROUND_AMOUNT.fullmatch(word)
    return bool(is_code) and mask_identifiers(word) != word


@functools.lru_cache(maxsize=100_000)
def is_negation(word: str) -> bool:
    return word in NEGATIONS or word in UNSPACED_NEGATIONS or bool(NEGATED_WORD.search(word))


@functools.lru_cache(maxsize=100_000)
def ends_clause(word: str) -> bool:
    return bool(_ENDS_CLAUSE.match(word)) or is_long_code(word)


def clauses(words: Words) -> list[Words]:
    """Splits a text at its punctuation. Each mark is a clause of its own.

    >>> clauses(("hi", "all", ",", "thanks"))
    [('hi', 'all'), (',',), ('thanks',)]
    """
    return [
        clause
        for are_marks, run in itertools.groupby(words, ends_clause)
        for clause in (zip(run) if are_marks else [tuple(run)])
    ]
