"""The pool: the distinct unlabelled rows of a file, or a sample of them, in bounded memory."""

import collections
import dataclasses
import heapq
import json
import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from depcnn_jax.inputs.example import Example, plain
from depcnn_jax.inputs.files.reader import Layout, read_examples
from depcnn_jax.inputs.fingerprints import row_fingerprints
from depcnn_jax.inputs.sources import keep_examples, load_examples
from depcnn_jax.inputs.text.copies import text_key
from depcnn_jax.support.prepared import Source
from depcnn_jax.support.progress import progress
from depcnn_jax.trees.errors import UserError
from depcnn_jax.trees.tree import Text, as_string

log = logging.getLogger(__name__)

MAX_ROWS = 20_000
MAX_CHARACTERS = 4_000_000
_MOST_VARIANTS = 5
PART = "unlabelled"


class Pool(NamedTuple):
    """Distinct texts with no labels, in the order of their hashes.

    Attributes:
        rows: How many rows they were drawn from.
        is_sample: Whether those had more distinct texts than the limits allow.
    """

    examples: Sequence[Example]
    rows: int
    is_sample: bool


def read_pool(name: str, layout: Layout, check: Callable[[Text], None]) -> Pool:
    """Reads the texts of a file that is laid out as the labelled ones, or what `prepare` kept."""
    if name.startswith("tfds:"):
        raise UserError(f"{name} is no file; name one that has the texts")
    layout = _for_texts(layout)
    if not Path(name).expanduser().exists() and (size := _size_of(name).recall()):
        return Pool(load_examples(name, PART, layout), *json.loads(size))
    return sample_pool(read_examples(name, layout, need_labels=False), name, check)


def keep_pool(pool: Pool, name: str, layout: Layout) -> None:
    """Keeps what `read_pool` read, for machines that cannot read it."""
    keep_examples(pool.examples, name, PART, _for_texts(layout))
    _size_of(name).record(json.dumps([pool.rows, pool.is_sample]))


def sample_pool(rows: Iterable[Example], name: str, check: Callable[[Text], None]) -> Pool:
    """Keeps one row of each text, and past the limits those with the lowest hashes.

    So a stock message counts once, and the sample is random whatever the order of the file.

    Args:
        check: Refuses a text that cannot be read. Its row is skipped.
    """
    kept: dict[int, Example] = {}
    highest_first: list[int] = []
    count = characters = skipped = 0
    ceiling, first_fault = 2**64, ""
    with progress("Unlabelled rows read", None) as advance:
        for count, row in enumerate(rows, 1):  # noqa: B007
            advance(1)
            if not all(map(plain, row.texts)):
                continue
            try:
                for text in row.texts:
                    check(text)
            except UserError as error:
                skipped, first_fault = skipped + 1, first_fault or f"{row.where}: {error}"
                continue
            if (key := int(row_fingerprints([row])[0])) >= ceiling or key in kept:
                continue
            kept[key] = Example(row.texts, "", row.source, row.place, group=row.group)
            heapq.heappush(highest_first, -key)
            characters += _characters(row)
            while len(kept) > MAX_ROWS or characters > MAX_CHARACTERS:
                ceiling = -heapq.heappop(highest_first)
                characters -= _characters(kept.pop(ceiling))
    if not kept:
        raise UserError(first_fault or f"{name} has no texts; add some, or leave it out")
    if skipped:
        log.warning("Skipped %d unlabelled rows. The first is %s", skipped, first_fault)
    if is_sample := ceiling < 2**64:
        message = "%s has %s rows, and a random %s of its distinct texts stand for them"
        log.warning(message, name, f"{count:,}", f"{len(kept):,}")
    return Pool([*_without_floods(kept[key] for key in sorted(kept))], count, is_sample)


def _without_floods(rows: Iterable[Example]) -> Iterator[Example]:
    """Yields only the first few of the rows that differ in nothing but numbers.

    Short numbers may carry meaning, so these are no copies. But a stock message can have them too.
    """
    seen = collections.Counter[tuple[str, ...]]()
    for row in rows:
        key = tuple(re.sub(r"\d+", "#", text_key(text)) for text in row.texts)
        seen[key] += 1
        if seen[key] <= _MOST_VARIANTS:
            yield row


def _characters(example: Example) -> int:
    return sum(len(as_string(text)) for text in example.texts)


def _for_texts(layout: Layout) -> Layout:
    renamed = {role: layout.columns[role] for role in layout.roles}
    return dataclasses.replace(
        layout, renamed=renamed, decimal_mark="", id_column="", kept_columns=()
    )


def _size_of(name: str) -> Source:
    return Source(f"the size of {name}", str(Path(name).expanduser().absolute()))
