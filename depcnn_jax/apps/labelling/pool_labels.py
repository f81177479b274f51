"""Where a pool keeps its labels, which are yet to be filled in for most rows."""

import logging
from collections.abc import Collection, Iterable

from depcnn_jax.inputs.example import Example
from depcnn_jax.inputs.files.columns import column_key, is_null
from depcnn_jax.inputs.files.label_columns import as_switch
from depcnn_jax.inputs.files.reader import Layout
from depcnn_jax.tasks.base import Task
from depcnn_jax.tasks.multilabel import MultiLabel

log = logging.getLogger(__name__)

_LABEL = "label"


def label_columns(examples: Iterable[Example], layout: Layout, task: Task | None) -> list[str]:
    """Returns the pool's column for each label if it has those, and otherwise `label`.

    They hold 0s and 1s or crosses. A model of sets knows them by their names. Without a model they
    are told from the pool's other columns by being blank in the rows that are yet to be labelled.
    """
    if task and not isinstance(task, MultiLabel):
        return [_LABEL]
    named = [layout.id_column, *layout.columns.values()]
    reserved = {"", "id", "row", "picked_from", *map(column_key, named)}
    filled: dict[str, int] = {}  # The cells of each column that has had only 0s, 1s and blanks.
    others: set[str] = set()
    rows, has_empty_label = 0, False
    for example in examples:
        rows += 1
        for name, cell in example.fields:
            if column_key(name) == _LABEL:
                if _is_filled(cell):
                    return [_LABEL]
                has_empty_label = True
            elif name in others or column_key(name) in reserved:
                continue
            elif _is_filled(cell) and as_switch(cell) is None:
                others.add(name)
                filled.pop(name, None)
            else:
                filled[name] = filled.get(name, 0) + _is_filled(cell)

    if isinstance(task, MultiLabel):
        columns = [name for name in filled if task.class_ids([name]) != [-1]]
    else:
        columns = [name for name in filled if filled[name] < rows]
        # Many an export has a flag or some empty columns, and those are no labels.
        begun = sum(filled[name] > 0 for name in columns)
        is_template = len(columns) == len(filled) > 1 and not others and not has_empty_label
        if begun < 2 and not is_template:
            # One begun column among blank ones may be either, so the sheet can be filled both ways.
            columns = [*columns, _LABEL] if begun and len(columns) > 2 else []
    if columns:
        message = "Taking these columns for labels, as no --label_column is named: %s"
        log.info(message, ", ".join(columns))
    return columns or [_LABEL]


def has_label(example: Example, column_keys: Collection[str]) -> bool:
    return any(_is_filled(cell) for name, cell in example.fields if column_key(name) in column_keys)


def _is_filled(cell: str) -> bool:
    return bool(cell.strip()) and not is_null(cell)
