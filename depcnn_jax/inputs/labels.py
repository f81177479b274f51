"""Labels: how a file spells classes, sets and numbers, and the classes' ids."""

import ast
import collections
import functools
import json
import logging
import re
from collections.abc import Iterable, Sequence

import numpy as np

from depcnn_jax.inputs.text.normalize import normalize
from depcnn_jax.trees.errors import UserError

log = logging.getLogger(__name__)

# The kinds of label that the package's own tasks have.
CLASSES, SETS, NUMBERS = "classes", "sets", "numbers"
MAX_CLASSES = 1000
SEPARATORS = ";|,"  # Where a file has several, the first separates, and the others are in names.

_RARE = 10
_WHOLE_FLOAT = re.compile(r"-?\d+\.0")
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
_QUOTED = r"""'[^']*'|"[^"]*\""""
_NUMPY_LIST = re.compile(rf"\[({_QUOTED})( ({_QUOTED}))+\]")


def label_key(label: str, exact: bool = False) -> str:
    """Returns what two spellings of a label share. pandas writes 1.0 for 1 if a cell is empty.

    `exact` is the config's `data.exact_labels`, under which no two spellings are one label.
    """
    if exact:
        return label
    return label.removesuffix(".0") if _WHOLE_FLOAT.fullmatch(label) else label.casefold()


def name_as_text(name: str) -> str:
    """Returns the words of a class's name, such as `lostCard` or `lost_card`, if it has any."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", name).casefold().strip()
    return words if sum(map(str.isalpha, words)) > 1 else ""


def class_names(labels: Sequence[str], source: str, exact: bool = False) -> list[str]:
    """Returns the sorted labels. Those with one `label_key` go by their commonest spelling."""
    spellings = collections.defaultdict(list)
    for label, _ in collections.Counter(labels).most_common():
        spellings[label_key(label, exact)].append(label)
    for first, *others in spellings.values():
        if others:
            message = "Reading the label %s as %r; --config.data.exact_labels keeps them apart"
            log.warning(message, " and ".join(map(repr, others)), first)
    if len(spellings) > MAX_CLASSES:
        raise UserError(
            f"{source} has {len(spellings):,} classes, and the limit is "
            f"{MAX_CLASSES:,}; merge some, or name another column with data.label_column"
        )
    return sorted(variants[0] for variants in spellings.values())


def warn_of_rare_classes(ids: Sequence[int], classes: Sequence[str]) -> None:
    counts = np.bincount(ids)
    if rare := [f"{name!r} ({n})" for name, n in zip(classes, counts, strict=True) if n < _RARE]:
        shown = ", ".join(rare[:5]) + (", ..." if len(rare) > 5 else "")
        log.warning("Classes with under %d rows are hard to learn and to score: %s", _RARE, shown)


def class_ids(labels: Iterable[str], classes: Sequence[str], exact: bool = False) -> list[int]:
    """Numbers labels by `classes`, however they are spelt, with -1 for any other."""
    ids = _ids(tuple(classes), exact)
    return [ids.get(label_key(label, exact), -1) for label in labels]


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


@functools.lru_cache(maxsize=16)
def _ids(classes: tuple[str, ...], exact: bool) -> dict[str, int]:
    return {label_key(name, exact): number for number, name in enumerate(classes)}


def _distinct(names: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(filter(None, map(normalize, names))))
