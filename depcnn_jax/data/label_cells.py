"""How a file's cell spells a set of labels or a number."""

import ast
import json
import re
from collections.abc import Sequence

from depcnn_jax.text.normalize import normalize

# The kinds of label that the package's own tasks have.
CLASSES, SETS, NUMBERS = "classes", "sets", "numbers"

SEPARATORS = ";|,"  # Where a file has several, the first separates, and the others are in names.
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
_QUOTED = r"""'[^']*'|"[^"]*\""""
_NUMPY_LIST = re.compile(rf"\[({_QUOTED})( ({_QUOTED}))+\]")


def as_list(cell: str) -> list[str] | None:
    """Reads a list as JSON, Python or NumPy prints it. Anything else gives None.

    >>> as_list('["a", 7]'), as_list("['a', 'b']"), as_list("['a' 'b']"), as_list("[urgent]")
    (['a', '7'], ['a', 'b'], ['a', 'b'], None)
    """
    if not (cell.startswith("[") and cell.endswith("]")):
        return None
    if _NUMPY_LIST.fullmatch(cell):  # Python would join the strings.
        cell = f"[{', '.join(re.findall(_QUOTED, cell))}]"
    for read in (json.loads, ast.literal_eval):
        try:
            items = read(cell)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
        if all(isinstance(item, str | int | float) for item in items):
            return _distinct(list(map(str, items)))
    return None


def separator_of(cells: Sequence[str]) -> str:
    """Returns the first of `SEPARATORS` that a cell has outside a list, or else ""."""
    bare = "".join(cell for cell in set(cells) if as_list(cell) is None)
    return next((separator for separator in SEPARATORS if separator in bare), "")


def as_set(cell: str, separator: str) -> list[str]:
    """Returns the distinct names in a list, or between separators."""
    if (items := as_list(cell)) is not None:
        return items
    return _distinct(cell.split(separator) if separator else [cell])


def as_number(cell: str) -> float | None:
    """Reads digits with a decimal point or comma. Anything else, such as `nan`, gives None."""
    cell = cell.replace("\N{MINUS SIGN}", "-")
    return float(cell.replace(",", ".")) if _NUMBER.fullmatch(cell) else None


def _distinct(names: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(filter(None, map(normalize, names))))
