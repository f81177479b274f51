"""What is learnt from the texts. A new task is a file here, and its import below."""

# Importing a task's module registers it.
from depcnn_jax.tasks import (  # noqa: F401
    classify,
    classify_nodes,
    duplicates,
    multilabel,
    pair_classify,
    rank,
    regress,
)
from depcnn_jax.tasks.base import TASKS, Task

__all__ = ["TASKS", "Task"]
