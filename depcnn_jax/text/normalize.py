"""One spelling for strings that look the same, and the limit on a text's size."""

import re
import unicodedata

from depcnn_jax.errors import UserError
from depcnn_jax.storage import repair

MAX_CHARACTERS = 100_000

_INVISIBLE_SPACE = re.compile("[\u200b\ufeff]")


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
