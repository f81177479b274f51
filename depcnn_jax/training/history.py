"""How far training has come, and what follows from that: the best epoch and early stopping."""

import dataclasses
import math
from typing import Any

from depcnn_jax.models.network import Params

MAIN_STAGE = "history"  # A stage is named after the file that lists its epochs.

Line = dict[str, Any]  # An epoch's number, mean loss, dev scores and seconds.


@dataclasses.dataclass
class TrainingProgress:
    """All that training needs to go on. Data order and dropout follow from the seed and counts.

    Attributes:
        logs: A line for each finished epoch, by stage. The last stage is the current one.
        steps: The steps taken of the unfinished epoch, with their total `loss` and `seconds`.
        compile_seconds: The time spent compiling steps.
        state: The train state as plain dicts of arrays, as of the last `TrainingLoop.snapshot`.
        best_params: The parameters of the stage's best epoch.
        frozen: The parameters that the stage before passed on.
    """

    logs: dict[str, list[Line]] = dataclasses.field(default_factory=dict)
    steps: int = 0
    loss: float = 0.0
    seconds: float = 0.0
    compile_seconds: float = 0.0
    state: dict[str, Any] = dataclasses.field(default_factory=dict)
    best_params: Params = dataclasses.field(default_factory=dict)
    frozen: Params = dataclasses.field(default_factory=dict)

    @property
    def stage(self) -> str:
        return [*self.logs][-1]

    @property
    def history(self) -> list[Line]:
        return self.logs[self.stage]

    @property
    def place(self) -> str:
        """How far it has come, in words."""
        done = len(self.history)
        place = f"step {self.steps} of epoch {done + 1}" if self.steps else f"epoch {done}"
        return place if self.stage == MAIN_STAGE else f"{place} of {self.stage}"

    def begin_stage(self, stage: str) -> None:
        """Freezes the last stage's best parameters, but for its head."""
        self.frozen = {part: params for part, params in self.best_params.items() if part != "head"}
        self.logs[stage], self.state, self.best_params = [], {}, {}

    def end_epoch(self, dev: dict[str, float]) -> Line:
        line = {"epoch": len(self.history) + 1, "loss": self.loss / self.steps, "dev": dev}
        self.history.append(line | {"train_seconds": self.seconds})
        self.steps, self.loss, self.seconds = 0, 0.0, 0.0
        return self.history[-1]


@dataclasses.dataclass(frozen=True)
class EarlyStopping:
    """Stops after `epochs`, or after `patience` epochs with no gain in the dev score `goal`."""

    goal: str
    epochs: int
    patience: int = 0

    def best(self, history: list[Line]) -> Line:
        """Returns the first epoch with the highest score. NaN, as of a correlation, is lowest."""
        scored = [line for line in history if not math.isnan(line["dev"][self.goal])]
        return max(scored, key=lambda line: line["dev"][self.goal], default=history[0])

    def should_stop(self, history: list[Line]) -> bool:
        waited = len(history) - self.best(history)["epoch"] if history else 0
        return len(history) >= self.epochs or 0 < self.patience <= waited
