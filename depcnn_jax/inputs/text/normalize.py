"""One spelling for strings that look the same, and the limit on a text's size."""

import re
import unicodedata
from typing import NamedTuple

from depcnn_jax.support.json_text import repair
from depcnn_jax.trees.errors import UserError

MAX_CHARACTERS = 100_000

# A normalised string, or the normalised words of one sentence.
Sentence = str | tuple[str, ...]

_INVISIBLE_SPACE = re.compile("[\u200b\ufeff]")
_PLAIN = str.maketrans(
    dict.fromkeys("\u2018\u2019\u201a\u201b\u02bc\u00b4\u2032", "'")
    | dict.fromkeys("\u201c\u201d\u201e\u201f", '"')
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-")
    # Soft hyphens, word joiners, marks of direction and emoji's variation selectors.
    | dict.fromkeys("\u00ad\u2060\u200e\u200f\u202a\u202b\u202c\u202d\u202e", "")
    | dict.fromkeys("\u2066\u2067\u2068\u2069\ufe0e\ufe0f", "")
)


class Cleanup(NamedTuple):
    r"""What a model does to a string before it is parsed. Stored models rely on every detail.

    >>> Cleanup(plain_spelling=True, lowercase=True)("It\u2019s my \uff23\uff41\u00adrd")
    "it's my card"
    """

    plain_spelling: bool = False
    lowercase: bool = False

    def __call__(self, string: str) -> str:
        return self.folded(self.cased(string))

    def cased(self, string: str) -> str:
        """Takes every step but the last, which is `folded`."""
        string = normalize(string)
        if self.plain_spelling and not string.isascii():
            plain = unicodedata.normalize("NFKC", string.translate(_PLAIN)).translate(_PLAIN)
            string = normalize(plain) or string  # What is not empty stays so.
        return string

    def folded(self, string: str) -> str:
        if self.lowercase:  # Folding can take an accent apart.
            string = string.lower() if string.isascii() else normalize(string.casefold())
        return string


def normalize(string: str) -> str:
    r"""Composes accents, and turns each run of white space of any kind into one space.

    >>> normalize(" cafe\u0301\u00a0au\tlait ")
    'café au lait'
    """
    if not string.isascii():
        string = unicodedata.normalize("NFC", _INVISIBLE_SPACE.sub(" ", repair(string)))
    return " ".join(string.split())


def check_size(string: str) -> None:
    if len(string) > MAX_CHARACTERS:
        raise UserError(
            f"the text has {len(string):,} characters, and the limit is {MAX_CHARACTERS:,}; "
            "shorten or split it"
        )
