"""Checks before any slow work: that a file suits its task, and a dry run of the task's code."""

import collections
import contextlib
import logging
import math
import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from depcnn_jax.inputs.example import Example
from depcnn_jax.inputs.files.columns import MissingColumn, column_key
from depcnn_jax.inputs.labels import (
    CLASSES,
    NUMBERS,
    SETS,
    as_list,
    as_number,
    as_set,
    separator_of,
)
from depcnn_jax.inputs.text.marks import has_marks
from depcnn_jax.tasks.base import Task
from depcnn_jax.trees.errors import UserError
from depcnn_jax.trees.tree import as_string, quote

log = logging.getLogger(__name__)

_CONFIGS = {
    ("text",): {CLASSES: "classify", SETS: "multilabel", NUMBERS: "regress"},
    ("text1", "text2"): {CLASSES: "pair_classify", NUMBERS: "pair_regress"},
}
_FOR_COLUMNS = {
    ("text",): "for single texts, use --config=classify, multilabel or regress",
    ("text1", "text2"): "for pairs, use --config=duplicates, pair_classify or pair_regress",
    ("query", "candidate"): "for queries and candidates, use --config=rank",
}
_MARKED_NUMBER = re.compile(r"\W*\d[\d\W]*")  # A number with marks, such as $1,200 or 5%.
_MANY_FRACTIONS = 12  # Half stars from 0 to 5 can still be classes.
_MANY_INTEGERS = 30
_ROWS_A_CODE = 4
_LEAST_RECURRING = 10
_DRY_RUN_EXAMPLES = 500


@contextlib.contextmanager
def column_hints(task: Task) -> Iterator[None]:
    """Names the right config in the error for a table that has another task's columns."""
    try:
        yield
    except MissingColumn as error:
        hint = _hint_for_columns(task, error.header)
        raise (error.with_remedy(hint) if hint else error) from None


def _hint_for_columns(task: Task, header: Sequence[str]) -> str:
    keys = set(map(column_key, header))
    for roles, advice in _FOR_COLUMNS.items():
        if keys >= {*roles} and not keys >= {*task.roles}:
            return advice
    if "label" not in keys and len(keys) > 2 and task.label_kind != SETS and "text" in keys:
        return "if it has a column of 0 and 1 for each label, use --config=multilabel"
    return ""


def check_label_kind(
    task: Task, examples: Sequence[Example], strict: bool, is_continued: bool = False
) -> None:
    """Refuses labels, as the file spells them, that suit another task. Unless `strict`, warns."""
    _check_for_spans(task, examples, strict)
    if any(example.observed_labels for example in examples):  # Only sets are read from 0s and 1s.
        return
    cells = collections.Counter(example.label for example in examples)
    kind, cell, reason = _kind_of(cells, task.label_kind)
    config = _CONFIGS[("text1", "text2") if task.is_for_pairs() else ("text",)].get(kind)
    if not config or not task.label_kind or kind == task.label_kind:
        return
    if is_continued and (kind, task.label_kind) == (CLASSES, SETS):  # Sets may all have one label.
        return
    where = next(example.where for example in examples if example.label == cell)
    message = f"{where}: the label is {quote(cell)}, and {reason}; use --config={config}"
    if task.label_kind == NUMBERS:  # They could not be read.
        raise UserError(message)
    if strict and not (kind == NUMBERS and _may_be_codes(cells)):
        raise UserError(f"{message}, or --noconfig.data.check_labels to train on them as they are")
    log.warning("%s, unless they are meant so", message)


def _check_for_spans(task: Task, examples: Sequence[Example], strict: bool) -> None:
    """Objects to a task of whole texts, if the file's labels seem to be about their parts."""
    if not task.label_kind or task.is_for_pairs() or task.marked_spans:
        return
    marked = [example for example in examples if has_marks(example.text)]
    labels = collections.defaultdict(set)
    for example in examples if task.label_kind == CLASSES else ():  # Raters' numbers may differ.
        labels[as_string(example.text)].add(example.label.casefold())
    recurring = {text for text, names in labels.items() if len(names) > 1}
    if 2 * len(marked) > len(examples):
        message = f"{marked[0].where}: the text marks spans; use --config=classify_spans"
        message += "" if task.label_kind == CLASSES else " with one class on each row"
    elif len(recurring) >= _LEAST_RECURRING and 2 * len(recurring) > len(labels):
        where = next(e.where for e in examples if as_string(e.text) in recurring)
        message = (
            f"{where}: this text and most others recur with other labels; if each label is about "
            "some of the words, name their column span and use --config=classify_spans, or if a "
            "text has several labels, put them on one row and use --config=multilabel"
        )
    else:
        return
    if strict:
        raise UserError(f"{message}, or --noconfig.data.check_labels to train on them as they are")
    log.warning("%s, unless they are meant so", message)


