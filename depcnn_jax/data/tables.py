"""Reads named columns from CSV, TSV and JSON, as people and spreadsheets save them."""

import csv
import itertools
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from depcnn_jax.errors import UserError

# The line that a row starts on, and its cells in the columns that were asked for.
Row = tuple[int, list[str]]

_SEPARATORS = ",;\t|"
_HEAD = 50  # Lines or records in which the column names must appear.
# Numbers stay as they were typed, and pandas writes NaN for an empty cell.
_JSON = json.JSONDecoder(
    parse_int=str, parse_float=str, parse_constant=lambda _: None, strict=False
)


def read_csv(
    lines: Iterator[str], name: str, required: Sequence[str], optional: Sequence[str]
) -> Iterator[Row]:
    """Reads the rows under the first line that holds the required column names."""
    head = list(itertools.islice(lines, _HEAD))
    if not any(line.strip() for line in head):
        return
    skip, separator, header = _find_header(head, name, required)
    places = _places(header, name, required, optional)
    rows = csv.reader(
        itertools.chain(head[skip:], lines), delimiter=separator, skipinitialspace=True, strict=True
    )
    while True:
        number = skip + rows.line_num + 1
        try:
            cells = next(rows)
        except StopIteration:
            return
        except csv.Error as error:
            raise UserError(
                f"{name}, line {number}: a quote is out of place, or a cell is too long ({error}); "
                'put the cell in quotes and write each quote inside it as ""'
            ) from None
        if any(cell.strip() for cell in cells[len(header) :]):
            raise UserError(
                f"{name}, line {number}: {len(cells)} cells under a header of {len(header)}; "
                f"put quotes around a cell that holds {separator!r}"
            )
        # In a table of one column, `""` is how an empty text is written.
        if any(cell.strip() for cell in cells) or len(cells) == len(header) == 1:
            yield number, [cells[i] if i is not None and i < len(cells) else "" for i in places]


def _find_header(
    head: Sequence[str], name: str, required: Sequence[str]
) -> tuple[int, str, list[str]]:
    """Returns the number of lines up to the header's end, its separator, and its cells."""
    wanted = set(map(_key, required))
    splits = []
    for number, line in enumerate(head, 1):
        for separator in _SEPARATORS:
            cells = next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True))
            if wanted <= set(map(_key, cells)):
                while not cells[-1].strip():  # A trailing separator adds no column.
                    cells.pop()
                return number, separator, cells
            splits.append([cell for cell in cells if cell.strip()])
    # The likeliest header has the most of the wanted names, or else is the first line of cells.
    found = max(splits, key=lambda cells: (len(wanted & set(map(_key, cells))), min(len(cells), 2)))
    raise _missing(name, required, found)


def read_json_lines(
    lines: Iterator[str], name: str, required: Sequence[str], optional: Sequence[str]
) -> Iterator[Row]:
    """Reads an object from each line that is not blank."""
    records = ((n, _decode(line, name, n)) for n, line in enumerate(lines, 1) if line.strip())
    return _rows(records, f"{name}, line", name, required, optional)


def read_json_array(
    lines: Iterator[str], name: str, required: Sequence[str], optional: Sequence[str]
) -> Iterator[Row]:
    """Reads one array of objects, which are numbered from 1."""
    records = _decode("".join(lines).strip() or "[]", name, 1)
    if not isinstance(records, list):
        raise UserError(f"{name} is not an array of objects; for one object a line, name it .jsonl")
    return _rows(enumerate(records, 1), f"{name}, record", name, required, optional)


def _decode(string: str, name: str, line: int) -> Any:
    try:
        return _JSON.decode(string.rstrip())
    except json.JSONDecodeError as error:
        raise UserError(
            f"{name}, line {line + error.lineno - 1}: not valid JSON ({error.msg}); a .jsonl file "
            "holds one object a line, and a .json file one array of objects"
        ) from None
    except RecursionError:
        raise UserError(f"{name}, line {line}: the JSON is nested too deeply; flatten it") from None


def _rows(
    records: Iterator[tuple[int, Any]],
    unit: str,
    name: str,
    required: Sequence[str],
    optional: Sequence[str],
) -> Iterator[Row]:
    head = list(itertools.islice(records, _HEAD))
    keys = dict.fromkeys(_key(k) for _, record in head if isinstance(record, dict) for k in record)
    if head and isinstance(head[0][1], dict):
        _places(list(keys), name, required, optional)
    for number, record in itertools.chain(head, records):
        where = f"{unit} {number}"
        if not isinstance(record, dict):
            raise UserError(f'{where}: expected an object such as {{"{required[0]}": "..."}}')
        values = list(record.values())
        places = _places(list(record), where, (), [*required, *optional])
        yield number, [_cell(None if i is None else values[i], where) for i in places]


def _cell(value: Any, where: str) -> str:
    if isinstance(value, list | dict):
        raise UserError(f"{where}: a text or label is a list or an object; make it a string")
    return "" if value is None else json.dumps(value) if isinstance(value, bool) else value


def _places(
    header: Sequence[str], name: str, required: Sequence[str], optional: Sequence[str]
) -> list[int | None]:
    keys = list(map(_key, header))
    if not set(map(_key, required)) <= set(keys):
        raise _missing(name, required, header)
    wanted = [_key(column) for column in (*required, *optional)]
    for key in wanted:
        if keys.count(key) > 1:
            raise UserError(f"{name}: two columns are named {key!r}; rename one")
    return [keys.index(key) if key in keys else None for key in wanted]


def _key(column: str) -> str:
    return column.strip().casefold()


def _missing(name: str, required: Iterable[str], found: Sequence[str]) -> UserError:
    lacking = [column for column in required if _key(column) not in map(_key, found)]
    return UserError(
        f"{name} has no column {' or '.join(map(repr, lacking))}; its columns are "
        f"{', '.join(repr(column[:40]) for column in found[:30])}; rename them, or name them with "
        "--config.data.text_column and label_column (--text_column and --label_column with a model)"
    )
