"""Runs saved models over those labelled rows of a file that none of them has learnt."""

import dataclasses
import itertools
import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from depcnn_jax.files.reader import Layout, complete, is_complete
from depcnn_jax.files.sheets import SheetRow, numbered
from depcnn_jax.inference.files import read_checked
from depcnn_jax.inference.model import Model
from depcnn_jax.support.errors import UserError
from depcnn_jax.support.progress import progress
from depcnn_jax.tasks.base import Logits, Task
from depcnn_jax.tasks.checks import with_a_known_label
from depcnn_jax.tasks.regress import Regress
from depcnn_jax.text.example import Example

log = logging.getLogger(__name__)


class Scored(NamedTuple):
    """Some examples, with their labels as one model reads them, and what it makes of them."""

    task: Task
    examples: Sequence[Example]
    logits: Logits
    familiarity: Float[np.ndarray, " examples"] | None


def unlearnt_rows(models: Sequence[Model], path: str, layout: Layout) -> tuple[list[SheetRow], int]:
    """Returns the rows, with their labels as the file spells them, and how many were learnt."""
    layout = dataclasses.replace(layout, keep_fields=True)
    records = read_checked([model.parser for model in models], path, layout, models[0].fitted_task)
    rows = list(numbered(records, layout.format_of(path)))
    examples = list(complete((row.example for row in rows), path))
    rows = [row for row in rows if is_complete(row.example)]

    is_learnt = np.zeros(len(rows), bool)
    for model in models:
        task = model.fitted_task
        list(task.read_labels(with_a_known_label(task, examples)))  # Refuses what it cannot read.
        is_learnt |= model.learnt.has(examples, task.scores_by_query)
        warn_of_unrecorded_rows(model)
    if is_learnt.all():
        raise UserError(
            f"every row of {path} has been learnt, so no result there would hold for new texts; "
            "give rows that were not trained on"
        )
    if is_learnt.any():
        log.info("%s: left out %d rows that have been learnt", path, is_learnt.sum())
    return list(itertools.compress(rows, ~is_learnt)), int(is_learnt.sum())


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
