"""The one training loop: pretraining stages, epochs, and the choice of the best epoch on dev."""

import contextlib
import dataclasses
import enum
import logging
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from flax import traverse_util
from jaxtyping import Array, Float

from depcnn_jax.data.preprocessor import Preprocessor
from depcnn_jax.errors import UserError
from depcnn_jax.models.network import Network, Params, init_params
from depcnn_jax.progress import progress as progress_bar
from depcnn_jax.settings import TrainSettings
from depcnn_jax.training.history import MAIN_STAGE, EarlyStopping, TrainingProgress
from depcnn_jax.training.trainer import Trainer, TrainingSet, on_host

log = logging.getLogger(__name__)


class Pause(enum.Enum):
    """What has just ended, where the loop can be saved or left."""

    DUE = enum.auto()  # Only in a cohort, which must now start the loop's `due` steps.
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


@dataclasses.dataclass(eq=False)
class TrainingLoop:
    """Trains a network, after its pretrainer if it has one, and keeps the best epoch on dev.

    Attributes:
        evaluate: Gives the dev scores of a stage's network with some parameters.
        start: The starting parameters in fine-tuning, which has no pretraining stage.
        frozen: Those of them that are not trained.
        progress: Where to start from. It is kept up to date.
        cohort: The loops that this one trains with, if any. They share their seconds equally.
    """

    network: Network
    preprocessor: Preprocessor
    data: TrainingSet
    evaluate: Callable[[Network, Params], dict[str, float]]
    settings: TrainSettings
    seed: int
    start: Params = dataclasses.field(default_factory=dict)
    frozen: Params = dataclasses.field(default_factory=dict)
    progress: TrainingProgress = dataclasses.field(default_factory=TrainingProgress)
    cohort: Sequence["TrainingLoop"] = dataclasses.field(default=(), repr=False)

    def run(
        self, around_steps: Callable[[], contextlib.AbstractContextManager] = contextlib.nullcontext
    ) -> Generator[Pause]:
        """Trains to the end, and yields after each compiled call and each epoch.

        Args:
            around_steps: Gives a context for each compiled call, such as a profiler's.
        """
        stages = [(MAIN_STAGE, self.network, self.settings)]
        while not self.start and (first := stages[0][1].pretrainer()):
            shorter = dataclasses.replace(self.settings, epochs=self.settings.pretrain_epochs)
            stages.insert(0, ("pre" * len(stages) + "training", first, shorter))

        now = self.progress
        for name, network, settings in stages:
            if name not in now.logs:
                now.begin_stage(name)
                now.frozen |= self.frozen
            if name == now.stage and not self._early_stopping(settings).should_stop(now.history):
                if len(stages) > 1:
                    log.info("Training %s", type(network.encoder).__name__)
                yield from self._run_stage(network, settings, around_steps)

    def snapshot(self) -> TrainingProgress:
        """At a pause, returns the progress with the train state copied off the devices."""
        self.settle()
        state = self.trainer.state()
        self._check_finite(state["params"])
        self.progress.state = state
        return self.progress

    def started(self, losses: Float[Array, " steps"], steps: int) -> None:
        """Notes a compiled call that may still be running."""
        self._running.append((losses, steps))

    def settle(self, but_for: int = 0) -> None:
        """Waits for the calls that were started, but for the last few, and counts their steps."""
        now = self.progress
        while len(self._running) > but_for:
            running, steps = self._running.pop(0)
            with self._timed():
                losses = on_host(running)[:steps]
            if bad := np.flatnonzero(~np.isfinite(losses)).tolist():
                raise self._diverged("the loss is", now.steps + bad[0] + 1)
            now.steps += steps
            now.loss += float(losses.sum(dtype=float))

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
        params = self.start or init_params(network, self.preprocessor, jax.random.key(self.seed))
        trained = _without(params, now.frozen)
        self.trainer = Trainer(
            network,
            trained,
            self.data,
            settings,
            self.seed,
            now.frozen,
            now.state,
            bool(self.cohort),
        )
        self._running: list[tuple[Array, int]] = []
        while not stopping.should_stop(now.history):
            yield from self._run_steps(around_steps)

            self._check_finite(params := self.trainer.params())
            line = now.end_epoch(self.evaluate(network.without_dropout(), params))
            values = line["epoch"], line["loss"], stopping.goal, line["dev"][stopping.goal]
            if self is [*self.cohort, self][0]:  # One member speaks for a cohort.
                log.info("Epoch %d: loss %.4f, dev %s %.4f, %.2f s", *values, line["train_seconds"])
            if (best := stopping.best(now.history)) is line:
                now.best_params = params
            is_over = stopping.should_stop(now.history)
            if is_over and line["epoch"] < stopping.epochs:
                log.info("Stopping early: no gain since epoch %d", best["epoch"])
            yield Pause.STAGE if is_over else Pause.EPOCH

    def _run_steps(self, around_steps: Callable) -> Iterator[Pause]:
        """Takes the steps that are left of the current epoch."""
        now, total = self.progress, self.trainer.steps_per_epoch
        stacks = self.trainer.stacks(epoch := len(now.history) + 1, now.steps)
        bar = progress_bar(f"Steps of epoch {epoch}", total, now.steps)
        with contextlib.nullcontext(bool) if self.cohort else bar as advance:
            while True:
                with self._timed():
                    self.due = next(stacks, None)
                if self.due is None:
                    return self.settle()
                if self.cohort:
                    yield Pause.DUE
                else:
                    with around_steps(), self._timed():
                        self.started(self.trainer.start_steps(*self.due), self.due[1])
                self.settle(but_for=1)  # So the device always has its next call.
                advance(self.due[1])
                yield Pause.STEPS

    @contextlib.contextmanager
    def _timed(self) -> Iterator[None]:
        start, compiled = time.perf_counter(), self.trainer.compile_seconds
        yield
        compiling = self.trainer.compile_seconds - compiled
        spend([*self.cohort] or [self], time.perf_counter() - start - compiling, compiling)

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


def spend(loops: Sequence[TrainingLoop], seconds: float, compile_seconds: float) -> None:
    for loop in loops:
        loop.progress.seconds += seconds / len(loops)
        loop.progress.compile_seconds += compile_seconds / len(loops)


def _without(params: Params, frozen: Params) -> Params:
    flat, gone = traverse_util.flatten_dict(params), traverse_util.flatten_dict(frozen)
    return traverse_util.unflatten_dict({path: flat[path] for path in flat if path not in gone})
