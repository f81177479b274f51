"""Reads named columns from a Parquet file."""

import datetime
import json
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import IO, Any

from depcnn_jax.inputs.files.columns import NULL, Nested, Number, Row, Typed, find_columns
from depcnn_jax.support.errors import require, unreadable

_ROWS_AT_ONCE = 1024
_MOST_ZEROS = 40  # A number that would need more keeps its exponent.


def read_parquet(
    file: IO[bytes], name: str, required: Sequence[str], optional: Sequence[str]
) -> Iterator[Row]:
    require("pyarrow", "pyarrow", "save the table as CSV")
    import pyarrow.parquet

    with unreadable(name, "write it again, or save the table as CSV"):
        table = pyarrow.parquet.ParquetFile(file)
        header = table.schema_arrow.names
        places = find_columns(header, name, required, optional)
        batches = table.iter_batches(_ROWS_AT_ONCE, use_threads=False)
        rows = (row for b in batches for row in zip(*(map(_values, b.columns)), strict=True))
        for number, values in enumerate(rows, 1):
            yield Row.pick(number, places, header, list(map(_as_typed, values)))


def _values(column: Any) -> list[Any]:
    import pyarrow

    if pyarrow.types.is_floating(column.type):
        # Arrow writes the fewest digits, so a 32-bit 0.1 is 0.1.
        digits = column.cast("string").to_pylist()
        return [None if value in (None, "nan") else Decimal(value) for value in digits]
    try:
        return column.to_pylist()
    except (ValueError, OverflowError):
        return [_with_any_time(cell) for cell in column]


def _with_any_time(cell: Any) -> Any:
    """Python's times have no nanoseconds and no year past 9999, so Arrow spells those."""
    import pyarrow

    try:
        return cell.as_py()
    except (ValueError, OverflowError):
        if isinstance(cell, pyarrow.StructScalar):
            return {field: _with_any_time(value) for field, value in cell.items()}
        if isinstance(cell, pyarrow.ListScalar):
            return list(map(_with_any_time, cell.values))
        if isinstance(cell, pyarrow.DurationScalar):
            return f"{cell.value} {cell.type.unit}"
        if isinstance(cell, pyarrow.TimestampScalar) and cell.type.tz:  # It may be unknown here.
            return f"{cell.cast(pyarrow.timestamp(cell.type.unit)).cast('string')}Z"
        return cell.cast("string").as_py()


def _as_typed(value: Any) -> str:
    match value:
        case None:
            return NULL
        case bytes():
            return value.decode(errors="backslashreplace")
        case bool():
            return Typed.of(json.dumps(value), value)
        case int():
            return Number(value)
        case datetime.date() | datetime.time():
            return Typed.of(str(value), value)
        case list() | dict():
            return Nested(json.dumps(value, ensure_ascii=False, default=_as_typed))
        case Decimal() if value.is_finite() and abs(value.adjusted()) <= _MOST_ZEROS:
            digits = f"{value:f}"
            return Number(digits.rstrip("0").rstrip(".") if "." in digits else digits)
    return str(value)
