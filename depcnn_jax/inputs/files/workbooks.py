"""Reads named columns from an .xlsx workbook, and writes a table as one."""

import datetime
import itertools
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

from depcnn_jax.inputs.files.columns import (
    HEAD,
    NULL,
    Number,
    Row,
    Typed,
    escaped,
    filled,
    find_header,
    unescaped,
)
from depcnn_jax.support.errors import located, unreadable
from depcnn_jax.support.json_text import repair, to_json
from depcnn_jax.support.storage import atomic
from depcnn_jax.trees.errors import UserError, check_choice

_REMEDY = "save it again as an .xlsx workbook with no password, or as CSV"
_FIXED_DIGITS = re.compile(r"0+(?:\.(0+))?")  # Formats that show a code, as in 007 or 1.10.
_NEVER_COMPUTED = 124519  # The calculation id that pandas' writers leave, with 0 for each result.
_NEEDS_ESCAPE = re.compile(r"[\x00-\x08\x0b-\x1f]|_(?=x[0-9A-Fa-f]{4}_)")
_NONCHARACTER = re.compile("[\ufffe\uffff]")  # XML cannot hold these.
_PLAIN_NUMBER = re.compile(r"-?[0-9]+(?:\.([0-9]+))?")
_MOST_CHARACTERS, _MOST_ROWS, _MOST_DIGITS = 32_767, 1_048_576, 15


def read_workbook(
    file: IO[bytes],
    name: str,
    required: Sequence[str],
    optional: Sequence[str],
    sheet: str,
    sheet_flag: str,
) -> Iterator[Row]:
    """Reads the named sheet, or else the one visible sheet that has the required columns."""
    book = _open(file, name, results=False)
    if sheet:
        with located(name):
            check_choice("sheet", sheet, [page.title for page in book.worksheets])
    pages = [book[sheet]] if sheet else [p for p in book.worksheets if p.sheet_state == "visible"]
    headers = {}
    for page in pages:
        head = itertools.islice(_rows(file, name, page), HEAD)
        headers[page] = find_header([list(map(_as_typed, row)) for row in head], required, optional)
    fitting = [repr(page.title) for page in pages if not headers[page].lacking]
    if len(fitting) > 1:
        raise UserError(
            f"{name}: the sheets {', '.join(fitting)} each have the columns; "
            f"name one with {sheet_flag}=NAME"
        )
    if not any(header.cells for header in headers.values()):
        return
    page, header = max(headers.items(), key=lambda choice: choice[1].merit)
    places = header.places(name, required, optional)
    for number, row in enumerate(_rows(file, name, page), 1):
        if number <= header.number:
            continue
        cells = list(map(_as_typed, row))
        if filled(cells):
            # An error, such as a failed lookup's #N/A, is no text or label.
            failed = {place for place, cell in enumerate(row) if cell.data_type == "e"}
            for place in failed.intersection(places):
                cells[place] = NULL
            yield Row.pick(number, places, header.cells, cells)


def write_workbook(path: str, rows: Iterable[Sequence[Any]]) -> None:
    """Keeps the types of cells. Strings are text, so none is run and a code keeps its zeros."""
    import openpyxl

    table = [list(map(_as_stored, row)) for row in rows]
    if len(table) > _MOST_ROWS:
        raise UserError(f"a workbook holds {_MOST_ROWS:,} rows; name the output .csv")
    book = openpyxl.Workbook(write_only=True)
    page = book.create_sheet()
    for row in table:
        page.append([_cell(page, value) for value in row])
    with atomic(Path(path).expanduser().resolve()) as scratch:
        book.save(scratch)


def _cell(page: Any, value: Any) -> Any:
    import openpyxl

    if isinstance(value, Typed):
        cell = openpyxl.cell.WriteOnlyCell(page, value.value)
        cell.number_format = value.number_format or cell.number_format
        return cell
    cell = openpyxl.cell.WriteOnlyCell(page, value)
    if isinstance(value, str):
        cell.data_type = "s"
        if escaped(value) != value:
            cell.quotePrefix = True  # So it stays text when it is edited, too.
    return cell


