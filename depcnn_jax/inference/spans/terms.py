"""Finds a list of terms in a text: as whole words, in any case and any plain spelling."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any

from depcnn_jax.inputs.text.alignment import Span
from depcnn_jax.inputs.text.normalize import Cleanup
from depcnn_jax.inputs.text.patterns import WORD_CHARACTER, Pattern
from depcnn_jax.support.json_text import repair
from depcnn_jax.trees.errors import UserError
from depcnn_jax.trees.tree import quote

MAX_TERM_CHARACTERS = 200

# These scripts have no spaces, so a term may start at any of their characters.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_LETTER = rf"[[{WORD_CHARACTER}\x{{AD}}\x{{2060}}]&&[^{_UNSPACED}]]"
_WORD = Pattern(rf"{_LETTER}+|\S[\p{{M}}\x{{FF9E}}\x{{FF9F}}]*")
_folded = functools.lru_cache(maxsize=16_000)(Cleanup(plain_spelling=True, lowercase=True).__call__)
_END = ""  # The key that says that a term ends at this node. No word is empty.


class Terms:
    """A trie of the terms' words, so a search takes no longer for thousands than for one.

    >>> Terms(["ice cream", "cream", "ream"]).find("ICE  cream, creamy")
    [(0, 10), (5, 10)]
    """

    def __init__(self, terms: Iterable[str]) -> None:
        self._trie: dict[str, Any] = {}
        for term in terms:
            if len(term) > MAX_TERM_CHARACTERS:
                raise UserError(
                    f"the term {quote(term)} has over {MAX_TERM_CHARACTERS} characters; give "
                    "each term by itself"
                )
            node = self._trie
            for word, _ in _words(term):
                node = node.setdefault(word, {})
            node[_END] = True
        if not self._trie.keys() - {_END}:
            raise UserError("the list of terms is empty; give at least one")

    def find(self, text: str) -> list[Span]:
        """Returns where every occurrence lies, in order, with those that overlap."""
        words, found = list(_words(text)), []
        for first, (_, (start, _)) in enumerate(words):
            node, last = self._trie, first
            while last < len(words) and (node := node.get(words[last][0], {})):
                if _END in node:
                    found.append((start, words[last][1][1]))
                last += 1
        return found


def as_terms(terms: Iterable[str] | Terms) -> Terms:
    """Checks a caller's list. A service gives the same one with each call, so its trie is kept."""
    if isinstance(terms, Terms):
        return terms
    is_list = isinstance(terms, Iterable) and not isinstance(terms, str)
    listed = tuple(terms) if is_list and getattr(terms, "ndim", 1) == 1 else (None,)
    if not all(isinstance(term, str) for term in listed):
        raise UserError("terms must be a list of strings, as in ['soup', 'ice cream']")
    return _remembered(listed)


_remembered = functools.lru_cache(maxsize=4)(Terms)


def _words(text: str) -> Iterator[tuple[str, Span]]:
    for start, end in _WORD.spans(repair(text)):
        if word := _folded(text[start:end]):
            yield word, (start, end)
