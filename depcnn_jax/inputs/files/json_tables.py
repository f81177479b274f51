"""Reads named columns from JSON Lines and JSON arrays, and spells cells as JSON."""

import itertools
import json
import re
from collections import UserString
from collections.abc import Iterator, Sequence
from typing import Any

from depcnn_jax.inputs.files.columns import (
    HEAD,
    NULL,
    UNKNOWN,
    Nested,
    Number,
    Row,
    Typed,
    column_key,
    find_columns,
)
from depcnn_jax.support.json_text import to_json
from depcnn_jax.trees.errors import UserError

# Numbers stay as they were typed, and pandas writes NaN for an empty cell.
_JSON = json.JSONDecoder(
    parse_int=UserString,
    parse_float=UserString,
    parse_constant=lambda name: None if name == "NaN" else UserString(name),
    strict=False,
)
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")


def read_jsonl(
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


def as_json(cell: Any) -> str:
    """Spells a cell with the type that its file gave it, and a number with the same digits."""
    if cell is NULL or cell is UNKNOWN:
        return "null"
    if isinstance(cell, Number) and _NUMBER.fullmatch(cell):
        return cell
    if isinstance(cell, Typed) and isinstance(cell.value, bool):
        return to_json(cell.value)
    return to_json(json.loads(cell) if isinstance(cell, Nested) else cell)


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
    head = list(itertools.islice(records, HEAD))
    keys = dict.fromkeys(
        column_key(k) for _, record in head if isinstance(record, dict) for k in record
    )
    if head and isinstance(head[0][1], dict):
        find_columns(list(keys), name, required, optional)
    for number, record in itertools.chain(head, records):
        where = f"{unit} {number}"
        if not isinstance(record, dict):
            raise UserError(f'{where}: expected an object such as {{"{required[0]}": "..."}}')
        values = list(record.values())
        places = find_columns(list(record), where, (), [*required, *optional])
        yield Row.pick(number, places, list(record), list(map(_cell, values)))


def _cell(value: Any) -> str:
    if isinstance(value, bool | list | dict):
        cell = json.dumps(value, ensure_ascii=False, default=lambda number: json.loads(str(number)))
        return Typed.of(cell, value) if isinstance(value, bool) else Nested(cell)
    if isinstance(value, UserString):
        return Number(value)
    return NULL if value is None else value