def _held(cell: Typed) -> Typed | None:
    """Returns a cell with the value and the format that a workbook gives it, if it can."""
    if cell.number_format or isinstance(cell.value, bool):
        return cell
    if isinstance(cell, Number):
        if not (digits := _PLAIN_NUMBER.fullmatch(cell)) or len(cell.lstrip("-0.")) > _MOST_DIGITS:
            return None
        places = "0" * len(digits[1] or "")
        return Typed.of(cell, float(cell), f"0.{places}" if places and cell[-1] == "0" else "")
    is_held = not getattr(cell.value, "tzinfo", None) and getattr(cell.value, "year", 1900) >= 1900
    return cell if cell.value is not None and is_held else None


def _as_stored(value: Any) -> Any:
    if isinstance(value, Typed) and (held := _held(value)) is not None:
        return held
    if isinstance(value, list | dict):
        value = to_json(value)
    if not isinstance(value, str):
        return value
    text = _NONCHARACTER.sub("\ufffd", repair(str(value)))
    if text.startswith("'"):  # Reading would drop this one from before a formula.
        text = escaped(text)
    text = _NEEDS_ESCAPE.sub(lambda match: f"_x{ord(match[0]):04X}_", text)
    if len(text) > _MOST_CHARACTERS:
        raise UserError(
            f"a workbook's cell holds {_MOST_CHARACTERS:,} characters, and the one that starts "
            f"{value[:40]!r} has more; name the output .csv"
        )
    return text or None


def _open(file: IO[bytes], name: str, results: bool) -> Any:
    import openpyxl

    # The warnings are about styles and extensions, which would be lost only on saving.
    with unreadable(name, _REMEDY), warnings.catch_warnings(action="ignore"):
        book = openpyxl.load_workbook(file, read_only=True, data_only=results)
    for page in book.worksheets:
        page.reset_dimensions()  # Some programs state a wrong size, which would hide rows.
    return book


def _rows(file: IO[bytes], name: str, page: Any) -> Iterator[Sequence[Any]]:
    """Yields each row's cells, with the saved result in place of each formula that has one.

    Libraries store a text such as `=) thanks` as a formula, which then stays as it was typed.
    """
    results = None  # A second pass over the sheet, which starts at the first formula.
    placeholder = 0 if getattr(page.parent.calculation, "calcId", 0) == _NEVER_COMPUTED else None
    with unreadable(name, _REMEDY):
        for number, row in enumerate(page.iter_rows()):
            if not results and any(cell.data_type == "f" for cell in row):
                saved = _open(file, name, results=True)[page.title].iter_rows()
                results = itertools.islice(saved, number, None)
            yield [
                cell if result.data_type == "n" and result.value in (None, placeholder) else result
                for cell, result in zip(row, next(results) if results else row, strict=True)
            ]


def _as_typed(cell: Any) -> str:
    value = cell.value
    match value:
        case None:
            return ""
        case str() if cell.data_type != "e":
            # Excel writes a carriage return as _x000D_, and a real _x as _x005F_x.
            text = re.sub("_x(00[01][0-9A-F]|005F)_", lambda code: chr(int(code[1], 16)), value)
            if (plain := unescaped(text)) == text:
                return text
            text = plain  # A CSV file that is saved as a workbook keeps its apostrophes.
        case bool():
            text = str(value).upper()
        case datetime.datetime() if value.time() == datetime.time():
            text = value.date().isoformat()
        case int() | float():
            digits = str(int(value)) if value == int(value) else f"{value:.15g}"
            if fixed := _FIXED_DIGITS.fullmatch(cell.number_format):
                shown = f"{value:0{len(fixed[0])}.{len(fixed[1] or '')}f}"
                digits = shown if float(shown) == value else digits
            return Number.of(digits, value, cell.number_format)
        case str() | datetime.date() | datetime.time() | datetime.timedelta():
            text = str(value)
        case _:
            return str(value)
    return Typed.of(text, value, cell.number_format)
