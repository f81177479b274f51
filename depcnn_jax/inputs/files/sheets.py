"""Rows of a user's file, written back with their own columns and those that a command adds."""

import itertools
import json
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from depcnn_jax.inputs.example import Example
from depcnn_jax.inputs.files import outputs
from depcnn_jax.inputs.files.columns import NULL, Column, Dialect, Fields, by_column
from depcnn_jax.inputs.files.csv_tables import write_csv
from depcnn_jax.inputs.files.json_tables import as_json
from depcnn_jax.inputs.files.own_columns import PREFIX
from depcnn_jax.inputs.files.workbooks import write_workbook
from depcnn_jax.support.json_text import repair, to_json

FORMATS = ("csv", "tsv", "xlsx", "jsonl")

Record = dict[str, Any]

_LINE_BREAK = re.compile("\r\n|\r|\n")


class SheetRow(NamedTuple):
    """An example that has kept its `fields`, and its row number."""

    number: int
    example: Example


def numbered(examples: Iterable[Example], form: str) -> Iterator[SheetRow]:
    """Numbers all the records of a file in the format `form`, as a spreadsheet or an editor does.

    A cell of a CSV file may span several lines, and a spreadsheet still shows one row.
    """
    breaks = None
    for example in examples:
        if breaks is None:
            breaks = _line_breaks(name for name, _ in example.fields) if form == "csv" else 0
        yield SheetRow(int(example.place.rpartition(" ")[2]) - breaks, example)
        if form == "csv":
            breaks += _line_breaks(cell for _, cell in example.fields)


def _line_breaks(cells: Iterable[str]) -> int:
    return len(_LINE_BREAK.findall(" ".join(cells)))


class Sheet(NamedTuple):
    """Rows to write.

    Attributes:
        columns: The input's own.
        added: The names of the columns that follow those.
        rows: Each example, with its values for the added columns.
    """

    columns: Sequence[Column]
    added: Sequence[str]
    rows: Sequence[tuple[Example, Sequence[Any]]]

    @property
    def header(self) -> list[str]:
        return _header(self.columns, self.added)

    def own_cells(self, example: Example) -> list[str]:
        return _cells(example, self.columns)

    def records(self) -> list[Record]:
        """Returns the rows as JSON Lines has them."""
        rows = ([*self.own_cells(example), *values] for example, values in self.rows)
        return [*map(json.loads, _json_lines(self.header, rows))]

    def write(self, output: str, form: str) -> None:
        write_table(output, form, self.columns, self.added, self.rows)


def write_table(
    output: str,
    form: str,
    columns: Sequence[Column],
    added: Sequence[str],
    rows: Iterable[tuple[Example, Sequence[Any]]],
) -> None:
    """Writes each record's own cells, and after them its values for the added columns.

    Cells keep their types where the format has them, and CSV keeps the dialect of the input.
    """
    rows = iter(rows)
    first = list(itertools.islice(rows, 1))
    header = _header(columns, added)
    body = ([*_cells(e, columns), *values] for e, values in itertools.chain(first, rows))
    if form == "jsonl":
        with outputs.open_output(output) as file:
            file.writelines(map(repair, _json_lines(header, body)))
    elif form == "xlsx":
        write_workbook(output, itertools.chain([header], body))
    else:
        dialect = next(
            (e.fields.dialect for e, _ in first if isinstance(e.fields, Fields)), Dialect()
        )
        if form == "tsv":
            dialect = dialect._replace(separator="\t", hint="")
        write_csv(output, itertools.chain([header], body), dialect)


def check_output(
    output: str | os.PathLike | None, inputs: Sequence[str], formats: Sequence[str], named: str
) -> tuple[str, str]:
    """Returns an output's path and format, both "" if there is none, or refuses it."""
    if output is None:
        return "", ""
    path = os.fspath(output)
    return path, outputs.check_output(path, inputs, formats, named)


def _header(columns: Sequence[Column], added: Sequence[str]) -> list[str]:
    names = [name for name, _ in columns]
    return [*names, *(_unused(name, names) for name in added)]


def _unused(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name = PREFIX + name
    return name


def _cells(example: Example, columns: Sequence[Column]) -> list[str]:
    cells = by_column(example.fields)
    return [cells.get(column, NULL) for column in columns]


def _json_lines(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> Iterator[str]:
    names: list[str] = []
    for name in header:  # A table may have two columns of one name.
        names.append(_unused(name, names))
    keys = list(map(to_json, names))
    for row in rows:
        members = (f"{key}: {as_json(cell)}" for key, cell in zip(keys, row, strict=True))
        yield f"{{{', '.join(members)}}}\n"
