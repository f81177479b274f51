"""Prediction and explanation on files."""

import collections
import dataclasses
import functools
import itertools
import json
import logging
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from depcnn_jax.apps.reading import RESULT_FORMATS, is_rereadable, read_checked, table_columns
from depcnn_jax.experiments.reporting.presentation import presentation
from depcnn_jax.inference.explaining.explanations import Explanations, as_dict
from depcnn_jax.inference.model import MAX_EXPLAINED, Model
from depcnn_jax.inference.predictor import ResultOptions, likeliest
from depcnn_jax.inference.spans.queries import with_some_marks
from depcnn_jax.inference.spans.terms import Terms
from depcnn_jax.inference.usage import usage
from depcnn_jax.inputs.example import Example
from depcnn_jax.inputs.files import outputs, sheets
from depcnn_jax.inputs.files.columns import (
    MissingColumn,
    Number,
    column_key,
)
from depcnn_jax.inputs.files.own_columns import PREDICT, TERMS
from depcnn_jax.inputs.files.reader import FORMATS, Layout, read_examples
from depcnn_jax.inputs.text.lines import suffix, would_wait
from depcnn_jax.inputs.text.marks import Marked
from depcnn_jax.inputs.text.span_fields import span_fields
from depcnn_jax.support.errors import located
from depcnn_jax.support.json_text import json_line
from depcnn_jax.tasks.base import Result
from depcnn_jax.trees.errors import UserError, check_choice
from depcnn_jax.trees.tree import as_string

log = logging.getLogger(__name__)

_ADDED_FIELDS = ("familiarity", "length", "depth", "reason", "corrections", "model_id")
_MOST_LOGGED = 5  # Of the rows with bad marks.


def predict_file(
    model: Model,
    path: str,
    layout: Layout,
    options: ResultOptions,
    output: str = "-",
    output_format: str = "",
) -> None:
    """Writes a result for each record of a file. `-` is standard input or output."""
    model.check(options)
    form = outputs.check_output(output, [path], RESULT_FORMATS, output_format)
    task = model.fitted_task
    layout = dataclasses.replace(layout, keep_fields=form != "jsonl")
    has_terms = options.terms is not None
    if has_terms:  # They replace any marks. A row's number depends on its cells' line breaks.
        layout = dataclasses.replace(layout, has_spans=False, keep_fields=True)
    examples = task.read_labels(read_checked([model.lenient_parser], path, layout), strict=False)
    if task.marked_spans and not has_terms and is_rereadable(path):
        _check_some_marks(path, layout, task.marked_spans)
    predicted = functools.partial(_predicted, model, path, layout)

    if form == "jsonl":
        outputs.write_records(output, itertools.starmap(task.record, predicted(examples, options)))
        return

    columns, examples = table_columns(path, layout, examples, TERMS if has_terms else PREDICT)
    [blank] = task.results(np.full((1, task.outputs), np.nan))
    results = predicted(examples, options._replace(top=None))
    adds_id = layout.format_of(path) == "conllu"  # A table has its own column of ids.
    names = ["row"] * has_terms + [*span_fields(Marked("", ()), task.marked_spans)]
    if not has_terms:  # The input may have marked its spans with these very columns.
        names = [name for name in names if name not in (column_key(own) for own, _ in columns)]

    def values(example: Example, result: Result) -> list[Any]:
        cells = [*map(result.get, names), *_cells(model, result, options).values()]
        return [*cells, example.id] if adds_id else cells

    added = [*names, *_cells(model, blank, options)]
    if adds_id:
        added.append("id")
    rows = ((example, values(example, result)) for example, result in results)
    sheets.write_table(output, form, columns, added, rows)


def _predicted(
    model: Model, path: str, layout: Layout, examples: Iterable[Example], options: ResultOptions
) -> Iterator[tuple[Example, Result]]:
    """Yields each result with its example, and at the end says how many had no prediction."""
    behind, ahead = itertools.tee(examples)
    results = model.stream((e.texts for e in ahead), options, lambda: would_wait(path))
    pairs: Iterable[tuple[Example, Result]] = zip(behind, results, strict=True)
    if options.terms is not None:
        rows = sheets.numbered(behind, layout.format_of(path))
        by_row = zip(rows, itertools.groupby(results, lambda r: r.pop("index")), strict=True)
        pairs = ((e, {"row": row, **result}) for (row, e), (_, own) in by_row for result in own)
    reasons = collections.Counter[str | None]()
    for example, result in pairs:
        reasons[result.get("reason")] += 1
        if "marks_error" in result and reasons["bad_marks"] <= _MOST_LOGGED:
            log.warning("%s: %s", example.where, result["marks_error"])
        yield example, result
    total, answered = reasons.total(), reasons.pop(None, 0)
    others = "".join(f"; {reason}: {count}" for reason, count in reasons.items())
    log.info("Model %s gave a prediction for %d of %d rows%s", model.id, answered, total, others)


