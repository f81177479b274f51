"""Readers for GloVe, word2vec and fastText files."""

import itertools
import re
from collections.abc import Iterator
from typing import IO

import numpy as np
from jaxtyping import Float

from depcnn_jax.inputs.text.lines import decode_lines
from depcnn_jax.trees.errors import UserError

# A vector, and the words that share it.
Entry = tuple[list[str], Float[np.ndarray, " dim"]]

_HEADER = re.compile(r"\s*(\d+)\s+(\d+)\s*", re.ASCII)
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_FASTTEXT_MAGIC = (793712314).to_bytes(4, "little")


def read_text_vectors(file: IO[bytes], name: str) -> Iterator[Entry]:
    """Reads lines of a word and its numbers, after an optional line with the count and width."""
    numbered = enumerate(decode_lines(file, name, "utf-8", "save it as UTF-8"), 1)
    lines = ((n, line.replace("\t", " ").rstrip(" \r\n")) for n, line in numbered if line.strip())
    first = next(lines, None)
    if first is None:
        return
    if header := _HEADER.fullmatch(first[1]):
        promised, width = int(header[1]), int(header[2])
    else:
        fields = _fields(first[1])[1:]
        promised = 0
        width = len(list(itertools.takewhile(_NUMBER.fullmatch, reversed(fields))))
        lines = (line for line in itertools.chain([first], lines))

    count = 0
    for number, line in lines:
        count += 1
        fields = _fields(line)
        word, numbers = fields[:-width], fields[-width:]
        try:
            # A word may hold spaces, but one that ends in a number is a vector that is too wide.
            if not word or (len(word) > 1 and _NUMBER.fullmatch(word[-1])):
                raise ValueError
            vector = _finite(np.array(numbers, np.float32))
        except ValueError:
            raise UserError(
                f"{name}, line {number}: expected a word and {width or 'its'} finite numbers"
                f"{', as line 1 sets' if number > 1 else ''}; mend or remove the line"
            ) from None
        yield [" ".join(word)], vector
    if count < promised:
        raise UserError(
            f"{name} has {count:,} vectors, but its first line promises {promised:,}; "
            "fetch it again, or correct that line"
        )


def read_binary_vectors(file: IO[bytes], name: str) -> Iterator[Entry]:
    """Reads word2vec's binary format."""
    first = file.readline(100)
    if first.startswith(_FASTTEXT_MAGIC):
        raise UserError(f"{name} is a whole fastText model; use the .vec file that comes with it")
    header = _HEADER.fullmatch(first.decode("latin-1"))
    if not header:
        raise UserError(f"{name} is not in word2vec's binary format; if it is text, name it .txt")
    count, width = int(header[1]), int(header[2])
    for number in range(1, count + 1):
        word = b"".join(iter(lambda: file.read(1) or b" ", b" ")).lstrip(b"\n")
        try:
            vector = _finite(np.frombuffer(file.read(4 * width), "<f4", count=width))
        except ValueError:
            raise UserError(
                f"{name}: vector {number:,} of {count:,} is cut short or damaged; fetch it again"
            ) from None
        # word2vec cuts long words by bytes, at times within a character.
        yield [word.decode(errors="replace")], vector


def _fields(line: str) -> list[str]:
    # Not `split()`: a no-break space belongs to its word.
    return list(filter(None, line.split(" ")))


def _finite(vector: Float[np.ndarray, " dim"]) -> Float[np.ndarray, " dim"]:
    if not np.isfinite(vector).all():
        raise ValueError
    return vector
