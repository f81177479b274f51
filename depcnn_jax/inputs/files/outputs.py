"""Checks and opens an output, which is a file or standard output."""

import contextlib
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

from depcnn_jax.inputs.example import Example
from depcnn_jax.inputs.files.columns import Column, by_column, escaped
from depcnn_jax.inputs.files.own_columns import OwnColumns
from depcnn_jax.support.json_text import json_line, repair
from depcnn_jax.support.storage import atomic, check_writable
from depcnn_jax.trees.errors import UserError, check_choice

_KNOWN = ("jsonl", "json", "csv", "tsv", "html", "xlsx", "xls", "ods", "parquet", "gz")


def check_output(
    output: str, inputs: Sequence[str], formats: Sequence[str], named: str = ""
) -> str:
    """Returns the output's format: the named one, that of its extension, or else the first.

    Refuses an output that could not be written, or that would replace an input.
    """
    if named:
        check_choice("output format", named, formats)
    if output == "-":
        if named == "xlsx":
            raise UserError("a workbook cannot go to standard output; name a file with --output")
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
def open_output(output: str, encoding: str = "utf-8") -> Iterator[IO[str]]:
    """Opens a file that appears whole or not at all, or for `-` standard output, in UTF-8."""
    if output == "-":
        sys.stdout.write("\ufeff" if encoding == "utf-8-sig" else "")
        yield sys.stdout
        return
    # Resolved, so that a link's target gets the result and the link stays.
    with (
        atomic(Path(output).expanduser().resolve()) as scratch,
        scratch.open("w", encoding=encoding, newline="") as file,
    ):
        try:
            yield file
        except UnicodeEncodeError as error:
            raise UserError(
                f"{output} keeps the input's encoding, {encoding}, which has no "
                f"{error.object[error.start]!r}; name the output .xlsx, or save the input as UTF-8"
            ) from None


def write_records(output: str, records: Iterable[dict[str, Any]]) -> None:
    with open_output(output) as file:
        file.writelines(map(json_line, records))


def input_columns(examples: Iterable[Example], replaced: OwnColumns) -> list[Column]:
    """Returns the columns of some records, but for those that the command will write anew."""
    columns = replaced.among(by_column(example.fields) for example in examples)
    return [column for column, is_own in columns.items() if not is_own]


def as_text(value: Any) -> str:
    """Spells a value as a cell of a CSV file, which no spreadsheet runs as a formula."""
    cell = "" if value is None else str(value)
    is_plain = cell.isascii() and cell[:1].isalnum()  # As nearly all are, which saves two searches.
    return cell if is_plain else escaped(repair(cell))
