"""How far training has come, early stopping, and the interface to whatever keeps checkpoints."""

import contextlib
import dataclasses
import math
import time
from collections.abc import Callable, Iterator
from typing import Any

from depcnn_jax.models.network import Params

MAIN_STAGE = "history"  # A stage is named after the file that lists its epochs.

EpochLog = dict[str, Any]  # An epoch's number, mean loss, dev scores and seconds.


@dataclasses.dataclass
class TrainingProgress:
    """All that training needs to go on. Data order and dropout follow from the seed and counts.

    Attributes:
        logs: An entry for each finished epoch, by stage. The last stage is the current one.
        steps: The steps taken of the unfinished epoch, with their total `loss` and `seconds`.
        compile_seconds: The time spent compiling steps.
        elapsed: All the time that the loop has taken, over every attempt at it.
        state: The train state as plain dicts of arrays, as of the last checkpoint.
        best_params: The parameters of the stage's best epoch.
        frozen: The parameters that the stage uses and does not train.
    """

    logs: dict[str, list[EpochLog]] = dataclasses.field(default_factory=dict)
    steps: int = 0
    loss: float = 0.0
    seconds: float = 0.0
    compile_seconds: float = 0.0
    elapsed: float = 0.0
    state: dict[str, Any] = dataclasses.field(default_factory=dict)
    best_params: Params = dataclasses.field(default_factory=dict)
    frozen: Params = dataclasses.field(default_factory=dict)

    @property
    def stage(self) -> str:
        return list(self.logs)[-1]

    @property
    def history(self) -> list[EpochLog]:
        return self.logs[self.stage]

    @property
    def place(self) -> str:
        """How far it has come, in words."""
        done = len(self.history)
        place = f"step {self.steps} of epoch {done + 1}" if self.steps else f"epoch {done}"
        return place if self.stage == MAIN_STAGE else f"{place} of {self.stage}"

    def begin_stage(self, stage: str, frozen: Params) -> None:
        """Freezes those parameters, and the last stage's best ones but for its head."""
        pretrained = {part: params for part, params in self.best_params.items() if part != "head"}
        self.frozen = pretrained | frozen
        self.logs[stage], self.state, self.best_params = [], {}, {}

    def end_epoch(self, dev_scores: dict[str, float]) -> EpochLog:
        entry = {"epoch": len(self.history) + 1, "loss": self.loss / self.steps, "dev": dev_scores}
        self.history.append(entry | {"train_seconds": self.seconds})
        self.steps, self.loss, self.seconds = 0, 0.0, 0.0
        return self.history[-1]


@dataclasses.dataclass(frozen=True)
class EarlyStopping:
    """Stops after `epochs`, or after `patience` epochs with no gain in the dev score `goal`.

    A gain of `min_delta` or less does not count, though its epoch can still be the best.
    """

    goal: str
    epochs: int
    patience: int = 0
    min_delta: float = 0.0

    def best(self, history: list[EpochLog]) -> EpochLog:
        """Returns the first epoch with the highest score, or the last if there is no dev set.

        NaN, as of a correlation, is the lowest score.
        """
        if not history[-1]["dev"]:
            return history[-1]
        scored = [entry for entry in history if not math.isnan(entry["dev"][self.goal])]
        return max(scored, key=lambda entry: entry["dev"][self.goal], default=history[0])

    def last_gain(self, history: list[EpochLog]) -> int:
        """Returns the last epoch that beat the gain before it by more than `min_delta`."""
        epoch, to_beat = 1, -math.inf
        for entry in history:
            if (score := entry["dev"][self.goal]) > to_beat:
                epoch, to_beat = entry["epoch"], score + self.min_delta
        return epoch

    def should_stop(self, history: list[EpochLog]) -> bool:
        if len(history) >= self.epochs:
            return True
        return self.patience > 0 and len(history) - self.last_gain(history) >= self.patience


class Checkpointer:
    """Keeps one loop's progress. This one keeps nothing, and `jobs/` has the one that writes."""

    def restore(self) -> TrainingProgress:
        """Returns the progress to go on from."""
        return TrainingProgress()

    def for_refit(self) -> "Checkpointer":
        """Returns the checkpointer of the loop that trains this one's network again."""
        return Checkpointer()

    def is_due(self, progress: TrainingProgress, ends_epoch: bool = False) -> bool:
        """Tells whether to save now. It is asked after each compiled call and each epoch."""
        return False

    def save(self, progress: TrainingProgress) -> None:
        """Keeps the progress, whose train state is up to date."""

    def log_epochs(self, progress: TrainingProgress) -> None:
        """Shows the finished epochs to whoever watches the run."""

    def deferring_signals(self) -> contextlib.AbstractContextManager[Callable[[], bool]]:
        """Puts off a stop signal until the context ends, and yields a test of whether one came."""
        return contextlib.nullcontext(lambda: False)

    def is_signalled(self) -> bool:
        """Tells whether this process has put off a stop signal, without asking the others."""
        return False

    def profiling(self, wait: Callable[[], Any]) -> contextlib.AbstractContextManager:
        """Surrounds each compiled call. `wait` returns once the devices have finished it."""
        return contextlib.nullcontext()


class Stopwatch:
    """Adds up seconds by kind. Runs that are vmapped share one, and each bears an equal part."""

    def __init__(self) -> None:
        self.runs = 1
        self.seconds = {"train": 0.0, "compile": 0.0}

    @contextlib.contextmanager
    def timing(self, kind: str = "train") -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[kind] += (time.perf_counter() - start) / self.runs
