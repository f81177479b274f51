"""Sets of labels as 0s and 1s: a column for each label, or a list with a place for each."""

import collections
import dataclasses
import itertools
import json
import logging
import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence

from depcnn_jax.inputs.example import Example
from depcnn_jax.inputs.files.columns import (
    HEAD,
    NULL,
    MissingColumn,
    Row,
    by_column,
    column_key,
    is_null,
)
from depcnn_jax.inputs.files.own_columns import EVERY_COMMAND
from depcnn_jax.inputs.text.normalize import normalize
from depcnn_jax.trees.errors import UserError

log = logging.getLogger(__name__)

NO_LABELS = "[]"

_SWITCHES = dict.fromkeys(["0", "false", "no"], False) | dict.fromkeys(
    ["1", "true", "yes", "x"], True
)
_NUMBER_FORMAT = re.compile(r"(?<=^[01])([.,]0*)?(e\+0+)?$")  # As in 1.00, 1,0 and 1E+00.
_NULL_WORDS = ("null", "none", "nan", "na", "n/a", "<na>")  # Among 0s and 1s, these are no names.
_ITEM = re.compile(r"""[^\s,;|'"]+""")
_NUMERIC = re.compile(r"-?[\d.]+(e[-+]?\d+)?|true|false", re.IGNORECASE)
_MOSTLY = 0.8  # With this proportion of 0s and 1s, the other cells are typos.
_ROWS_TO_TELL = 1000  # So many show whether a file's lists go by position.


def as_switch(cell: str) -> bool | None:
    """Reads 1 or 0, true or false, yes or no, or a cross. Anything else gives None."""
    plain = unicodedata.normalize("NFKC", cell).strip().casefold()
    return _SWITCHES.get(_NUMBER_FORMAT.sub("", plain))


def with_label_sets(
    rows: Iterator[Row], name: str, unit: str, label_column: str, others: Sequence[str]
) -> Iterator[Row]:
    """Gives rows their labels as a JSON list, if `label_column` is absent or wholly empty.

    Any column of 0s and 1s is a label, except those in `others` and those that a command added.
    """
    head = list(itertools.islice(rows, HEAD))
    is_named = any(column_key(label_column) in map(column_key, row.header) for row in head)
    while is_named and not any(row.wanted[-1].strip() for row in head[-HEAD:]):
        if not (more := list(itertools.islice(rows, HEAD))):
            break
        head += more
    if not head or (is_named and any(row.wanted[-1].strip() for row in head)):
        yield from itertools.chain(head, rows)
        return
    everything = [*head, *rows]
    excluded = {"", *map(column_key, others)}
    cells = collections.defaultdict[str, dict[int, str]](dict)
    for row in everything:
        for column, cell in itertools.zip_longest(row.header, row.cells, fillvalue=""):
            if column_key(column) not in excluded:
                cells[normalize(column)][row.number] = cell

    filled = {
        column: {n: cell for n, cell in by_row.items() if cell.strip() and not _is_unknown(cell)}
        for column, by_row in cells.items()
    }
    added, where = _added_columns(everything), f"{name}, {unit}"
    label_columns = [c for c in cells if c not in added and _holds_switches(filled[c], c, where)]
    if is_named and len(label_columns) < 2:  # The sheet is yet to be filled in, and has a flag.
        yield from everything
        return
    if not label_columns:
        raise MissingColumn(name, [label_column], head[0].header)
    label_columns.sort(key=lambda column: min(filled[column]))  # Runs' hashes rely on this order.
    message = "%s: reading %d columns of 0 and 1 as labels: %s"
    log.info(message, name, len(label_columns), ", ".join(label_columns))
    if unread := ", ".join(c for c in cells if filled[c] and c not in {*label_columns, *added}):
        message = (
            "%s: these columns are not read: %s; if one holds the labels, name it as label_column"
        )
        log.warning(message, name, unread)

    answers = {column: _answers(cells[column], everything) for column in label_columns}
    if all(as_switch(cell) for column in label_columns for cell in filled[column].values()):
        # Where only crosses are written, a blank column is a label that no row has.
        blank = [c for c, by_row in cells.items() if not filled[c] and "" in by_row.values()]
        answers |= {c: {n: False for n, v in cells[c].items() if not _is_unknown(v)} for c in blank}
    for row in everything:
        observed = tuple(column for column, by_row in answers.items() if row.number in by_row)
        labels = json.dumps([column for column in observed if answers[column][row.number]])
        if len(observed) < len(answers):
            row = row.with_unknown([column for column in label_columns if column not in observed])
        yield row._replace(
            wanted=[*row.wanted[:-1], labels if observed else NULL], observed_labels=observed
        )


