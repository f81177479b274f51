"""Prediction and scoring on files, in constant memory."""

import itertools
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from depcnn_jax.data.examples import Example, Layout, class_ids, complete, read_examples
from depcnn_jax.errors import UserError, located
from depcnn_jax.inference.model import Model
from depcnn_jax.storage import json_line, write_json_lines
from depcnn_jax.text.normalize import repair
from depcnn_jax.text.tree import as_string


def predict_file(model: Model, path: str, layout: Layout, output: str = "-") -> None:
    """Writes a line of JSON for each record of a file. `-` is standard input or output."""
    target = Path(output).expanduser()
    if output != "-":
        _check_output(target, Path(path).expanduser())
    examples = _read(model, path, layout, need_labels=False)
    records = (record(model, example, row) for example, row in _predict(model, examples))
    if output == "-":
        sys.stdout.writelines(map(json_line, records))
    else:
        write_json_lines(target, records)


def evaluate_file(model: Model, path: str, layout: Layout) -> dict[str, float]:
    """Scores the model on the labelled records of a file, and counts them as `examples`."""
    examples = complete(_read(model, path, layout, need_labels=True), path)
    scorer, count = model.scorer(), 0
    results = _predict(model, examples)
    while chunk := list(itertools.islice(results, 1000)):
        scorer.add([example.label for example, _ in chunk], np.stack([row for _, row in chunk]))
        count += len(chunk)
    scorer.report_unknown(path)
    return {**scorer.scores(), "examples": count}


def record(model: Model, example: Example, row: Float[np.ndarray, " classes"]) -> dict[str, Any]:
    """Returns one line of `predict`'s output, or of a run's `predictions.jsonl`."""
    fields: dict[str, Any] = {"text": repair(as_string(example.text))}
    if example.label:
        [known] = class_ids([example.label], model.classes)
        fields["label"] = model.classes[known] if known >= 0 else example.label
    return {**fields, **model.describe(row)}


def _read(model: Model, path: str, layout: Layout, need_labels: bool) -> Iterator[Example]:
    def examples() -> Iterator[Example]:
        for example in read_examples(path, layout, need_labels=need_labels):
            with located(example.where):
                model.parser.check_text(example.text)
            yield example

    # Reading is quick beside parsing, so a fault in the last row is found before the slow work.
    if path != "-" and Path(path).expanduser().is_file():
        for _ in examples():
            pass
    return examples()


def _predict(model: Model, examples: Iterable[Example]) -> Iterator[tuple[Example, np.ndarray]]:
    behind, ahead = itertools.tee(examples)
    return zip(behind, model.stream(example.text for example in ahead), strict=True)


def _check_output(output: Path, source: Path) -> None:
    if output.suffix.lower() in (".csv", ".tsv", ".xlsx", ".parquet", ".gz"):
        raise UserError(f"{output}: predictions are written as JSON Lines; name the output .jsonl")
    if not output.parent.is_dir() or (output.exists() and not output.is_file()):
        raise UserError(f"cannot write {output}; name a file in a folder that exists, or use -")
    if output.exists() and source.exists() and output.samefile(source):
        raise UserError(f"{output} is the input too, and would be lost; name another output")
