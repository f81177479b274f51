"""Prediction, scoring and explanation on files."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from depcnn_jax.data.columns import HEAD
from depcnn_jax.data.examples import Example, complete
from depcnn_jax.data.reader import Layout, read_examples
from depcnn_jax.errors import located
from depcnn_jax.inference import outputs
from depcnn_jax.inference.labels import Row
from depcnn_jax.inference.model import MAX_EXPLAINED, Model, check_confidence
from depcnn_jax.reporting.explanations import Explanations
from depcnn_jax.text.lines import would_wait
from depcnn_jax.text.parsers.base import Parser


def predict_file(
    model: Model,
    path: str,
    layout: Layout,
    output: str = "-",
    output_format: str = "",
    min_confidence: float = 0.0,
) -> None:
    """Writes a result for each record of a file. `-` is standard input or output."""
    check_confidence(min_confidence)
    form = outputs.check_output(output, [path], ("jsonl", "csv", "tsv"), output_format)
    layout = dataclasses.replace(layout, keep_fields=form != "jsonl")
    examples = read_checked([model.parser], path, layout)
    if form == "jsonl":
        results = _predict(model, examples, path)
        records = (model.labels.record(*pair, min_confidence) for pair in results)
        outputs.write_records(output, records)
        return

    # JSON records can differ in their keys. A stream has only its start to tell them by.
    head = list(itertools.islice(examples, 1 if layout.format_of(path) == "lines" else HEAD))
    known = read_examples(path, layout, need_labels=False) if _is_rereadable(path) else head
    columns = outputs.input_columns(known) or [(layout.columns[role], 0) for role in layout.roles]
    pairs = model.encoding.task.pairs
    chances = ["score"] if pairs else [f"probability_{name}" for name in model.classes]

    def values(row: Row) -> list[Any]:
        prediction = model.labels.describe(row, min_confidence)["prediction"]
        numbers = [row.max(), *(row[1:] if pairs else row)]
        return [prediction, *(None if np.isnan(n) else f"{n:.8f}" for n in numbers)]

    results = _predict(model, itertools.chain(head, examples), path)
    rows = ((example, values(row)) for example, row in results)
    outputs.write_table(output, form, columns, ["prediction", "confidence", *chances], rows)


def evaluate_file(model: Model, path: str, layout: Layout) -> dict[str, float]:
    """Scores the model on the labelled records of a file, and counts them as `examples`."""
    examples = complete(read_checked([model.parser], path, layout, need_labels=True), path)
    scorer, count = model.labels.scorer(), 0
    results = _predict(model, examples, path)
    while chunk := list(itertools.islice(results, 1000)):
        scorer.add([example for example, _ in chunk], np.stack([row for _, row in chunk]))
        count += len(chunk)
    scorer.report_unknown(path)
    return {**scorer.scores(), "examples": count}


def explain_file(model: Model, path: str, layout: Layout, output: str) -> None:
    """Writes a page that explains each record of a file."""
    outputs.check_output(output, [path], ("html",))
    examples = list(itertools.islice(read_checked([model.parser], path, layout), MAX_EXPLAINED + 1))
    texts: Any = [e.texts if model.encoding.task.pairs else e.text for e in examples]
    with located(path):
        found = model.explain(texts)
    labelled = Explanations(
        dataclasses.replace(explanation, label=model.labels.of(example) or None)
        for explanation, example in zip(found, examples, strict=True)
    )
    with outputs.open_output(output) as file:
        file.write(labelled.to_html())


def read_checked(
    parsers: Sequence[Parser], path: str, layout: Layout, need_labels: bool = False
) -> Iterator[Example]:
    """Streams a file's examples, which every one of the parsers can take."""

    def examples() -> Iterator[Example]:
        for example in read_examples(path, layout, need_labels=need_labels):
            with located(example.where):
                for parser, text in itertools.product(parsers, example.texts):
                    parser.check_text(text)
            yield example

    # Reading is quick beside parsing, so a fault in the last row is found before the slow work.
    if _is_rereadable(path):
        for _ in examples():
            pass
    return examples()


def _is_rereadable(path: str) -> bool:
    """A missing file counts too, since reading it gives the right error."""
    return path != "-" and (
        Path(path).expanduser().is_file() or not Path(path).expanduser().exists()
    )


def _predict(model: Model, examples: Iterable[Example], path: str) -> Iterator[tuple[Example, Row]]:
    behind, ahead = itertools.tee(examples)
    rows = model.stream((example.texts for example in ahead), lambda: would_wait(path))
    return zip(behind, rows, strict=True)
