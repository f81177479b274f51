"""`suggest`: the rows of a file that are most worth labelling next."""

import collections
import dataclasses
import itertools
import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from depcnn_jax.apps.labelling import selection
from depcnn_jax.apps.labelling.pool_labels import has_label, label_columns
from depcnn_jax.apps.matching.matchers import parser_of
from depcnn_jax.apps.predicting import check_reading_flags, layout_for
from depcnn_jax.apps.reading import checked_examples, is_rereadable
from depcnn_jax.inference.folder import as_model
from depcnn_jax.inference.model import Model
from depcnn_jax.inference.spans.queries import marked_query
from depcnn_jax.inputs.example import Example, plain
from depcnn_jax.inputs.files import sheets
from depcnn_jax.inputs.files.columns import MissingColumn, column_key
from depcnn_jax.inputs.files.outputs import input_columns
from depcnn_jax.inputs.files.own_columns import SUGGEST
from depcnn_jax.inputs.files.reader import Layout, read_examples
from depcnn_jax.inputs.files.sheets import Record, Sheet, SheetRow
from depcnn_jax.inputs.fingerprints import LearntRows, row_fingerprints
from depcnn_jax.inputs.text.chunks import chunks
from depcnn_jax.support.progress import progress
from depcnn_jax.tasks.base import ROLES
from depcnn_jax.tasks.multilabel import MultiLabel
from depcnn_jax.tasks.softmax import SoftmaxTask
from depcnn_jax.trees.errors import UserError
from depcnn_jax.trees.tree import as_string

log = logging.getLogger(__name__)

MAX_COUNT = 5000
_CANDIDATES_A_ROW = 10
_MOST_CANDIDATES = 20_000  # So many rows stand for a larger file.
_SAMPLED_A_ROW = 20  # With a large count, a model must still have rows to choose from.


def suggest(
    model: Model | str | os.PathLike | None,
    input: str | os.PathLike,
    count: int,
    output: str | os.PathLike | None = None,
    *,
    output_format: str = "",
    **reading: str,
) -> list[Record]:
    """Picks rows that a model is unsure of and that are unlike each other.

    It skips empty texts, bad marks, copies, and rows that the model was trained or tested on. If
    only some rows have a label, it skips those and their copies too.

    Args:
        model: A model, or its folder. With None, the rows are picked to cover the file.
        input: The pool of texts or pairs, of any size.
        count: How many rows to pick.
        output: A sheet to write them to, which can be filled in and trained on.
        output_format: `csv`, `tsv`, `xlsx` or `jsonl`, if the extension does not tell.
        reading: The command line's reading and column flags, as in `text_column="message"`.

    Returns:
        Each row's own columns, an empty label if it has none, its `row`, and the name of the file
        that it was `picked_from`.
    """
    if not 1 <= count <= MAX_COUNT:
        raise UserError(f"count is {count}; make it from 1 to {MAX_COUNT:,}, and label in rounds")
    path, parser = os.fspath(input), reading.pop("parser", None)
    target, form = sheets.check_output(output, [path], sheets.FORMATS, output_format)
    if parser and model is None:
        raise UserError("--parser is for a --model, and without one none is used; leave it out")
    loaded = None if model is None else as_model(model, parser)
    label_column = reading.pop("label_column", None)  # The pool need not have it yet.
    layout = layout_for(loaded, reading) if loaded else _layout_without_a_model(path, reading)
    layout = dataclasses.replace(layout, keep_fields=True)
    text_columns = [layout.columns[role] for role in layout.roles]
    if column_key(label_column or "label") in map(column_key, text_columns):
        raise UserError(
            f"the column {label_column or 'label'!r} holds texts; name another --label_column"
        )

    checker = loaded.lenient_parser if loaded else parser_of(None)

    def read() -> Iterator[SheetRow]:
        examples = checked_examples([checker], path, layout)
        return sheets.numbered(examples, layout.format_of(path))

    def labels_in(rows: Iterable[SheetRow]) -> list[str]:
        task, examples = loaded.fitted_task if loaded else None, (row.example for row in rows)
        return [label_column] if label_column else label_columns(examples, layout, task)

    # Reading is quick beside the model, so a fault in the last row is found before the slow work.
    labels = labels_in(read()) if is_rereadable(path) else []
    total, labelled = _survey(read(), labels) if labels else (None, LearntRows())
    rows = _candidates(loaded, _new_rows(loaded, read(), total, labelled), count)
    if not rows and loaded and loaded.fitted_task.marked_spans:
        raise UserError(
            f"{path} has no new row with the marks that this model reads; mark some, or give it "
            "the table that `predict --terms=FILE` writes"
        )
    if not rows:
        raise UserError(f"{path} has no new text to label; give a file with other rows")
    if len(rows) < count:
        log.warning("%s has fewer than %d new and distinct rows, so all are picked", path, count)
    vectors = selection.vectors(loaded, [row.example.texts for row in rows])
    picked = [rows[place] for place in selection.representatives(vectors, count)]
    sheet = _sheet(picked, labels or labels_in(rows))
    if form:
        sheet.write(target, form)
    log.info("Rows picked for labelling: %d", len(sheet.rows))
    return sheet.records()


