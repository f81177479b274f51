"""Reads named columns from an .xlsx workbook."""

import datetime
import itertools
import re
import warnings
from collections.abc import Iterator, Sequence
from typing import IO, Any

from depcnn_jax.data.columns import HEAD, Row, filled, find_columns, find_header
from depcnn_jax.errors import UserError, check_choice, located, unreadable

_REMEDY = "save it again as an .xlsx workbook with no password, or as CSV"


def read_workbook(
    file: IO[bytes], name: str, required: Sequence[str], optional: Sequence[str], sheet: str = ""
) -> Iterator[Row]:
    """Reads the named sheet, or else the one visible sheet that has the required columns."""
    import openpyxl

    # The warnings are about styles and extensions, which would be lost only on saving.
    with unreadable(name, _REMEDY), warnings.catch_warnings(action="ignore"):
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
    if sheet:
        with located(name):
            check_choice("sheet", sheet, [page.title for page in book.worksheets])
    pages = [book[sheet]] if sheet else [p for p in book.worksheets if p.sheet_state == "visible"]
    heads = {page: list(itertools.islice(_rows(page, name), HEAD)) for page in pages}
    headers = {page: find_header(head, required) for page, head in heads.items()}
    if len(fitting := [repr(page.title) for page in pages if not headers[page].lacking]) > 1:
        raise UserError(
            f"{name}: the sheets {', '.join(fitting)} each have the columns; "
            "name one with --config.data.sheet=NAME (--sheet with a model)"
        )
    if not any(header.cells for header in headers.values()):
        return
    page = max(pages, key=lambda page: headers[page].merit)
    header = headers[page]
    places = find_columns(header.cells, name, required, optional)
    for number, cells in enumerate(_rows(page, name), 1):
        if number > header.number and filled(cells):
            yield Row.pick(number, places, header.cells, cells)


def _rows(page: Any, name: str) -> Iterator[list[str]]:
    page.reset_dimensions()  # Some programs state a wrong size, which would hide rows.
    with unreadable(name, _REMEDY):
        for row in page.iter_rows():
            yield [_as_typed(cell) for cell in row]


def _as_typed(cell: Any) -> str:
    match value := cell.value:
        case None:
            return ""
        case str():  # Excel writes a carriage return as _x000D_, and a real _x as _x005F_x.
            return re.sub("_x(00[01][0-9A-F]|005F)_", lambda code: chr(int(code[1], 16)), value)
        case bool():
            return str(value).upper()
        case datetime.datetime() if value.time() == datetime.time():
            return value.date().isoformat()
        case int() | float():
            digits = str(int(value)) if value == int(value) else f"{value:.15g}"
            # A code such as 007 is a number whose format is all zeros.
            return (
                digits if cell.number_format.strip("0") else digits.zfill(len(cell.number_format))
            )
    return str(value)