def with_a_known_label(task: Task, examples: Iterable[Example]) -> Iterator[Example]:
    """Yields examples as they are, and at the end refuses them if they can give no score."""
    first = None
    has_known = False
    for example in examples:
        if example.label and not has_known:
            [read] = task.read_labels([example])
            has_known = task.knows_label(read)
            if not first and (read.label or read.observed_labels):
                first = read
        yield example
    if first and not has_known:
        classes = task.to_dict()["classes"]
        known = ", ".join(map(quote, classes[:5])) + (", ..." if len(classes) > 5 else "")
        raise UserError(
            f"{first.source} has no label that the model knows: {first.place} has "
            f"{first.label or list(first.observed_labels or ())!r}, and the model has {known}; "
            "spell them as the model does, or check --label_column and --model"
        )


def dry_run(task: Task, dev: Sequence[Example]) -> None:
    """Calls all that the end of a run will call on a fitted task."""
    examples = dev[:_DRY_RUN_EXAMPLES]
    name = type(task).__name__
    logits = np.random.default_rng(0).standard_normal((len(examples), task.outputs), np.float32)
    task = task.calibrate(examples, logits)
    results = task.results(logits)
    if len(results) != len(examples) or "prediction" not in results[0]:
        raise UserError(f'{name}.decode must give a "prediction" for each row of the logits')
    task.errors(examples, logits)
    task.tables(list(map(task.shown_label, examples)), [row["prediction"] for row in results])

    goal = task.scores_in_chunks([(examples, logits)])[task.goals[0]]
    outcomes = task.outcomes(examples, logits)
    if len(outcomes) and not math.isclose(np.mean(outcomes), goal, rel_tol=1e-4, abs_tol=1e-6):
        raise UserError(
            f"the mean of {name}.outcomes is not its first goal, {task.goals[0]}; "
            "put the score that it is the mean of first, or leave outcomes out"
        )


def _kind_of(cells: collections.Counter[str], expected: str) -> tuple[str, str, str]:
    """Returns the kind that the labels clearly have, a cell that shows it, and the reason.

    All three are "" if the kind is not clear.
    """
    numbers = [cell for cell in cells if as_number(cell) is not None]
    are_numbers = 2 * sum(cells[cell] for cell in numbers) > cells.total()
    if are_numbers and (expected != SETS or "," not in "".join(numbers)):  # 3,5 may be a set.
        fractions = _fractions(numbers)
        if len(numbers) > (_MANY_FRACTIONS if fractions else _MANY_INTEGERS):
            return (
                NUMBERS,
                (fractions or numbers)[0],
                f"there are {len(numbers):,} distinct numbers",
            )
        if expected != SETS:
            return "", "", ""
    if expected == NUMBERS:
        marked = sum(count for cell, count in cells.items() if _MARKED_NUMBER.fullmatch(cell))
        if 2 * marked > cells.total():
            return "", "", ""  # The task names the first that it cannot read.
    separator = separator_of([*cells])
    sets = {cell: as_set(cell, separator) for cell in cells}
    if shown := _clear_set(sets):
        return SETS, shown, "rows have several labels"
    if expected == NUMBERS:
        return CLASSES, next(c for c in cells if as_number(c) is None), "most rows have no number"
    if all(len(names) == 1 for names in sets.values()):
        return CLASSES, next(iter(cells)), "every row has just one"
    return "", "", ""


def _clear_set(sets: dict[str, list[str]]) -> str:
    """Returns a cell with several labels if the cells are clearly sets, or else "".

    They are if one is written as a list, or if the same names recur in different combinations.
    """
    several = [cell for cell, names in sets.items() if len(names) > 1]
    if lists := [cell for cell in several if as_list(cell)]:
        return lists[0]
    uses = collections.Counter(name for names in sets.values() for name in names)
    places = {placed for names in sets.values() for placed in enumerate(names)}
    if len(places) == len(uses):  # Each name keeps its place, as in "billing|refund".
        return ""
    mixed = [cell for cell in several if sum(uses[name] > 1 for name in sets[cell]) > 1]
    is_clear = len(uses) < len(sets) or 4 * len(mixed) > len(sets)
    return mixed[0] if mixed and is_clear else ""


def _may_be_codes(cells: collections.Counter[str]) -> bool:
    """Codes have several rows each. Unlike fine ratings, many do not fill a scale of fractions."""
    if cells.total() <= _ROWS_A_CODE * len(cells):
        return False
    fractions = _fractions(cells)
    if not fractions or len(cells) <= _MANY_INTEGERS:
        return True
    numbers = np.unique([number for number in map(as_number, cells) if number is not None])
    places = np.median([len(re.split("[.,]", cell)[-1].rstrip("0")) for cell in fractions])
    fills_a_scale = 2 * len(numbers) > np.ptp(numbers) * 10**places
    return not fills_a_scale and np.median([*cells.values()]) > 1


def _fractions(cells: Sequence[str] | collections.Counter[str]) -> list[str]:
    return [cell for cell in cells if (as_number(cell) or 0) % 1]
