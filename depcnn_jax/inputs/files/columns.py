"""A table's cells and rows, and how its header and the wanted columns are found."""

import collections
import itertools
import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple, Self

from depcnn_jax.trees.errors import UserError

HEAD = 50  # Lines or records in which the column names must appear.

# A column's name, and how many earlier columns have the same.
Column = tuple[str, int]

_FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r])")
_NUMBER = re.compile(r"[+-]?[.,]?\d[\d.,]*([eE][+-]?\d+|%)?")


class Typed(str):
    """A cell as it reads, with the value that its file holds, such as a date or a truth value.

    `number_format` is how its workbook shows it, and "" if it is from another kind of file.
    """

    value: Any = None
    number_format: str = ""

    @classmethod
    def of(cls, text: str, value: Any, number_format: str = "") -> Self:
        cell = cls(text)
        cell.value, cell.number_format = value, number_format
        return cell


class Nested(str):
    """A cell that holds a list or an object, spelt as JSON."""


class Number(Typed):
    """A cell that its file holds as a number, so that any point in it is a decimal point."""


class _Null(str):
    """A cell with no value. It reads as an empty one, but is not the empty set of labels."""


NULL = _Null()
UNKNOWN = Typed("#N/A")  # A null among sets of labels, where an empty cell would say "none".
# What a spreadsheet shows, and saves to CSV, where a formula has failed.
_FAILED = re.compile(r"#(N/A|NV|N/D|N/B|[A-Z/0]+[!?])")


def is_null(cell: str) -> bool:
    return cell is NULL or bool(_FAILED.fullmatch(cell.strip()))


def escaped(cell: str) -> str:
    """Puts an apostrophe before what a spreadsheet would run as a formula.

    One that has apostrophes before it gets another, so that `unescaped` restores every cell.
    """
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell


def unescaped(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and escaped(cell[1:]) == cell else cell


class Dialect(NamedTuple):
    """How a CSV file is spelt. `hint` is the line `sep=;`, which tells Excel the separator."""

    separator: str = ","
    newline: str = "\r\n"
    quotes_all: bool = False
    hint: str = ""
    encoding: str = "utf-8"
    is_raw: bool = False  # Between tabs, quotes are plain text.


class Fields(list[tuple[str, str]]):
    """A whole record, as pairs of a column's name and its cell, and the dialect of its file."""

    dialect = Dialect()


def by_column(fields: Iterable[tuple[str, str]]) -> dict[Column, str]:
    seen = collections.Counter[str]()
    cells = {}
    for name, cell in fields:
        cells[name, seen[name]] = cell
        seen[name] += 1
    return cells


class Row(NamedTuple):
    """The line or record that a row starts on, the cells that were asked for, and all of it.

    `observed_labels` is as in `Example`.
    """

    number: int
    wanted: list[str]
    header: Sequence[str]
    cells: Sequence[str]
    observed_labels: tuple[str, ...] | None = None
    dialect: Dialect = Dialect()

    @classmethod
    def pick(
        cls, number: int, places: Sequence[int | None], header: Sequence[str], cells: Sequence[str]
    ) -> "Row":
        wanted = [NULL if i is None else cells[i] if i < len(cells) else "" for i in places]
        return cls(number, wanted, header, cells)

    def with_unknown(self, columns: Collection[str]) -> "Row":
        """Returns the row with `UNKNOWN` where those columns hold a null, or nothing at all."""
        keys = set(map(column_key, columns))
        fields = [
            (name, UNKNOWN if cell is NULL and column_key(name) in keys else cell)
            for name, cell in itertools.zip_longest(self.header, self.cells, fillvalue="")
        ]
        present = set(map(column_key, self.header))
        if absent := [column for column in columns if column_key(column) not in present]:
            fields += [(column, UNKNOWN) for column in absent]
        header = [name for name, _ in fields] if absent else self.header
        return self._replace(header=header, cells=[cell for _, cell in fields])


class Header(NamedTuple):
    """A row of column names: its number from 1, and how many required names it lacks.

    `doubtful` is the number of a later row that has the names, but may be data.
    """

    number: int
    cells: list[str]
    lacking: int
    doubtful: int = 0

    def places(
        self, name: str, required: Sequence[str], optional: Sequence[str]
    ) -> list[int | None]:
        if self.lacking and self.doubtful:
            name += f" (unless row {self.doubtful} is the header: then leave an empty row above it)"
        return find_columns(self.cells, name, required, optional)

    @property
    def merit(self) -> tuple[int, bool, int, int]:
        """Orders the rows that might be the header, for the result or else for the error.

        The best lacks the fewest names, then is no lone title, then comes first, then is widest.
        """
        is_no_title = not self.lacking or len(self.cells) > 1
        return -self.lacking, is_no_title, -self.number, len(self.cells)


class MissingColumn(UserError):
    """A table lacks some columns. Whoever asked for them adds the remedy."""

    def __init__(self, name: str, lacking: Sequence[str], header: Sequence[str]) -> None:
        super().__init__(
            f"{name} has no column {' or '.join(map(repr, lacking))}; its columns are "
            + ", ".join(repr(column[:40]) for column in header[:30])
            + f" (names count only in the first {HEAD} lines or records)"
        )
        self.lacking, self.header = lacking, header

    def with_remedy(self, remedy: str) -> "MissingColumn":
        self.args = (f"{self}; {remedy}",)
        return self

    def __reduce__(self) -> tuple:
        return UserError, self.args


def column_key(column: str) -> str:
    return column.strip().casefold()


def filled(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def find_header(
    head: Sequence[Sequence[str]], required: Sequence[str], optional: Sequence[str]
) -> Header:
    """Returns the first row with the required names, or else the likeliest, for the error."""
    wanted = set(map(column_key, required))
    known = wanted | set(map(column_key, optional))
    candidates = []
    doubtful = 0
    widest_above = 0  # Among the rows since the last empty one.
    for number, cells in enumerate(map(list, head), 1):
        while cells and not cells[-1].strip():  # Trailing separators add no column.
            cells.pop()
        if not cells or cells[0].startswith("sep="):
            widest_above = 0
            continue
        # One name alone may be a data cell. A header is wider than the title above it.
        keys = set(map(column_key, cells))
        if len(wanted) > 1 or len(known & keys) > 1 or widest_above < filled(cells):
            candidates.append(Header(number, cells, len(wanted - keys)))
        elif wanted <= keys:
            doubtful = doubtful or number
        widest_above = max(widest_above, filled(cells))
    best = max(candidates, key=lambda header: header.merit, default=Header(0, [], len(wanted) + 1))
    return best._replace(doubtful=doubtful)


def find_columns(
    header: Sequence[str], name: str, required: Sequence[str], optional: Sequence[str]
) -> list[int | None]:
    """Returns the place of each required and then each optional column, or None if absent."""
    keys = list(map(column_key, header))
    if lacking := [column for column in required if column_key(column) not in keys]:
        raise MissingColumn(name, lacking, header)
    wanted = [column_key(column) for column in (*required, *optional)]
    for key in wanted:
        if keys.count(key) > 1:
            raise UserError(f"{name}: two columns are named {key!r}; rename one")
    return [keys.index(key) if key in keys else None for key in wanted]
