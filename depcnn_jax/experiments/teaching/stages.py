"""The interface to whatever keeps the stages that come before a student's training."""

from collections.abc import Callable, Sequence
from typing import Any

from depcnn_jax.experiments.fitting.fitted import Fitted
from depcnn_jax.settings import RunSettings
from depcnn_jax.training.progress import Checkpointer

TEACHER, WITHOUT_POOL, STUDENT = "teacher", "without_pool", "student"

Fit = Callable[[RunSettings, Sequence[Checkpointer]], Fitted]


class Stages:
    """Keeps each stage's result in memory. `jobs/` has the one that writes."""

    def __init__(self) -> None:
        self._fitted: dict[str, Fitted] = {}

    def complete(self, name: str, settings: RunSettings, fit: Fit) -> None:
        """Fits a stage's model, unless that is done. Every process must call this."""
        self._fitted[name] = fit(settings, ())

    def fitted(self, name: str) -> Fitted | None:
        """Returns a completed stage's model. Only the first process is sure to have it."""
        return self._fitted.get(name)

    def remembered(self, name: str, compute: Callable[[], Any]) -> Any:
        """Returns a value that JSON can hold, which is computed unless that is done."""
        return compute()
