"""Words and phrases that a model can look up, but that cannot be read from its files."""

import binascii
import hashlib
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

HASHED = "\t"  # Starts a hashed term. No word has it, since white space is normalised.
_LONG_NUMBER = 4  # Digits, as in one group of a card number.
_LONGEST_REMEMBERED = 60  # Characters.
_BLANK_HASH = hashlib.blake2b(digest_size=9)  # A copy is quicker to make than a new one.

_T = TypeVar("_T")


def hashed(term: str) -> str:
    r"""Returns the hash that stands for a term. Saved models rely on every detail.

    >>> hashed("diabetes")
    '\tWyTaHXdCe9h3'
    """
    state = _BLANK_HASH.copy()
    state.update(term.encode("utf-8", "surrogatepass"))
    return HASHED + binascii.b2a_base64(state.digest(), newline=False).decode()


def stored_form(term: str, is_rare: bool) -> str | None:
    """Returns a term as a model keeps it: a common one as it is, and a rare one hashed.

    A rare term with a long number is not kept, since trying every number would undo its hash.
    """
    if not is_rare:
        return term
    return None if sum(map(str.isdecimal, term)) >= _LONG_NUMBER else hashed(term)


class _Memo(dict):
    __slots__ = ("_function", "_most")

    def __init__(self, function: Callable[[str], Any], most: int) -> None:
        self._function, self._most = function, most

    def __missing__(self, term: str) -> Any:
        value = self._function(term)
        if len(self) >= self._most:
            self.clear()
        if len(term) <= _LONGEST_REMEMBERED:
            self[term] = value
        return value


def remembering(function: Callable[[str], _T], most: int) -> Callable[[str], _T]:
    """Caches a function of a term, in bounded memory however long some terms are.

    A hit is a plain look-up in a dict, which takes half the time of `functools.lru_cache`.
    """
    return _Memo(function, most).__getitem__


class TermTable:
    """Looks terms up in a mapping whose keys are their stored forms. An absent one gives None."""

    get: Callable[[str], Any]

    def __init__(self, stored: Mapping[str, Any]) -> None:
        def get(term: str) -> Any:
            return stored[term] if term in stored else stored.get(hashed(term))

        self._stored = stored
        has_hashed = any(term.startswith(HASHED) for term in stored)
        self.get = remembering(get, 16_000) if has_hashed else stored.get

    def __reduce__(self) -> tuple:
        return TermTable, (self._stored,)
