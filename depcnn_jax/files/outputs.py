"""Writes results: as JSON Lines or as a table, to a file or to standard output."""

import collections
import contextlib
import csv
import os
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

from depcnn_jax.support.errors import UserError, check_choice
from depcnn_jax.support.storage import atomic, check_writable, json_line, repair
from depcnn_jax.text.example import Example

_KNOWN = ("jsonl", "json", "csv", "tsv", "html", "xlsx", "xls", "ods", "parquet", "gz")
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?[.,]?\d[\d.,]*([eE][+-]?\d+|%)?")

# A column's name, and how many earlier columns have the same.
Column = tuple[str, int]


def check_output(
    output: str, inputs: Sequence[str], formats: Sequence[str], named: str = ""
) -> str:
    """Returns the output's format: the named one, that of its extension, or else the first.

    Refuses an output that could not be written, or that would replace an input.
    """
    if named:
        check_choice("output format", named, formats)
    if output == "-":
        return named or formats[0]
    path = Path(output).expanduser()
    if output.endswith(("/", os.sep)) or (path.exists() and not path.is_file()):
        raise UserError(f"cannot write {output}, which is no file; name one, or use -")
    check_writable(path.resolve().parent, "--output")
    for source in (Path(name).expanduser() for name in inputs):
        if path.exists() and source.exists() and path.samefile(source):
            raise UserError(f"{path} is the input too, and would be lost; name another output")
    extension = path.suffix.lower().removeprefix(".")
    if extension in _KNOWN and extension not in formats:
        raise UserError(
            f"cannot write .{extension} files; name the output .{' or .'.join(formats)}"
        )
    return named or (extension if extension in formats else formats[0])


@contextlib.contextmanager
def open_output(output: str) -> Iterator[IO[str]]:
    """Opens standard output for `-`, or else a file that appears whole or not at all."""
    if output == "-":
        yield sys.stdout
        return
    # Resolved, so that a link's target gets the result and the link stays.
    with (
        atomic(Path(output).expanduser().resolve()) as scratch,
        scratch.open("w", encoding="utf-8", newline="") as file,
    ):
        yield file


def write_records(output: str, records: Iterable[dict[str, Any]]) -> None:
    with open_output(output) as file:
        file.writelines(map(json_line, records))


def input_columns(examples: Iterable[Example]) -> list[Column]:
    """Returns every column of some records, in the order in which they first appear."""
    return list({column: None for example in examples for column in by_column(example)})


def write_table(
    output: str,
    form: str,
    columns: Sequence[Column],
    added: Sequence[str],
    rows: Iterable[tuple[Example, Sequence[Any]]],
) -> None:
    """Writes each record's own cells, and after them its values for the added columns."""
    known = set(columns)
    with open_output(output) as file:
        table = csv.writer(file, "excel-tab" if form == "tsv" else "excel")
        table.writerow(map(as_text, header(columns, added)))
        for example, values in rows:
            cells = by_column(example)
            if late := [name for name, _ in cells.keys() - known]:
                raise UserError(
                    f"{example.where}: the column {late[0]!r} is new, and the header is written; "
                    "read the records from a file, or write JSON Lines"
                )
            table.writerow(map(as_text, [*(cells.get(column) for column in columns), *values]))


def header(columns: Sequence[Column], added: Sequence[str]) -> list[str]:
    names = [name for name, _ in columns]
    return [*names, *(unused(name, names) for name in added)]


def without_apostrophe(cell: str) -> str:
    """Undoes `as_text`."""
    return cell[1:] if cell.startswith("'") and as_text(cell[1:]) == cell else cell


def as_text(value: Any) -> str:
    """Puts an apostrophe before what a spreadsheet would run as a formula."""
    cell = "" if value is None else repair(str(value))
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell


def by_column(example: Example) -> dict[Column, str]:
    seen = collections.Counter[str]()
    cells = {}
    for name, cell in example.fields:
        cells[name, seen[name]] = cell
        seen[name] += 1
    return cells


def unused(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name = f"new_{name}"
    return name
