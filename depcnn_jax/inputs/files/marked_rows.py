"""The marks of a file's rows: their span columns, and the rows whose marks cannot be used."""

import collections
import dataclasses
import itertools
import logging
from collections.abc import Iterable, Iterator

from depcnn_jax.inputs.example import Example
from depcnn_jax.inputs.files.columns import Row, column_key, escaped, find_columns, is_null
from depcnn_jax.inputs.text.marks import BadlyMarked, check_spans, count_spans
from depcnn_jax.inputs.text.span_columns import SPAN_COLUMNS, tagged_text
from depcnn_jax.trees.errors import UserError
from depcnn_jax.trees.tree import as_string

log = logging.getLogger(__name__)

_HEAD = 1000  # The rows that settle how many spans a file marks.
_FEW_ROWS, _FEW_SHARE = 3, 0.05  # More bad rows than both are a fault of the whole file.
_MOST_NAMED = 5


def marked_text(row: Row, name: str, text_column: str, has_escapes: bool) -> str:
    """Returns a row's text, with tags for any spans that its columns give."""
    place, *places = find_columns(row.header, name, (), [text_column, *SPAN_COLUMNS])
    cells = {
        column: row.cells[n]
        for column, n in zip(SPAN_COLUMNS, places, strict=True)
        if n is not None and n < len(row.cells) and n != place and not is_null(row.cells[n])
    }
    if place is None or not row.wanted[0]:
        return row.wanted[0]
    text = row.cells[place]  # Which has the leading spaces that offsets count.
    return tagged_text(text, cells, has_escapes and escaped(text) != text)


def warn_of_span_column(row: Row, name: str) -> None:
    """For a task of whole texts, points out a column that quotes a part of the row's text."""
    for column, cell in zip(row.header, row.cells, strict=False):
        if column_key(column) in ("span", "aspect") and cell and cell in row.wanted[0]:
            message = (
                "%s: the column %r is not read; if each label is about those words, name it span "
                "and use --config=classify_spans"
            )
            log.warning(message, name, column)


def with_checked_marks(examples: Iterable[Example]) -> Iterator[Example]:
    """Makes a text `BadlyMarked` unless it marks as many spans as most of the first rows do."""
    examples = iter(examples)
    head = list(itertools.islice(examples, _HEAD))
    counts = collections.Counter(filter(None, map(_count, head)))
    usual = max(counts, key=counts.__getitem__, default=0)
    for example in itertools.chain(head, examples):
        usual = usual or _count(example)
        string = as_string(example.text)
        try:
            if string.strip():
                check_spans(example.text, usual or 1)
        except UserError as error:
            example = dataclasses.replace(example, texts=(BadlyMarked.of(string, str(error)),))
        yield example


def _count(example: Example) -> int:
    try:
        return count_spans(example.text)
    except UserError:
        return 0


def is_badly_marked(example: Example) -> bool:
    return isinstance(example.text, BadlyMarked)


def without_bad_marks(examples: Iterable[Example], name: str) -> Iterator[Example]:
    """Skips labelled rows with bad marks. At the end, counts a few, and refuses more."""
    rows, bad, faults = 0, 0, []
    for example in examples:
        rows += bool(example.label)
        if not (example.label and isinstance(example.text, BadlyMarked)):
            yield example
        elif (bad := bad + 1) <= _MOST_NAMED:
            faults.append((example.place, example.text.fault))
    if not bad:
        return
    place, fault = faults[0]
    if 2 * bad > rows or bad > max(_FEW_ROWS, _FEW_SHARE * rows):
        raise UserError(f"{name}, {place}: {fault} ({bad:,} of {rows:,} rows have bad marks)")
    places = ", ".join(place for place, _ in faults) + (", ..." if bad > _MOST_NAMED else "")
    log.warning("%s: skipped %d rows with bad marks (%s). On %s, %s", name, bad, places, *faults[0])
