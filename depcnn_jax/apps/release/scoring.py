"""Runs saved models over the labelled rows of a file."""

import dataclasses
import itertools
import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from depcnn_jax.apps.reading import checked_examples
from depcnn_jax.inference.model import Model
from depcnn_jax.inputs.example import Example
from depcnn_jax.inputs.files.reader import Layout, complete, is_complete
from depcnn_jax.inputs.files.sheets import SheetRow, numbered
from depcnn_jax.inputs.fingerprints import LearntRows
from depcnn_jax.support.progress import progress
from depcnn_jax.tasks.base import Logits, Task
from depcnn_jax.tasks.checks import with_a_known_label
from depcnn_jax.tasks.regress import Regress
from depcnn_jax.trees.errors import UserError

log = logging.getLogger(__name__)


class Scored(NamedTuple):
    """Some examples, with their labels as one model reads them, and what it makes of them."""

    task: Task
    examples: Sequence[Example]
    logits: Logits
    familiarity: Float[np.ndarray, " examples"] | None

    def where(self, is_kept: Bool[np.ndarray, " examples"]) -> "Scored":
        examples = list(itertools.compress(self.examples, is_kept))
        familiarity = None if self.familiarity is None else self.familiarity[is_kept]
        return Scored(self.task, examples, self.logits[is_kept], familiarity)


def labelled_rows(models: Sequence[Model], path: str, layout: Layout) -> list[SheetRow]:
    """Returns the rows that have a text and a label, which is as the file spells it."""
    layout = dataclasses.replace(layout, keep_fields=True)
    records = checked_examples([model.parser for model in models], path, layout, need_labels=True)
    records = with_a_known_label(models[0].fitted_task, records)
    rows = list(numbered(records, layout.format_of(path)))
    examples = list(complete((row.example for row in rows), path))
    for model in models:
        task = model.fitted_task
        list(task.read_labels(with_a_known_label(task, examples)))  # Refuses what it cannot read.
        warn_of_unrecorded_rows(model)
    return [row for row in rows if is_complete(row.example)]


def fitted_rows(model: Model) -> LearntRows:
    """Returns the rows that a model has learnt, and those known to be of its `data.dev` file.

    Where all held-out rows count as dev, they may be of an older model's test file.
    """
    if len(model.dev_rows.hashes) >= len(model.held_out.hashes):
        return model.learnt
    hashes = np.union1d(model.learnt.hashes, model.dev_rows.hashes)
    return dataclasses.replace(model.learnt, hashes=hashes)


def learnt_rows(
    rows: Sequence[Sequence[SheetRow]], records: Sequence[LearntRows], task: Task
) -> Bool[np.ndarray, "records rows"]:
    """Marks the rows that each record has, and refuses a file that has no others.

    Args:
        rows: For each record, the file's rows as its model reads them.
    """
    examples = [[row.example for row in own] for own in rows]
    pairs = zip(records, examples, strict=True)
    is_learnt = np.array([record.has(own, task.scores_by_query) for record, own in pairs])
    if is_learnt.any(0).all():
        raise UserError(
            f"every row of {examples[0][0].source} has been learnt, or served as dev, so no "
            "result there would hold for new texts; give rows that played no part in training"
        )
    return is_learnt


def score_rows(model: Model, rows: Sequence[SheetRow]) -> Scored:
    task = model.fitted_task
    examples = list(task.read_labels(row.example for row in rows))
    logits, familiarity = [], []
    with progress(f"Rows scored by model {model.id}", len(examples)) as advance:
        for texts, chunk in model.stream_logits(example.texts for example in examples):
            logits.append(chunk)
            if model.familiarity:
                familiarity.append(model.familiarity(task, texts, chunk))
            advance(len(chunk))
    rated = np.concatenate(familiarity) if familiarity else None
    return Scored(task, examples, np.concatenate(logits), rated)


def score_name(task: Task) -> str:
    """Names the score that decides. A correlation would pass numbers that are all too high."""
    return "r2" if isinstance(task, Regress) else task.goals[0]


def warn_of_unrecorded_rows(model: Model) -> None:
    if not model.learnt.is_complete:
        log.warning(
            "Model %s, or an ancestor, was saved with no record of the rows that it learnt, so "
            "these scores hold only if the file has none of them",
            model.id,
        )
