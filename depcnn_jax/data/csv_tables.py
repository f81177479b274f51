"""Reads named columns from CSV and TSV, as people and spreadsheets save them."""

import csv
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from depcnn_jax.data.columns import HEAD, Row, column_key, find_columns
from depcnn_jax.errors import UserError
from depcnn_jax.text.lines import suffix

_MAX_CELL = 10_000_000
_RAW_TSV = "if the file's quotes are plain text, set the format to raw_tsv"


class _Header(NamedTuple):
    line: int
    separator: str
    cells: list[str]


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
    if not _filled(head):
        return
    separators = "\t" if raw_tsv else "\t,;|" if suffix(name) == ".tsv" else ",;\t|"
    header = _find_header(head, separators, required)
    places, width = find_columns(header.cells, name, required, optional), len(header.cells)
    rows = csv.reader(
        itertools.chain(head[header.line :], lines),
        delimiter=header.separator,
        quoting=csv.QUOTE_NONE if raw_tsv else csv.QUOTE_MINIMAL,
        skipinitialspace=True,
        strict=True,
    )
    while True:
        number = header.line + rows.line_num + 1
        try:
            cells = next(rows)
            if header.separator == "\t" and _are_rows_run_together(cells, width):
                raise csv.Error("it joins lines that each look like a row")
        except StopIteration:
            return
        except csv.Error as error:
            remedy = 'put the cell in quotes and write each quote inside it as ""'
            raise UserError(
                f"{name}, line {number}: a quote is out of place, or a cell is too long ({error}); "
                + (_RAW_TSV if header.separator == "\t" else remedy)
            ) from None
        if _filled(cells[width:]):
            raise UserError(
                f"{name}, line {number}: {len(cells)} cells under a header of {width}; "
                f"put quotes around a cell that holds {header.separator!r}"
            )
        # In a table of one column, `""` is how an empty text is written.
        if _filled(cells) or len(cells) == width == 1:
            yield number, [cells[i] if i is not None and i < len(cells) else "" for i in places]


def _find_header(head: Sequence[str], separators: str, required: Sequence[str]) -> _Header:
    """Returns the first line with the required names, or else the likeliest, for the error."""
    wanted = set(map(column_key, required))

    def merit(header: _Header) -> tuple[int, int]:
        return len(wanted & set(map(column_key, header.cells))), len(header.cells)

    candidates = []
    above: list[str] = []  # The lines since the last blank one.
    for number, line in enumerate(head, 1):
        header = max((_Header(number, s, _split(line, s)) for s in separators), key=merit)
        while header.cells and not header.cells[-1].strip():  # Trailing separators add no column.
            header.cells.pop()
        if not header.cells or line.startswith("sep="):
            above = []
            continue
        # One name alone may be a data cell. A header is wider than the title above it.
        widest_above = max((_filled(_split(a, header.separator)) for a in above), default=0)
        if len(wanted) > 1 or widest_above < _filled(header.cells):
            if merit(header)[0] == len(wanted):
                return header
            candidates.append(header)
        above.append(line)
    return max(
        candidates,
        key=lambda header: (merit(header)[0], len(header.cells) > 1),
        default=_Header(0, separators[0], []),
    )


def _split(line: str, separator: str) -> list[str]:
    return next(csv.reader([line[:_MAX_CELL]], delimiter=separator, skipinitialspace=True))


def _filled(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _are_rows_run_together(cells: Sequence[str], width: int) -> bool:
    """Many TSV files use no quoting, and then two stray quotes would swallow the rows between."""
    lines = "\t".join(cells).replace("\r\n", "\n").replace("\r", "\n").split("\n")
    return len(lines) > 1 and width > 1 and all(line.count("\t") == width - 1 for line in lines)
