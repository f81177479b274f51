"""Prediction and scoring on files, streamed."""

import itertools
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from depcnn_jax.data.examples import Example, class_ids, complete
from depcnn_jax.data.reader import Layout, read_examples
from depcnn_jax.errors import UserError, located
from depcnn_jax.inference.model import Model
from depcnn_jax.storage import json_line, write_json_lines
from depcnn_jax.text.parsers.base import Parser
from depcnn_jax.text.tree import as_string


def predict_file(model: Model, path: str, layout: Layout, output: str = "-") -> None:
    """Writes a line of JSON for each record of a file. `-` is standard input or output."""
    check_output(output, path)
    results = _predict(model, read_checked([model.parser], path, layout))
    write_records(output, (record(model, example, row) for example, row in results))


def evaluate_file(model: Model, path: str, layout: Layout) -> dict[str, float]:
    """Scores the model on the labelled records of a file, and counts them as `examples`."""
    examples = complete(read_checked([model.parser], path, layout, need_labels=True), path)
    scorer, count = model.scorer(), 0
    results = _predict(model, examples)
    while chunk := list(itertools.islice(results, 1000)):
        scorer.add([example for example, _ in chunk], np.stack([row for _, row in chunk]))
        count += len(chunk)
    scorer.report_unknown(path)
    return {**scorer.scores(), "examples": count}


def record(model: Model, example: Example, row: Float[np.ndarray, " classes"]) -> dict[str, Any]:
    """Returns one line of `predict`'s output, or of a run's `predictions.jsonl`."""
    fields = dict(zip(model.encoding.task.roles, map(as_string, example.texts), strict=True))
    if example.label:
        [known] = class_ids([example.label], model.classes)
        fields["label"] = model.classes[known] if known >= 0 else example.label
    return {**fields, **model.describe(row)}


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
    if path != "-" and (Path(path).expanduser().is_file() or not Path(path).expanduser().exists()):
        for _ in examples():
            pass
    return examples()


def check_output(output: str, *inputs: str) -> None:
    """Refuses an output that could not be written, or that would replace an input."""
    if output == "-":
        return
    path = Path(output).expanduser()
    if path.suffix.lower() in (".csv", ".tsv", ".xlsx", ".parquet", ".gz"):
        raise UserError(f"{path}: results are written as JSON Lines; name the output .jsonl")
    if not path.parent.is_dir() or (path.exists() and not path.is_file()):
        raise UserError(f"cannot write {path}; name a file in a folder that exists, or use -")
    for source in (Path(name).expanduser() for name in inputs):
        if path.exists() and source.exists() and path.samefile(source):
            raise UserError(f"{path} is the input too, and would be lost; name another output")


def write_records(output: str, records: Iterable[dict[str, Any]]) -> None:
    if output == "-":
        sys.stdout.writelines(map(json_line, records))
    else:
        write_json_lines(Path(output).expanduser(), records)


def _predict(model: Model, examples: Iterable[Example]) -> Iterator[tuple[Example, np.ndarray]]:
    behind, ahead = itertools.tee(examples)
    return zip(behind, model.stream(example.texts for example in ahead), strict=True)
