"""`answer` and `dedupe` on files."""

import collections
import dataclasses
import itertools
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from depcnn_jax.apps.matching.faq import MAX_SOLVED, Answer, Faq, check_models, check_top
from depcnn_jax.apps.matching.grouping import MAX_TEXTS, dedupe
from depcnn_jax.apps.matching.matchers import Matcher, choose_threshold, parser_of
from depcnn_jax.apps.reading import RESULT_FORMATS, checked_examples, read_checked, table_columns
from depcnn_jax.inputs.example import Example
from depcnn_jax.inputs.files.outputs import check_output, write_records
from depcnn_jax.inputs.files.own_columns import ANSWER, DEDUPE, OwnColumns
from depcnn_jax.inputs.files.reader import Layout, read_examples
from depcnn_jax.inputs.files.sheets import write_table
from depcnn_jax.inputs.text.lines import would_wait
from depcnn_jax.support.errors import located
from depcnn_jax.trees.errors import UserError
from depcnn_jax.trees.tree import as_string

if TYPE_CHECKING:
    from depcnn_jax.inference.model import Model
    from depcnn_jax.transformer.pretrained import Pretrained

log = logging.getLogger(__name__)

File = tuple[str, Layout]  # A path, and how to read it.
Output = tuple[str, str]  # A path, and its format, or "" to go by its extension.
Results = Iterator[tuple[Example, dict[str, Any]]]


def answer_file(
    model: Matcher,
    classifier: "Model | None",
    reranker: "Pretrained | None",
    solved: File,
    asked: File,
    output: Output,
    top: int,
    threshold: float | None,
) -> None:
    """Writes a line of JSON for each new question, or a row of a table with its best match."""
    check_models(model, classifier, reranker)
    check_top(top)
    threshold = choose_threshold(None if reranker else model, threshold, "answer")
    if solved[0] == "-":
        raise UserError("--faq cannot be standard input; name a file")
    asked, output = _checked(asked, output, solved[0])
    examples = read_checked([parser_of(model), parser_of(classifier)], *asked)
    rows = list(itertools.islice(read_examples(*solved, need_labels=False), MAX_SOLVED + 1))
    with located(solved[0]):
        answers = [as_string(row.texts[1]) for row in rows]
        faq = Faq(model, [row.text for row in rows], answers, classifier, reranker)

    def fields(answer: Answer) -> dict[str, Any]:
        matches = [_id_of(rows[match["index"]]) | dict(match) for match in answer["matches"]]
        best = matches[0] if matches else {}
        of_best = {f"match_{name}": value for name, value in best.items()}
        return {**answer, "matches": matches} | (of_best if output[1] != "jsonl" else {})

    def results(examples: Iterator[Example]) -> Results:
        counts = collections.Counter[bool]()
        behind, ahead = itertools.tee(examples)
        answers = faq.stream((e.text for e in ahead), top, threshold, lambda: would_wait(asked[0]))
        for example, answer in zip(behind, answers, strict=True):
            counts[bool(answer["matches"])] += 1
            yield example, fields(answer)
        message = "Answered: %d. No solved question reached the threshold of %.2f: %d"
        log.info(message, counts[True], threshold, counts[False])

    added = ["answer", *["type"] * bool(classifier), "match_question", "match_score", "match_index"]
    added += ["match_id"] * any(row.id for row in rows)
    _write(output, asked, examples, results, added, ANSWER)


def dedupe_file(model: Matcher, source: File, output: Output, threshold: float | None) -> None:
    """Writes each text with its group, the group's size, and any id of the group's first text."""
    threshold = choose_threshold(model, threshold, "dedupe")
    source, output = _checked(source, output)
    rows = list(itertools.islice(checked_examples([parser_of(model)], *source), MAX_TEXTS + 1))
    with located(source[0]):
        groups = dedupe(model, [row.text for row in rows], threshold)
    sizes = collections.Counter(group for group in groups if group is not None)
    log.info("Texts: %d. Groups: %d", sizes.total(), len(sizes))
    added = ["group", "size"] + ["group_id"] * any(row.id for row in rows)

    def results(examples: Iterator[Example]) -> Results:
        for example, group in zip(examples, groups, strict=True):
            values = [None] * 3 if group is None else [group, sizes[group], rows[group].id or None]
            yield example, dict(zip(added, values, strict=False))

    _write(output, source, iter(rows), results, added, DEDUPE)


def _checked(source: File, output: Output, *other_inputs: str) -> tuple[File, Output]:
    """Settles the output's format, and has the source keep its columns if that is a table."""
    (path, layout), (target, named) = source, output
    form = check_output(target, [*other_inputs, path], RESULT_FORMATS, named)
    return (path, dataclasses.replace(layout, keep_fields=form != "jsonl")), (target, form)


def _write(
    output: Output,
    source: File,
    examples: Iterator[Example],
    results: Callable[[Iterator[Example]], Results],
    added: Sequence[str],
    replaced: OwnColumns,
) -> None:
    """Writes all of each result as JSON, or its `added` fields after the input's own columns."""
    (path, layout), (target, form) = source, output
    if form == "jsonl":
        records = (_id_of(e) | {"text": as_string(e.text)} | r for e, r in results(examples))
        write_records(target, records)
        return
    columns, examples = table_columns(path, layout, examples, replaced)
    if layout.format_of(path) == "conllu":  # A table has its own column of ids.
        added = [*added, "id"]
    rows = ((e, [*map((_id_of(e) | r).get, added)]) for e, r in results(examples))
    write_table(target, form, columns, added, rows)


def _id_of(example: Example) -> dict[str, Any]:
    return {"id": example.id} if example.id else {}
