"""The one training loop: stages, epochs, selection on dev, early stopping and checkpoints."""

import contextlib
import dataclasses
import logging
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from flax import traverse_util
from jaxtyping import Int

from depcnn_jax.data.dataset import Dataset, Encoding
from depcnn_jax.errors import UserError
from depcnn_jax.inference.model import Model
from depcnn_jax.models.network import Network, Params, init_params
from depcnn_jax.progress import progress
from depcnn_jax.training import hosts
from depcnn_jax.training.checkpoints import Checkpoint
from depcnn_jax.training.signals import HeldSignals
from depcnn_jax.training.step import Settings
from depcnn_jax.training.trainer import Trainer

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Problem:
    """What to learn from, and how to score a network on dev."""

    encoding: Encoding
    dataset: Dataset
    labels: Int[np.ndarray, " examples"]
    score: Callable[[Network, Params], dict[str, float]]


@dataclasses.dataclass(frozen=True)
class Fit:
    """The best epoch's weights and dev scores, and the time that all epochs took."""

    params: Params
    dev: dict[str, float]
    epoch: int
    compile_seconds: float
    train_seconds: float


class Diverged(UserError):
    """The loss or the weights stopped being finite. `best` is the best epoch before that."""

    best: Fit | None = None
    model: Model | None = None


class Journal:
    """Where a fit keeps its progress. This one keeps nothing, and a workdir's keeps it on disk."""

    def resume(self) -> Checkpoint:
        return Checkpoint()

    def is_due(self, checkpoint: Checkpoint) -> bool:
        """Tells whether it is time to save."""
        return False

    def save(self, checkpoint: Checkpoint) -> None:
        pass

    def publish(self, checkpoint: Checkpoint) -> None:
        """Shows the finished epochs to whoever watches the run."""

    def watching(self) -> contextlib.AbstractContextManager:
        """Goes around each compiled call."""
        return contextlib.nullcontext()


def fit(network: Network, problem: Problem, settings: Settings, seed: int, journal: Journal) -> Fit:
    """Trains a network, after its pretrainer if it has one, and keeps the best epoch on dev.

    SIGTERM and Ctrl-C take effect once the progress is saved.
    """
    settings = dataclasses.replace(settings, goal=settings.goal or problem.encoding.task.goal)
    stages = [("history", network, settings)]
    while first := stages[0][1].pretrainer():
        shorter = dataclasses.replace(settings, epochs=settings.pretrain_epochs)
        stages.insert(0, ("pre" * len(stages) + "training", first, shorter))

    checkpoint = journal.resume()
    try:
        for name, stage_network, stage_settings in stages:
            if name not in checkpoint.logs:
                checkpoint.begin(name)
            if name == checkpoint.stage and not _is_over(checkpoint, stage_settings):
                if len(stages) > 1:
                    log.info("Training %s", type(stage_network.encoder).__name__)
                _train(stage_network, problem, stage_settings, seed, checkpoint, journal)
    except Diverged as error:
        if checkpoint.logs.get("history"):
            error.best = _result(checkpoint, settings)
        raise
    return _result(checkpoint, settings)


def _train(
    network: Network,
    problem: Problem,
    settings: Settings,
    seed: int,
    now: Checkpoint,
    journal: Journal,
) -> None:
    """Takes the current stage to its end, and keeps `now` up to date."""
    params = _without(init_params(network, problem.encoding, jax.random.key(seed)), now.frozen)
    trainer = Trainer(
        network, params, now.frozen, problem.dataset, problem.labels, settings, seed, now.state
    )

    def pause(must_save: bool = False) -> None:
        signal, due = hosts.largest(signals.received, journal.is_due(now))
        if signal or due or must_save:
            now.state = _finite(trainer.state(), now)
            journal.save(now)
        if signal:
            log.warning("Stopped after %s", now.place)
            signals.deliver(signal)

    with HeldSignals() as signals:
        while not _is_over(now, settings):
            epoch = len(now.history) + 1
            calls = trainer.calls(epoch, now.steps)
            with progress(f"Steps of epoch {epoch}", trainer.steps_per_epoch, now.steps) as advance:
                while now.steps < trainer.steps_per_epoch:
                    with journal.watching():
                        call = next(calls)
                    if bad := np.flatnonzero(~np.isfinite(call.losses)).tolist():
                        raise _diverged("the loss is", now.steps + bad[0] + 1, now)
                    now.steps += len(call.losses)
                    now.loss += float(call.losses.sum(dtype=float))
                    now.seconds += call.seconds
                    now.compile_seconds += call.compile_seconds
                    advance(len(call.losses))
                    pause()

            weights = _finite(trainer.weights(), now)
            # One process scores for all, so that all choose the same epoch.
            dev = hosts.on_first(problem.score)(network, jax.device_put(weights))
            _end_epoch(now, settings, weights, dev)
            journal.publish(now)
            pause(must_save=_is_over(now, settings))
        [signals.received] = hosts.largest(signals.received)  # One may have come in the last save.


def _end_epoch(now: Checkpoint, settings: Settings, weights: Params, dev: dict[str, float]) -> None:
    epoch, loss, goal = len(now.history) + 1, now.loss / now.steps, settings.goal
    log.info("Epoch %d: loss %.4f, dev %s %.4f, %.2f s", epoch, loss, goal, dev[goal], now.seconds)
    now.history.append({"epoch": epoch, "loss": loss, "dev": dev, "train_seconds": now.seconds})
    now.steps, now.loss, now.seconds = 0, 0.0, 0.0
    if (best := _best_line(now, settings)["epoch"]) == epoch:
        now.best = weights
    if epoch < settings.epochs and _is_over(now, settings):
        log.info("Stopping early: no gain since epoch %d", best)


def _best_line(now: Checkpoint, settings: Settings) -> dict[str, Any]:
    return max(now.history, key=lambda line: line["dev"][settings.goal])


def _is_over(now: Checkpoint, settings: Settings) -> bool:
    epochs = len(now.history)
    waited = epochs - _best_line(now, settings)["epoch"] if epochs else 0
    return epochs >= settings.epochs or 0 < settings.patience <= waited


def _result(now: Checkpoint, settings: Settings) -> Fit:
    best = _best_line(now, settings)
    seconds = sum(line["train_seconds"] for lines in now.logs.values() for line in lines)
    return Fit(jax.device_put(now.best), best["dev"], best["epoch"], now.compile_seconds, seconds)


def _finite(tree: dict[str, Any], now: Checkpoint) -> dict[str, Any]:
    """A step can have a finite loss and still ruin the weights."""
    if not all(np.isfinite(array).all() for array in jax.tree.leaves(tree)):
        raise _diverged("the weights are", now.steps, now)
    return tree


def _diverged(what: str, step: int, now: Checkpoint) -> Diverged:
    place = dataclasses.replace(now, steps=step).place
    return Diverged(f"{what} not finite at {place}; lower train.learning_rate, in a new workdir")


def _without(params: Params, frozen: Params) -> Params:
    flat, gone = traverse_util.flatten_dict(params), traverse_util.flatten_dict(frozen)
    return traverse_util.unflatten_dict({path: flat[path] for path in flat if path not in gone})