def _layout_without_a_model(path: str, reading: Mapping[str, str]) -> Layout:
    """The flags, or else the file's columns, tell whether it holds texts, spans or pairs."""
    named = [roles for roles in ROLES if any(f"{role}_column" in reading for role in roles)]
    layout = Layout.of(named[0] if named else ROLES[0], reading, prefix="--")
    check_reading_flags(layout, reading, "the other flags name another kind of row")
    try:
        if is_rereadable(path):
            next(read_examples(path, layout, need_labels=False), None)
    except MissingColumn as error:
        keys = set() if named else set(map(column_key, error.header))
        roles = next((roles for roles in ROLES if keys.issuperset(roles)), layout.roles)
        layout = Layout.of(roles, reading, prefix="--")
    # A row with no span columns, or with some that mark nothing, keeps its text as it is.
    return dataclasses.replace(layout, has_spans=len(layout.roles) == 1)


def _new_rows(
    model: Model | None, pool: Iterable[SheetRow], total: int | None, labelled: LearntRows
) -> Iterator[tuple[int, SheetRow]]:
    """Yields the rows that could be picked, each after its fingerprint."""
    known = {"that have a label, or a copy with one": labelled}
    if model:
        known["that the model has learnt"] = model.learnt
        known["that the model was tested on"] = model.held_out

    skipped = collections.Counter[str]()
    with progress("Rows of the pool", total) as advance:
        for chunk in chunks(pool, lambda row: "".join(cell for _, cell in row.example.fields)):
            rows = [row for row in chunk if _has_text(row.example)]
            skipped["with no text"] += len(chunk) - len(rows)
            if model and model.fitted_task.marked_spans:
                marked = [row for row in rows if marked_query(row.example.text, model.parser).text]
                skipped["with bad marks or none"] += len(rows) - len(marked)
                rows = marked
            keys = row_fingerprints(row.example for row in rows)
            is_free = np.ones(len(rows), bool)
            for reason, record in known.items():
                is_skipped = is_free & record.has_fingerprints(keys)
                skipped[reason] += int(is_skipped.sum())
                is_free &= ~is_skipped
            yield from itertools.compress(zip(keys.tolist(), rows, strict=True), is_free)
            advance(len(chunk))
    for reason, number in (+skipped).items():
        log.info("Skipped rows %s: %s", reason, f"{number:,}")


def _survey(rows: Iterable[SheetRow], labels: Sequence[str]) -> tuple[int, LearntRows]:
    """Counts a pool's rows, and records those with a label, unless every text has one."""
    total, has_unlabelled, keys = 0, False, set(map(column_key, labels))

    def labelled() -> Iterator[Example]:
        nonlocal total, has_unlabelled
        for _, example in rows:
            total += 1
            advance(1)
            if has_label(example, keys):
                yield example
            elif not has_unlabelled:
                has_unlabelled = _has_text(example)

    with progress("Rows checked", None) as advance:
        record = LearntRows().extended(labelled())
    return total, record if has_unlabelled else LearntRows()


def _has_text(example: Example) -> bool:
    return all(map(plain, example.texts))


def _candidates(
    model: Model | None, pool: Iterable[tuple[int, SheetRow]], count: int
) -> list[SheetRow]:
    """Returns a random sample of the distinct rows, or those of it that the model is unsure of."""
    if not model or not isinstance(task := model.fitted_task, SoftmaxTask | MultiLabel):
        return selection.sample(pool, _MOST_CANDIDATES)
    rows = selection.sample(pool, max(_SAMPLED_A_ROW * count, _MOST_CANDIDATES))
    size = min(_CANDIDATES_A_ROW * count, _MOST_CANDIDATES)
    if len(rows) <= size:
        return rows

    examples, certainties = [row.example.texts for row in rows], []
    with progress("Rows scored", len(rows)) as advance:
        for chunk in chunks(examples, lambda texts: "".join(map(as_string, texts))):
            logits = model.logits(model.preprocessor.read(model.parser.parse_groups(chunk)))
            certainties += np.nan_to_num(selection.certainty(task, logits), nan=np.inf).tolist()
            advance(len(chunk))
    places = selection.least_certain(selection.vectors(None, examples), np.array(certainties), size)
    return [rows[place] for place in places]


def _sheet(rows: Sequence[SheetRow], labels: Sequence[str]) -> Sheet:
    columns = input_columns((row.example for row in rows), SUGGEST)
    present = {column_key(name) for name, _ in columns}
    columns += [(name, 0) for name in labels if column_key(name) not in present]
    picks = [(example, [number, Path(example.source).name]) for number, example in rows]
    return Sheet(columns, ["row", "picked_from"], picks)
