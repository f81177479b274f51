"""What is learnt from the texts. A new task is a file here, and its import below."""

# Importing a task's module registers it.
from depcnn_jax.tasks import classify, duplicates, multilabel, pair_classify, rank, regress  # noqa: F401
from depcnn_jax.tasks.base import TASKS, Task

__all__ = ["TASKS", "Task"]