def _check_some_marks(path: str, layout: Layout, count: int) -> None:
    """Refuses a file with no marks at all, before a result is written."""
    with located(path):
        for _ in with_some_marks(
            (e.texts for e in read_examples(path, layout, need_labels=False)), count
        ):
            pass


def read_terms(path: str, encoding: str, output: str) -> Terms:
    """Reads a term from each line, or from each row of a table's column `term`."""
    outputs.check_output(output, [path], RESULT_FORMATS)
    if path == "-":
        raise UserError("--terms cannot be standard input; name a file")

    def read(encoding: str) -> list[str]:
        layout = Layout(("term",), encoding=encoding, prefix="--")
        if not any(suffix(path) in known for known in FORMATS.values()):
            layout = dataclasses.replace(layout, format="lines")
        try:
            return [as_string(e.text) for e in read_examples(path, layout, need_labels=False)]
        except MissingColumn:
            raise UserError(
                f"{path} has no column 'term'; put that above the terms, or use a .txt file"
            ) from None

    try:
        terms = read("utf-8")
    except UserError:  # --encoding is the input's, and this file's only if it is not UTF-8.
        terms = read(encoding)
    with located(path):
        return Terms(terms)


def layout_for(model: Model, reading: Mapping[str, str]) -> Layout:
    """Returns how to read a file for a model, given the reading and the column flags."""
    use = f"this model {usage(model.fitted_task)}"
    layout = model.fitted_task.layout(reading, prefix="--", hint=f"; {use}")
    check_reading_flags(layout, reading, use)
    return dataclasses.replace(layout, needs_group="group_column" in reading)


def check_reading_flags(layout: Layout, reading: Mapping[str, str], reason: str) -> None:
    columns = [f"{role}_column" for role in (*layout.columns, "id", "group")]
    for flag in reading:
        if flag.endswith("_column") and flag not in columns:
            taken = " and ".join(f"--{role}_column" for role in layout.roles)
            raise UserError(f"--{flag} does not apply, as {reason}; it takes {taken}")
        check_choice("option", flag, ["format", "encoding", "sheet", "decimal_mark", *columns])


def explain_file(
    model: Model, path: str, layout: Layout, output: str, output_format: str = ""
) -> None:
    """Explains each record of a file, as a page or as JSON."""
    form = outputs.check_output(output, [path], ("html", "json", "jsonl"), output_format)
    task = model.fitted_task
    records = read_checked([model.lenient_parser], path, layout)
    examples = list(itertools.islice(task.read_labels(records, strict=False), MAX_EXPLAINED + 1))
    texts: Any = [e.texts if task.is_for_pairs() else e.text for e in examples]
    with located(path):
        explanations = model.explain(texts)
    labelled = Explanations(
        dataclasses.replace(explanation, label=None if label == "" else label)
        for explanation, label in zip(explanations, map(task.shown_label, examples), strict=True)
    )
    plain = [
        ({"id": example.id} if example.id else {}) | as_dict(explanation)
        for example, explanation in zip(examples, labelled, strict=True)
    ]
    with outputs.open_output(output) as file:
        if form == "html":
            file.write(labelled.to_html())
        else:
            file.writelines(map(json_line, plain if form == "jsonl" else [plain]))


def _cells(model: Model, result: Result, options: ResultOptions) -> dict[str, Any]:
    """Returns the columns that a table gains. With `top`, places replace the classes' columns."""
    of_the_task = {name: value for name, value in result.items() if name not in _ADDED_FIELDS}
    cells = presentation(model.fitted_task).cells(of_the_task)
    top = options.top
    if top:
        cells = {name: cell for name, cell in cells.items() if not name.startswith("probability_")}
        places = range(1, min(top, len(model.classes)) + 1)
        best = likeliest(result, top)
        for place, name in itertools.zip_longest(places, best):
            cells[f"top{place}"] = name
            cells[f"top{place}_probability"] = name and Number(f"{best[name]:.8f}")
    if model.familiarity:
        familiarity = result.get("familiarity")
        cells["familiarity"] = None if familiarity is None else Number(f"{familiarity:.8f}")
    if options.tree_stats:
        cells |= {name: result.get(name) for name in ("length", "depth")}
    cells["reason"] = result.get("reason")
    if model.fitted_task.marked_spans:
        cells["marks_error"] = result.get("marks_error")
    if model.preprocessor.settings.correct_typos:
        corrections = result.get("corrections")
        cells["corrections"] = corrections and json.dumps(corrections, ensure_ascii=False)
    if options.model_id:
        cells["model_id"] = model.id
    return cells
