"""`audit`: a file's rows, in order of how likely their labels are to be wrong."""

import copy
import dataclasses
import logging
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from depcnn_jax.apps.labelling.out_of_fold import Judgements, judge_labels, places_of_copies
from depcnn_jax.experiments.config.checks import run_settings
from depcnn_jax.experiments.fitting.inputs import Inputs
from depcnn_jax.inputs.example import Example
from depcnn_jax.inputs.files import sheets
from depcnn_jax.inputs.files.outputs import input_columns
from depcnn_jax.inputs.files.own_columns import AUDIT
from depcnn_jax.inputs.files.reader import complete, is_complete, read_examples
from depcnn_jax.inputs.files.sheets import Sheet, SheetRow
from depcnn_jax.inputs.sources import load_examples
from depcnn_jax.inputs.splits import Splits
from depcnn_jax.settings import RunSettings
from depcnn_jax.tasks import TASKS, Task
from depcnn_jax.tasks.checks import check_label_kind, column_hints
from depcnn_jax.tasks.multilabel import MultiLabel
from depcnn_jax.trees.errors import UserError
from depcnn_jax.trees.tree import as_string

log = logging.getLogger(__name__)

FOLDS = 5
_ADDED = ("row", "suggestion", "suspicion", "conflicts_with")
_MOST_NAMED = 10  # Of the rows that one conflicts with.
_LEAST = 1e-8  # An exact 0 or 1 would make `suspicion` look like a label's column of 0s and 1s.


def audit(
    config: ConfigDict, output: str | os.PathLike | None = None, *, output_format: str = ""
) -> dict[str, Any]:
    """Ranks the rows of `data.train` by how likely their labels are to be wrong.

    Each row is judged by a model of the config that has learnt neither it nor a copy of it.

    Args:
        config: As for training. `data.folds` is 5 unless it is set, and dev and test are not read.
        output: A sheet to write the rows to.
        output_format: `csv`, `tsv`, `xlsx` or `jsonl`, if the extension does not tell.

    Returns:
        The `rows`, likeliest wrong first; the number of `suspects`, with which the model disagrees;
        the `conflicts`, which are same texts with different labels; and the `overlapping_classes`.
    """
    settings = _for_auditing(config)
    path = settings.data.train
    given = [name for name in (path, config.data.dev, config.data.test) if name]
    target, form = sheets.check_output(output, given, sheets.FORMATS, output_format)
    rows = _read(settings)
    examples = list(complete((row.example for row in rows), path))
    judged = [row for row in rows if is_complete(row.example)]
    inputs = _inputs(settings, examples)

    conflicts = _conflicts(inputs, [row.number for row in judged])
    judgements = judge_labels(inputs)
    unjudged = [row for row in rows if not is_complete(row.example)]
    sheet = _sheet(judged, unjudged, judgements, conflicts)
    if form:
        sheet.write(target, form)
    return {
        "rows": sheet.records(),
        "suspects": int((judgements.suspicion > 0.5).sum()),
        "conflicts": conflicts,
        "overlapping_classes": list(judgements.overlapping_classes),
    }


def _for_auditing(config: ConfigDict) -> RunSettings:
    """Returns settings that hold out every row once, and always with its copies."""
    config = copy.deepcopy(config)
    data = config.data
    split = "text" if data.split == "row" else data.split
    data.update(dev="", test="", folds=data.folds or FOLDS, split=split, assignment="hashed")
    return run_settings(config)


def _read(settings: RunSettings) -> list[SheetRow]:
    task, path = TASKS[settings.task].from_settings(settings), settings.data.train
    layout = task.layout(vars(settings.data), keep_fields=True, is_for_training=True)
    if path.startswith("tfds:"):
        examples = (_with_fields(e, task) for e in load_examples(path, "train", layout))
        return list(sheets.numbered(examples, "tfds"))
    with column_hints(task):
        records = read_examples(path, layout, need_labels=True)
        return list(sheets.numbered(records, layout.format_of(path)))


def _with_fields(example: Example, task: Task) -> Example:
    texts = zip(task.roles, map(as_string, example.texts), strict=True)
    return dataclasses.replace(example, fields=[*texts, ("label", example.label)])


def _inputs(settings: RunSettings, examples: Sequence[Example]) -> Inputs:
    task = TASKS[settings.task].from_settings(settings)
    check_label_kind(task, examples, strict=settings.data.check_labels)
    # A row that is kept from every test set has a label that can be wrong too.
    examples = [dataclasses.replace(example, train_only=False) for example in examples]
    inputs = Inputs(settings, Splits(examples, [], []))
    learnt = inputs.start.learnt
    if not learnt.is_complete or learnt.has(examples).any():
        raise UserError(
            f"init_from may have learnt rows of {settings.data.train}, and would then vouch for "
            "their labels; leave it out"
        )
    return inputs


def _conflicts(inputs: Inputs, numbers: Sequence[int]) -> list[dict[str, Any]]:
    """Returns each text that has different labels, with the rows of each label."""
    task, examples = inputs.task, inputs.given.train
    conflicts = []
    for places in places_of_copies(inputs):
        copies = [examples[place] for place in places]
        if len(copies) > 1 and _disagree(task, copies):
            conflicts.append(
                {
                    "texts": list(map(as_string, copies[0].texts)),
                    "rows": [numbers[place] for place in places],
                    "labels": list(map(task.shown_label, copies)),
                }
            )
    return conflicts


def _disagree(task: Task, copies: Sequence[Example]) -> bool:
    if isinstance(task, MultiLabel):  # A label that one copy does not observe is no conflict.
        truth = task.targets(copies)
        return bool(((truth == 1).any(0) & (truth == 0).any(0)).any())
    return any(task.shown_label(other) != task.shown_label(copies[0]) for other in copies)


def _sheet(
    judged: Sequence[SheetRow],
    unjudged: Sequence[SheetRow],
    judgements: Judgements,
    conflicts: Sequence[dict[str, Any]],
) -> Sheet:
    """Lists every row, those with no text or label last, so it can take the file's place."""
    rivals: dict[int, str] = {}
    for conflict in conflicts:
        pairs = list(zip(conflict["rows"], map(repr, conflict["labels"]), strict=True))
        for label in {label for _, label in pairs}:
            others = [str(number) for number, other in pairs if other != label][:_MOST_NAMED]
            rivals |= {number: " ".join(others) for number, same in pairs if same == label}

    suspicion = judgements.suspicion.clip(_LEAST, 1 - _LEAST).round(8).tolist()
    rows: list[tuple[Example, list[Any]]] = []
    for place in np.argsort(-judgements.suspicion, kind="stable"):
        number, example = judged[place]
        suggestion = judgements.suggestions[place]
        rows.append((example, [number, suggestion, suspicion[place], rivals.get(number)]))
    rows += [(example, [number, None, None, None]) for number, example in unjudged]
    return Sheet(input_columns((row.example for row in [*judged, *unjudged]), AUDIT), _ADDED, rows)
