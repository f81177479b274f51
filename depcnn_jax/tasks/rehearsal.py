"""Tries a task on made-up logits, so that its faults show before training and not after."""

import math
from collections.abc import Sequence

import numpy as np

from depcnn_jax.errors import UserError
from depcnn_jax.tasks.base import Task
from depcnn_jax.text.example import Example

_EXAMPLES = 500


def rehearse(task: Task, dev: Sequence[Example]) -> None:
    """Calls all that the end of a run will call on a fitted task."""
    examples, name = dev[:_EXAMPLES], type(task).__name__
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
