"""The one training loop: pretraining stages, epochs, checkpoints and early stopping on dev."""

import contextlib
import dataclasses
import itertools
import logging
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import traverse_util

from depcnn_jax.models.network import Network, Params
from depcnn_jax.training.network_step import NetworkBatch
from depcnn_jax.training.objective import TrainingSet
from depcnn_jax.training.progress import (
    MAIN_STAGE,
    Checkpointer,
    EarlyStopping,
    Stopwatch,
    TrainingProgress,
)
from depcnn_jax.training.settings import TrainSettings
from depcnn_jax.training.trainer import Trainer
from depcnn_jax.trees.errors import UserError

log = logging.getLogger(__name__)

Signalled = Callable[[], bool]  # Tells whether a stop signal has come to this process.
ProgressBar = Callable[..., contextlib.AbstractContextManager[Callable[[int], Any]]]


def _no_progress_bar(*_: Any, hidden: bool) -> contextlib.AbstractContextManager:
    return contextlib.nullcontext(lambda steps: None)


class Stage(NamedTuple):
    """One network to train. It freezes what the stage before it learnt, but for the head.

    Attributes:
        name: `MAIN_STAGE`, or that of a pretraining stage before it.
        initial_params: Gives the parameters to start from. A stage that has begun never asks.
        frozen: Further parameters that are not trained.
        part_rates: The peak learning rate of each part of the network that has its own.
    """

    name: str
    network: Network
    settings: TrainSettings
    initial_params: Callable[[], Params]
    frozen: Params
    part_rates: Mapping[str, float] | None = None


class Call(NamedTuple):
    """The batches of one compiled call, for a trainer to take so many steps on."""

    trainer: Trainer
    stack: NetworkBatch
    steps: int


@dataclasses.dataclass(frozen=True)
class TrainResult:
    """The best epoch with its parameters and dev scores, and the time that all epochs took.

    `earlier_seconds` is what the attempts before this one took, up to their last checkpoint.
    """

    params: Params
    dev: dict[str, float]
    epoch: int
    compile_seconds: float
    train_seconds: float
    earlier_seconds: float

    def followed_by(self, refit: "TrainResult") -> "TrainResult":
        """Keeps this epoch and its dev scores, with a refit's parameters and the time of both."""
        return dataclasses.replace(
            self,
            params=refit.params,
            compile_seconds=self.compile_seconds + refit.compile_seconds,
            train_seconds=self.train_seconds + refit.train_seconds,
            earlier_seconds=self.earlier_seconds + refit.earlier_seconds,
        )


class Diverged(UserError):
    """The loss or the parameters stopped being finite."""