def with_labels_by_position(examples: Iterator[Example], strict: bool) -> Iterator[Example]:
    """Reads a label such as `[0, 1, 1]` as the names 1 and 2, if the file's lists are like that.

    Unless `strict`, only the first row is waited for, and a label that does not fit stays.
    """
    head = list(itertools.islice(examples, _ROWS_TO_TELL if strict else 1))
    width = _common_width([example.label for example in head], strict)
    for example in itertools.chain(head, examples):
        if not width or not example.label:
            yield example
            continue
        items = ["0"] * width if example.label == NO_LABELS else _items(example.label)
        switches = {
            str(n): as_switch(item) for n, item in enumerate(items) if not _is_unknown(item)
        }
        if len(items) == width and None not in switches.values():
            label = json.dumps([*filter(switches.get, switches)]) if switches else ""
            yield dataclasses.replace(example, label=label, observed_labels=tuple(switches))
        elif strict:
            raise UserError(
                f"{example.where}: the label is {example.label[:60]!r}, among lists of {width} 0s "
                "and 1s; give a 0, a 1 or null in each place"
            )
        else:
            yield example


def _added_columns(rows: Sequence[Row]) -> set[str]:
    """Some of these are mostly 0s and 1s, such as the `size` of a group of duplicates."""
    records = [by_column(zip(row.header, row.cells, strict=False)) for row in rows]
    # Nothing is lost here, and a few rows of an output would not pass the proof.
    found = (dataclasses.replace(command, proof=None).among(records) for command in EVERY_COMMAND)
    return {normalize(name) for own in found for (name, _), is_own in own.items() if is_own}


def _is_unknown(cell: str) -> bool:
    return is_null(cell) or cell.strip().casefold() in _NULL_WORDS


def _holds_switches(cells: dict[int, str], column: str, where: str) -> bool:
    odd = [number for number, cell in cells.items() if as_switch(cell) is None]
    has_one_typo = len(odd) == 1 and len(cells) > 3  # Such as a total under a few crosses.
    if not cells or (len(odd) > (1 - _MOSTLY) * len(cells) and not has_one_typo):
        return False
    if odd:
        raise UserError(
            f"{where} {odd[0]}: the column {column!r} has {cells[odd[0]][:40]!r} "
            "among 0s and 1s; mend that cell, or delete the column if it is no label"
        )
    return True


def _answers(cells: dict[int, str], rows: Collection[Row]) -> dict[int, bool]:
    """Says which rows have a label and which lack it, and leaves out those where it is unknown."""
    answers = {n: bool(as_switch(cell)) for n, cell in cells.items() if not _is_unknown(cell)}
    has_error_cells = any(cell.strip() and is_null(cell) for cell in cells.values())
    if all(answers.values()) and not has_error_cells:  # As pandas saves a column of crosses.
        return {row.number: row.number in answers for row in rows}
    return answers


def _items(cell: str) -> list[str]:
    """Returns the items of a list of numbers or truth values, and of any other cell none."""
    items = _ITEM.findall(cell.strip("[](){}"))
    return items if all(_NUMERIC.fullmatch(item) or _is_unknown(item) for item in items) else []


def _common_width(labels: Sequence[str], are_many: bool) -> int:
    """Returns the length of the lists if they go by position, and otherwise 0."""
    lists = [_items(label) for label in labels if label not in ("", NO_LABELS)]
    if not lists:
        return 0
    [(width, count)] = collections.Counter(map(len, lists)).most_common(1)
    usual = [items for items in lists if len(items) == width]
    switches = [
        _is_unknown(item) or as_switch(item.removeprefix("-")) is not None
        for items in usual
        for item in items
    ]
    if width < 2 or 2 * count <= len(lists) or sum(switches) < _MOSTLY * len(switches):
        return 0
    # Names do not recur in a list, so only [0, 1] and [1, 0] could be names.
    has_repeats = any(len(set(items)) < width for items in usual)
    return width if has_repeats or (are_many and count == len(lists)) else 0
