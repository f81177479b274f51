"""Which texts are copies of one text, and which terms only one text has."""

import functools
import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeVar

from depcnn_jax.inputs.text.identifiers import mask_identifiers
from depcnn_jax.inputs.text.marks import as_tagged
from depcnn_jax.inputs.text.normalize import Cleanup
from depcnn_jax.trees.tree import Text, Tree

_CLEANUP = Cleanup(plain_spelling=True, lowercase=True)
_SPACED_MARK = re.compile(r" ?([-@./:?=&%+#~,'_;!]) ?")
_NUMBER = re.compile(r"[\d#]+")

_Term = TypeVar("_Term", bound=Hashable)


def text_key(text: Text) -> str:
    """Returns what a text's copies share, whatever their case, spacing, stops and identifiers.

    Splits and saved models rely on every detail. A text of identifiers alone keeps them.
    Rows that mark different spans of one sentence are no copies.

    >>> text_key("Lost my card. Ref 123456") == text_key("lost my card , ref 654321!")
    True
    """
    # Our tables put an apostrophe before a text such as "@bank hello", and may be trained on.
    cleaned = _CLEANUP(as_tagged(text)).lstrip("' ")
    masked = mask_identifiers(cleaned)
    letter, space_or_stop = _patterns()
    return space_or_stop.sub("", masked) if letter.search(masked) else cleaned.replace(" ", "")


@functools.cache
def _patterns() -> tuple[Any, Any]:
    import regex  # Only training compares texts, so an export can do without it.

    return regex.compile(r"\p{L}"), regex.compile(r"[ \p{Terminal_Punctuation}…]")


def rare_terms(trees: Sequence[Tree], terms_of: Callable[[int], Iterable[_Term]]) -> set[_Term]:
    """Returns the terms that only one text has. Its copies and its phrases count as that text.

    Args:
        terms_of: Gives the terms of the tree at a place.
    """
    key_of = {words: wording(words) for words in {tree.words for tree in trees}}
    keys = [key_of[tree.words] for tree in trees]
    longest_with: dict[_Term, str] = {}
    common: set[_Term] = set()
    for place in sorted(range(len(keys)), key=lambda place: -len(keys[place])):
        key = keys[place]
        for term in set(terms_of(place)) - common:
            if key not in longest_with.setdefault(term, key):
                common.add(term)
    return longest_with.keys() - common


def rare_words(trees: Sequence[Tree]) -> set[str]:
    """Returns the lower-cased words that only one text has.

    >>> texts = ["my name is Ann , ref 12345", "my name is Ann , ref 67890", "my name is Bo"]
    >>> sorted(rare_words([Tree.chain(tuple(text.split())) for text in texts]))
    [',', '12345', '67890', 'ann', 'bo', 'ref']
    """
    return rare_terms(trees, lambda place: trees[place].word_set)


def wording(words: Sequence[str]) -> str:
    """Returns what a parsed text shares with its copies, and with those that differ in a number.

    >>> wording("Ann is in room 12".split()) == wording("ann is in room 7 .".split())
    True
    """
    # The links and addresses that a parser has split are put together, so that they are masked.
    key = text_key(_SPACED_MARK.sub(r"\1", " ".join(filter(None, words))))
    return _NUMBER.sub("#", key) if any(map(str.isalpha, key)) else key
