"""Opens users' text files."""

import contextlib
import gzip
import io
import os
import re
import select
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, cast

from depcnn_jax.support.errors import brief
from depcnn_jax.trees.errors import UserError

# Without a byte-order mark, UTF-16 passes for UTF-8 with a NUL after every letter.
_BARE_UTF16 = re.compile("\0?([^\0]\0){3}")


def suffix(path: str | Path) -> str:
    """Returns the extension that tells a file's format, lower-cased and past any `.gz`."""
    return Path(str(path).lower().removesuffix(".gz")).suffix


@contextlib.contextmanager
def open_bytes(path: str | Path) -> Iterator[IO[bytes]]:
    """Opens a file, gzipped if its name says so. `-` is standard input."""
    try:
        if path == "-":
            yield open(sys.stdin.fileno(), "rb", closefd=False)  # noqa: SIM115
        else:
            opener = gzip.open if str(path).lower().endswith(".gz") else open
            with opener(Path(path).expanduser(), "rb") as file:
                yield cast(IO[bytes], file)
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or brief(error)
        raise UserError(f"cannot read {path} ({cause}); check the path and the file") from None


def would_wait(path: str) -> bool:
    """Tells whether the path is standard input, and its writer has nothing more for now."""
    return path == "-" and os.name == "posix" and not select.select([sys.stdin], [], [], 0)[0]


def decode_lines(file: IO[bytes], name: str, encoding: str, remedy: str) -> Iterator[str]:
    """Yields lines with their endings. Only LF, CRLF and CR end a line."""
    number = 0
    try:
        # Bad bytes are let through as surrogates, so that the error can name their line.
        with io.TextIOWrapper(file, encoding, "surrogateescape", newline="") as lines:
            for line in lines:
                line.encode()
                if number == 0 and _BARE_UTF16.match(line):
                    raise UnicodeError
                number += 1
                yield line.removeprefix("\ufeff")
    except LookupError:
        raise UserError(f"unknown encoding {encoding!r}; try utf-8, cp1252 or utf-16") from None
    except UnicodeError:
        raise UserError(
            f"{name}, line {number + 1}: the text is not {encoding}; {remedy}"
        ) from None
