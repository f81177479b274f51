"""Class labels: their spellings and their ids."""

import collections
import functools
import logging
import re
from collections.abc import Iterable, Sequence

import numpy as np

from depcnn_jax.errors import UserError

log = logging.getLogger(__name__)

MAX_CLASSES = 1000
_RARE = 10
_WHOLE_FLOAT = re.compile(r"-?\d+\.0")


def label_key(label: str) -> str:
    """Returns what two spellings of a label share. pandas writes 1.0 for 1 if a cell is empty."""
    return label.removesuffix(".0") if _WHOLE_FLOAT.fullmatch(label) else label.casefold()


def name_as_text(name: str) -> str:
    """Returns the words of a class's name, such as `lostCard` or `lost_card`, if it has any."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", name).casefold().strip()
    return words if sum(map(str.isalpha, words)) > 1 else ""


def class_names(labels: Sequence[str], source: str) -> list[str]:
    """Returns the sorted labels. Those with one `label_key` go by their commonest spelling."""
    spellings, counts = collections.defaultdict(list), collections.Counter(labels)
    for label, _ in counts.most_common():
        spellings[label_key(label)].append(label)
    for first, *others in spellings.values():
        if others:
            log.warning("Reading the label %s as %r", " and ".join(map(repr, others)), first)
    if len(spellings) > MAX_CLASSES:
        raise UserError(
            f"{source} has {len(spellings):,} classes, and the limit is "
            f"{MAX_CLASSES:,}; merge some, or name another column with data.label_column"
        )
    return sorted(variants[0] for variants in spellings.values())


def warn_of_rare_classes(labels: Sequence[str], classes: Sequence[str]) -> None:
    counts = np.bincount(class_ids(labels, classes))
    if rare := [f"{name!r} ({n})" for name, n in zip(classes, counts, strict=True) if n < _RARE]:
        shown = ", ".join(rare[:5]) + (", ..." if len(rare) > 5 else "")
        log.warning("Classes with under %d rows are hard to learn and to score: %s", _RARE, shown)


def class_ids(labels: Iterable[str], classes: Sequence[str]) -> list[int]:
    """Numbers labels by `classes`, however they are spelt, with -1 for any other."""
    ids = _ids(tuple(classes))
    return [ids.get(label_key(label), -1) for label in labels]


@functools.lru_cache(maxsize=16)
def _ids(classes: tuple[str, ...]) -> dict[str, int]:
    return {label_key(name): number for number, name in enumerate(classes)}
