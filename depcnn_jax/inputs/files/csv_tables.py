"""Reads named columns from CSV and TSV, as people and spreadsheets save them, and writes both."""

import contextlib
import csv
import functools
import itertools
import re
import types
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from depcnn_jax.inputs.files.columns import HEAD, Dialect, Row, filled, find_header, unescaped
from depcnn_jax.inputs.files.outputs import as_text, open_output
from depcnn_jax.inputs.text.lines import suffix
from depcnn_jax.trees.errors import UserError

_MAX_CELL = 10_000_000
_BREAKS = re.compile(r"[\t\r\n]+")
_RAW_TSV = "if the file's quotes are plain text, set the format to raw_tsv"


def read_csv(
    lines: Iterator[str],
    name: str,
    required: Sequence[str],
    optional: Sequence[str],
    raw_tsv: bool = False,
) -> Iterator[Row]:
    """Reads the rows under the header. In `raw_tsv`, tabs separate and quotes are plain text."""
    csv.field_size_limit(max(csv.field_size_limit(), _MAX_CELL))
    head = list(itertools.islice(lines, HEAD))
    if not filled(head):
        return
    separators = "\t,;|" if suffix(name) == ".tsv" else ",;\t|"  # A tie goes to the first.
    if raw_tsv:
        separators = "\t"
    quoting: Any = csv.QUOTE_NONE if raw_tsv else csv.QUOTE_MINIMAL
    reader = functools.partial(csv.reader, quoting=quoting, skipinitialspace=True)
    tops = {separator: _records(reader(head, delimiter=separator)) for separator in separators}
    headers = {s: find_header(list(top.values()), required, optional) for s, top in tops.items()}
    separator, header = max(headers.items(), key=lambda choice: choice[1].merit)
    places = header.places(name, required, optional)
    width = len(header.cells)
    end, with_unnamed = list(tops[separator].items())[header.number - 1]
    names = list(map(unescaped, header.cells))
    dialect = _dialect(head[:end], separator, suffix(name))._replace(is_raw=raw_tsv)
    # In `text, label` the spaces belong to the separators, and under `text,label` to the cells.
    is_spaced = 0 < head[end - 1].count(f"{separator} ") >= width - 1
    behind, ahead = itertools.tee(itertools.chain(head[end:], lines))
    rows = reader(ahead, delimiter=separator, strict=True)
    while True:
        number = end + rows.line_num + 1
        try:
            cells = next(rows)
            if separator == "\t" and _are_rows_run_together(cells, width):
                raise csv.Error("it joins lines that each look like a row")
        except StopIteration:
            return
        except csv.Error as error:
            remedy = (
                'put the whole cell in quotes, with no space after, and "" for each quote in it'
            )
            raise UserError(
                f"{name}, line {number}: a quote is out of place, or a cell is too long ({error}); "
                + (_RAW_TSV if separator == "\t" else remedy)
            ) from None
        record = list(itertools.islice(behind, end + rows.line_num + 1 - number))
        if filled(cells[width:]) and len(cells) > len(with_unnamed):
            raise UserError(
                f"{name}, line {number}: {len(cells)} cells under a header of {width}; "
                f"put quotes around a cell that holds {separator!r}"
            )
        # In a table of one column, `""` is how an empty text is written.
        if filled(cells) or len(cells) == width == 1:
            row = Row.pick(number, places, names, list(map(unescaped, cells)))
            whole = cells if is_spaced else _with_spaces(cells, record, separator, quoting)
            yield row._replace(cells=list(map(unescaped, whole)), dialect=dialect)


def write_csv(output: str, rows: Iterable[Sequence[Any]], dialect: Dialect) -> None:
    """Writes no cell as a formula."""
    with open_output(output, dialect.encoding) as file:
        file.write(dialect.hint)
        if dialect.is_raw and dialect.separator == "\t":
            for row in rows:  # Only an added cell can hold a tab or a line break.
                cells = (_BREAKS.sub(" ", as_text(cell)) for cell in row)
                file.write("\t".join(cells) + dialect.newline)
            return
        # `csv` quotes only the line breaks that its own ending has, so it is given both.
        lines = types.SimpleNamespace(write=lambda line: file.write(line[:-2] + dialect.newline))
        quoting: Any = csv.QUOTE_ALL if dialect.quotes_all else csv.QUOTE_MINIMAL
        table = csv.writer(lines, delimiter=dialect.separator, quoting=quoting)
        table.writerows(map(as_text, row) for row in rows)


def _dialect(top: Sequence[str], separator: str, extension: str) -> Dialect:
    """Returns that of a file's lines down to its header, for a result that is named .csv."""
    header = top[-1].rstrip("\r\n")
    newline = top[-1][len(header) :] or Dialect().newline
    quotes_all = header.startswith('"') and header.endswith('"')
    if separator == "\t" and extension != ".csv":
        return Dialect(",", newline, quotes_all)
    return Dialect(separator, newline, quotes_all, top[0] if top[0].startswith("sep=") else "")


def _with_spaces(cells: list[str], record: list[str], separator: str, quoting: Any) -> list[str]:
    """Gives back the leading spaces of unquoted cells, which were skipped to look for a quote."""
    unskipped = next(csv.reader(record, delimiter=separator, quoting=quoting), [])
    if len(unskipped) != len(cells):
        return cells
    pairs = zip(cells, unskipped, strict=True)
    return [whole if whole.lstrip(" ") == cell else cell for cell, whole in pairs]


def _records(rows: Any) -> dict[int, list[str]]:
    """Returns the cells of each record, by the line that it ends on."""
    records = {}
    with contextlib.suppress(csv.Error):  # The strict reading reports it, with its line.
        for cells in rows:
            records[rows.line_num] = cells
    return records


def _are_rows_run_together(cells: Sequence[str], width: int) -> bool:
    """Many TSV files use no quoting, and then two stray quotes would swallow the rows between."""
    lines = [line for line in "\t".join(cells).replace("\r", "\n").split("\n") if line.strip(" ")]
    return len(lines) > 1 and width > 1 and all(line.count("\t") == width - 1 for line in lines)
