"""What is learnt from the texts. A new task is a class here, and the import of its file below."""

# Importing a task's module registers it.
from depcnn_jax.tasks import (
    classify,  # noqa: F401
    matching,  # noqa: F401
    multilabel,  # noqa: F401
    regress,  # noqa: F401
    spans,  # noqa: F401
)
from depcnn_jax.tasks.base import TASKS, Task

__all__ = ["TASKS", "Task"]
