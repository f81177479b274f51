"""Streams a command's input, and finds the columns that its output keeps. It needs no JAX."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from depcnn_jax.inputs.example import Example
from depcnn_jax.inputs.files import outputs
from depcnn_jax.inputs.files.columns import HEAD, Column, by_column
from depcnn_jax.inputs.files.marked_rows import is_badly_marked
from depcnn_jax.inputs.files.own_columns import OwnColumns
from depcnn_jax.inputs.files.reader import Layout, read_examples
from depcnn_jax.inputs.parsers.base import Parser
from depcnn_jax.support.errors import located
from depcnn_jax.trees.errors import UserError

RESULT_FORMATS = ("jsonl", "csv", "tsv", "xlsx")


def read_checked(parsers: Sequence[Parser], path: str, layout: Layout) -> Iterator[Example]:
    """Streams a file's examples, after checking that each of the parsers can take their texts."""
    # Reading is quick beside parsing, so a fault in the last row is found before the slow work.
    if is_rereadable(path):
        for _ in checked_examples(parsers, path, layout):
            pass
    return checked_examples(parsers, path, layout)


def checked_examples(
    parsers: Sequence[Parser], path: str, layout: Layout, need_labels: bool = False
) -> Iterator[Example]:
    for example in read_examples(path, layout, need_labels=need_labels):
        is_skipped = need_labels and is_badly_marked(example)  # As `complete` will report.
        with located(example.where):
            for parser, text in itertools.product(parsers, () if is_skipped else example.texts):
                parser.check_text(text)
        yield example


def is_rereadable(path: str) -> bool:
    """A missing file counts too, since reading it gives the right error."""
    if path == "-":
        return False
    file = Path(path).expanduser()
    return file.is_file() or not file.exists()


def table_columns(
    path: str, layout: Layout, examples: Iterator[Example], replaced: OwnColumns
) -> tuple[list[Column], Iterator[Example]]:
    """Returns the columns that a table of results keeps from its input, and the same examples."""
    # JSON records can differ in their keys. A stream has only its start to tell them by.
    head = list(itertools.islice(examples, 1 if layout.format_of(path) == "lines" else HEAD))
    if is_rereadable(path):
        columns = outputs.input_columns(read_examples(path, layout, need_labels=False), replaced)
    else:
        columns, examples = outputs.input_columns(head, replaced), _like(head, examples)
    roles = [(layout.columns[role], 0) for role in layout.roles]
    return columns or roles, itertools.chain(head, examples)


def _like(head: Sequence[Example], examples: Iterable[Example]) -> Iterator[Example]:
    """Refuses a record with a column that the start of its stream did not have."""
    known = {column for example in head for column in by_column(example.fields)}
    for example in examples:
        if late := [name for name, _ in by_column(example.fields).keys() - known]:
            raise UserError(
                f"{example.where}: the column {late[0]!r} is new, and the header is written; "
                "read the records from a file, or write JSON Lines"
            )
        yield example
