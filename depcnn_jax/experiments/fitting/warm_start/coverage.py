"""Whether new rows speak for all that a model knows, so that its networks can learn from them."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool

from depcnn_jax.inference.model import Model
from depcnn_jax.inputs.example import Example
from depcnn_jax.inputs.fingerprints import LearntRows
from depcnn_jax.inputs.labels import CLASSES, NUMBERS, SETS
from depcnn_jax.tasks.base import Logits, Task

FEWEST, _PLENTY = 10, 50  # Rows of a class. Between the two, it needs a third of the largest's.
_RANGES = ("low numbers", "middling numbers", "high numbers")
_BOUNDS = (-0.4, 0.4)  # In spreads from the mean. They cut normal labels into thirds.


def thin_classes(earlier: Model, task: Task, rows: Sequence[Example]) -> list[str]:
    """Names the model's classes, labels or ranges of numbers of which the rows have too few.

    Every class shares a network's encoder, so tuning it on these rows would harm those classes.

    Args:
        task: The one that continues the earlier model's.
    """
    if task.labels_nodes or task.label_kind not in (CLASSES, SETS, NUMBERS):
        return []  # No linear correction can learn such labels.
    targets, names = task.targets(rows), earlier.classes or _RANGES
    learnt = earlier.learnt
    if learnt.is_complete and np.isin(learnt.hashes, LearntRows().extended(rows).hashes).all():
        return [names[label] for label in task.unobserved_outputs(rows)]

    if task.label_kind == SETS:
        counts = (targets == 1).sum(0)
    else:
        if task.label_kind == NUMBERS:
            targets = np.digitize(targets, _BOUNDS)
        counts = np.bincount(targets, minlength=len(names))
    enough = np.clip(counts.max() / 3, FEWEST, _PLENTY)
    return [name for name, count in zip(names, counts, strict=False) if count < enough]


def of_thin_classes(
    task: Task, thin: Sequence[str], logits: Logits
) -> Bool[np.ndarray, "examples outputs"]:
    """Marks the logits of thin labels, or all those of an example that is given a thin class."""
    if task.label_kind == NUMBERS:
        return np.isin(_RANGES, thin)[np.digitize(logits, _BOUNDS)]
    is_thin = np.isin(getattr(task, "classes", ()), thin)
    marks = is_thin if task.label_kind == SETS else is_thin[logits.argmax(1), None]
    return np.broadcast_to(marks, logits.shape)