class TrainingLoop:
    """Trains each stage in turn from the last checkpoint, and keeps the best epoch on dev.

    Args:
        evaluate: Gives the dev scores of a stage's network with some parameters, or None if it
            broke off for a stop signal. If it gives no scores, the last epoch is kept.
        seed: Fixes the order of the data and the dropout masks.
        progress_bar: Is given a title, an epoch's steps, those done, and whether it is `hidden`.
    """

    def __init__(
        self,
        stages: list[Stage],
        data: TrainingSet,
        evaluate: Callable[[Network, Params, Signalled], dict[str, float] | None],
        seed: int,
        checkpointer: Checkpointer,
        progress_bar: ProgressBar = _no_progress_bar,
    ) -> None:
        self.checkpointer = checkpointer
        self._stages, self._data, self._seed = stages, data, seed
        self._evaluate, self._progress_bar = evaluate, progress_bar
        self._progress = TrainingProgress()
        self._is_finished, self._is_saved = False, True
        self._earlier_seconds: float | None = None

    def run(self) -> None:
        """Trains to the end. SIGTERM and Ctrl-C take effect once the progress is saved."""
        if self._is_finished:
            return
        calls = self.calls(Stopwatch())
        first = list(itertools.islice(calls, 1))  # This may be slow, and leaves nothing to save.
        with self.checkpointer.deferring_signals() as is_stopping:
            for trainer, stack, steps in itertools.chain(first, calls):
                if is_stopping():
                    return self.stop()
                with self.checkpointer.profiling(trainer.wait):
                    trainer.start_steps(stack, steps)

    def calls(
        self, stopwatch: Stopwatch, vmapped: bool = False, quiet: bool = False
    ) -> Iterator[Call]:
        """Runs the loop, and yields each compiled call for the caller to start.

        So `run` starts them one by one, and `train_vmapped` joins those of several loops.
        """
        self._progress = progress = self.checkpointer.restore()
        if self._earlier_seconds is None:
            self._earlier_seconds = progress.elapsed
        self._stopwatch, self._quiet, self._is_saved = stopwatch, quiet, True
        self._counted_seconds, self._counted_at = dict(stopwatch.seconds), time.perf_counter()

        for stage in self._stages:
            if stage.name not in progress.logs:
                progress.begin_stage(stage.name, stage.frozen)
            stopping = self._early_stopping(stage)
            if stage.name != progress.stage or stopping.should_stop(progress.history):
                continue
            if len(self._stages) > 1 and not quiet:
                log.info("Training %s", type(stage.network.encoder).__name__)
            self._trainer = Trainer(
                stage.network,
                progress.state.get("params") or _without(stage.initial_params(), progress.frozen),
                self._data,
                stage.settings,
                self._seed,
                frozen=progress.frozen,
                part_rates=stage.part_rates,
                saved=progress.state,
                vmapped=vmapped,
                stopwatch=stopwatch,
            )
            while not stopping.should_stop(progress.history):
                yield from self._rest_of_epoch()
                params = self._trainer.params()
                self._check_finite(params)
                network = stage.network.without_dropout()
                if (dev := self._evaluate(network, params, self.checkpointer.is_signalled)) is None:
                    return self.stop()
                self._end_epoch(params, dev, stopping)
            del self._trainer  # An ensemble's next member needs the memory.
        progress.state = {}
        self._is_finished = True

    def stop(self) -> None:
        """Between two calls, saves whatever the last checkpoint lacks."""
        if not self._is_saved:
            self._save()
        log.warning("Stopped after %s", self._progress.place)

    def result(self) -> TrainResult | None:
        """Returns the best epoch so far, if the main stage has finished one."""
        progress = self._progress
        if not progress.logs.get(MAIN_STAGE):
            return None
        best = self._early_stopping(self._stages[-1]).best(progress.history)
        epochs = (entry for history in progress.logs.values() for entry in history)
        return TrainResult(
            jax.device_put(progress.best_params),
            best["dev"],
            best["epoch"],
            progress.compile_seconds,
            sum(entry["train_seconds"] for entry in epochs),
            self._earlier_seconds or 0.0,
        )

    def _rest_of_epoch(self) -> Iterator[Call]:
        trainer, epoch, done = self._trainer, len(self._progress.history) + 1, self._progress.steps
        title = f"Steps of epoch {epoch}"
        with self._progress_bar(
            title, trainer.steps_per_epoch, done, hidden=self._quiet
        ) as advance:
            for stack, steps in trainer.stacks(epoch, done):
                yield Call(trainer, stack, steps)
                self._is_saved = False
                self._count_steps(keep_running=1)  # So the device always has its next call.
                advance(steps)
                if self.checkpointer.is_due(self._progress):
                    self._save()
        self._count_steps()

    def _end_epoch(self, params: Params, dev: dict[str, float], stopping: EarlyStopping) -> None:
        progress = self._progress
        entry = progress.end_epoch(dev)
        self._is_saved = False
        best, is_over = stopping.best(progress.history), stopping.should_stop(progress.history)
        if best is entry:
            progress.best_params = params

        if not self._quiet:
            on_dev = f"dev {stopping.goal} {dev[stopping.goal]:.4f}, " if dev else ""
            values = entry["epoch"], entry["loss"], on_dev, entry["train_seconds"]
            log.info("Epoch %d: loss %.4f, %s%.2f s", *values)
        if is_over and entry["epoch"] < stopping.epochs:
            log.info("Stopping early: no gain since epoch %d", stopping.last_gain(progress.history))
        self.checkpointer.log_epochs(progress)
        if is_over or self.checkpointer.is_due(progress, ends_epoch=True):
            self._save()

    def _count_steps(self, keep_running: int = 0) -> None:
        """Waits for all calls but the last few, and adds their steps and time to the progress."""
        progress = self._progress
        for losses in self._trainer.finished_losses(keep_running):
            if not (is_finite := np.isfinite(losses)).all():
                raise self._diverged("the loss is", progress.steps + int(is_finite.argmin()) + 1)
            progress.steps += len(losses)
            progress.loss += float(losses.sum(dtype=float))

        seconds, now = dict(self._stopwatch.seconds), time.perf_counter()
        progress.seconds += seconds["train"] - self._counted_seconds["train"]
        progress.compile_seconds += seconds["compile"] - self._counted_seconds["compile"]
        progress.elapsed += (now - self._counted_at) / self._stopwatch.runs
        self._counted_seconds, self._counted_at = seconds, now

    def _save(self) -> None:
        self._count_steps()
        state = self._trainer.state()
        self._check_finite(state["params"])
        self._progress.state = state
        self.checkpointer.save(self._progress)
        self._is_saved = True

    def _early_stopping(self, stage: Stage) -> EarlyStopping:
        goal = stage.settings.goal or self._data.task.goals[0]
        return EarlyStopping(
            goal, stage.settings.epochs, stage.settings.patience, stage.settings.min_delta
        )

    def _check_finite(self, params: dict[str, Any]) -> None:
        """A step can have a finite loss and still ruin the parameters."""
        if not all(np.isfinite(array).all() for array in jax.tree.leaves(params)):
            raise self._diverged("the weights are", self._progress.steps)

    def _diverged(self, what: str, step: int) -> Diverged:
        place = dataclasses.replace(self._progress, steps=step).place
        return Diverged(
            f"{what} not finite at {place}; lower train.learning_rate, in a new workdir"
        )


def _without(params: Params, frozen: Params) -> Params:
    flat, left_out = traverse_util.flatten_dict(params), traverse_util.flatten_dict(frozen)
    return traverse_util.unflatten_dict({path: flat[path] for path in flat if path not in left_out})
