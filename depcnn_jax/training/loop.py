"""The one training loop: pretraining stages, epochs, and the choice of the best epoch on dev."""

import contextlib
import dataclasses
import enum
import logging
from collections.abc import Callable, Generator, Iterator
from typing import Any

import jax
import numpy as np
from flax import traverse_util

from depcnn_jax.data.preprocessor import Preprocessor
from depcnn_jax.errors import UserError
from depcnn_jax.models.network import Network, Params, init_params
from depcnn_jax.progress import progress as progress_bar
from depcnn_jax.settings import TrainSettings
from depcnn_jax.training.history import MAIN_STAGE, EarlyStopping, TrainingProgress
from depcnn_jax.training.trainer import Trainer, TrainingSet

log = logging.getLogger(__name__)


class Pause(enum.Enum):
    """What has just ended, where the loop can be saved or left."""

    STEPS = enum.auto()
    EPOCH = enum.auto()
    STAGE = enum.auto()  # An epoch too.


@dataclasses.dataclass(frozen=True)
class TrainResult:
    """The best epoch with its parameters and dev scores, and the time that all epochs took."""

    params: Params
    dev: dict[str, float]
    epoch: int
    compile_seconds: float
    train_seconds: float


class Diverged(UserError):
    """The loss or the parameters stopped being finite."""


@dataclasses.dataclass
class TrainingLoop:
    """Trains a network, after its pretrainer if it has one, and keeps the best epoch on dev.

    Attributes:
        evaluate: Gives the dev scores of a stage's network with some parameters.
        progress: Where to start from. It is kept up to date.
    """

    network: Network
    preprocessor: Preprocessor
    data: TrainingSet
    evaluate: Callable[[Network, Params], dict[str, float]]
    settings: TrainSettings
    seed: int
    progress: TrainingProgress = dataclasses.field(default_factory=TrainingProgress)

    def run(
        self, around_steps: Callable[[], contextlib.AbstractContextManager] = contextlib.nullcontext
    ) -> Generator[Pause]:
        """Trains to the end, and yields after each compiled call and each epoch.

        Args:
            around_steps: Gives a context for each compiled call, such as a profiler's.
        """
        stages = [(MAIN_STAGE, self.network, self.settings)]
        while first := stages[0][1].pretrainer():
            shorter = dataclasses.replace(self.settings, epochs=self.settings.pretrain_epochs)
            stages.insert(0, ("pre" * len(stages) + "training", first, shorter))

        now = self.progress
        for name, network, settings in stages:
            if name not in now.logs:
                now.begin_stage(name)
            if name == now.stage and not self._early_stopping(settings).should_stop(now.history):
                if len(stages) > 1:
                    log.info("Training %s", type(network.encoder).__name__)
                yield from self._run_stage(network, settings, around_steps)

    def snapshot(self) -> TrainingProgress:
        """At a pause, returns the progress with the train state copied off the devices."""
        state = self._trainer.state()
        self._check_finite(state["params"])
        self.progress.state = state
        return self.progress

    def result(self) -> TrainResult | None:
        """Returns the best epoch so far, if the main stage has finished one."""
        now = self.progress
        if not now.logs.get(MAIN_STAGE):
            return None
        best = self._early_stopping(self.settings).best(now.history)
        seconds = sum(line["train_seconds"] for lines in now.logs.values() for line in lines)
        params = jax.device_put(now.best_params)
        return TrainResult(params, best["dev"], best["epoch"], now.compile_seconds, seconds)

    def _run_stage(
        self, network: Network, settings: TrainSettings, around_steps: Callable
    ) -> Iterator[Pause]:
        now, stopping = self.progress, self._early_stopping(settings)
        params = init_params(network, self.preprocessor, jax.random.key(self.seed))
        trained = _without(params, now.frozen)
        self._trainer = Trainer(
            network, trained, self.data, settings, self.seed, now.frozen, now.state
        )
        while not stopping.should_stop(now.history):
            yield from self._run_steps(around_steps)

            self._check_finite(params := self._trainer.params())
            line = now.end_epoch(self.evaluate(network.without_dropout(), params))
            values = line["epoch"], line["loss"], stopping.goal, line["dev"][stopping.goal]
            log.info("Epoch %d: loss %.4f, dev %s %.4f, %.2f s", *values, line["train_seconds"])
            if (best := stopping.best(now.history)) is line:
                now.best_params = params
            is_over = stopping.should_stop(now.history)
            if is_over and line["epoch"] < stopping.epochs:
                log.info("Stopping early: no gain since epoch %d", best["epoch"])
            yield Pause.STAGE if is_over else Pause.EPOCH

    def _run_steps(self, around_steps: Callable) -> Iterator[Pause]:
        """Takes the steps that are left of the current epoch."""
        now, total = self.progress, self._trainer.steps_per_epoch
        calls = self._trainer.calls(epoch := len(now.history) + 1, now.steps)
        with progress_bar(f"Steps of epoch {epoch}", total, now.steps) as advance:
            while now.steps < total:
                with around_steps():
                    call = next(calls)
                if bad := np.flatnonzero(~np.isfinite(call.losses)).tolist():
                    raise self._diverged("the loss is", now.steps + bad[0] + 1)
                now.steps += len(call.losses)
                now.loss += float(call.losses.sum(dtype=float))
                now.seconds += call.seconds
                now.compile_seconds += call.compile_seconds
                advance(len(call.losses))
                yield Pause.STEPS

    def _early_stopping(self, settings: TrainSettings) -> EarlyStopping:
        goal = settings.goal or self.data.task.goals[0]
        return EarlyStopping(goal, settings.epochs, settings.patience)

    def _check_finite(self, params: dict[str, Any]) -> None:
        """A step can have a finite loss and still ruin the parameters."""
        if not all(np.isfinite(array).all() for array in jax.tree.leaves(params)):
            raise self._diverged("the weights are", self.progress.steps)

    def _diverged(self, what: str, step: int) -> Diverged:
        place = dataclasses.replace(self.progress, steps=step).place
        return Diverged(
            f"{what} not finite at {place}; lower train.learning_rate, in a new workdir"
        )


def _without(params: Params, frozen: Params) -> Params:
    flat, gone = traverse_util.flatten_dict(params), traverse_util.flatten_dict(frozen)
    return traverse_util.unflatten_dict({path: flat[path] for path in flat if path not in gone})
