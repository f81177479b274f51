"""The one training loop: epochs, selection on dev, early stopping and pretraining."""

import dataclasses
import logging
import math
import time
from collections.abc import Callable

import jax
import numpy as np
from flax import traverse_util
from jaxtyping import Int

from depcnn_jax.data.dataset import Dataset, Encoding
from depcnn_jax.data.schedule import deal, usual_sizes
from depcnn_jax.errors import UserError
from depcnn_jax.models.network import Network, Params, init_params
from depcnn_jax.training.step import Settings, shared_stepper

log = logging.getLogger(__name__)

_STEPS_PER_CALL = 64


class Trainer:
    """Trains one network on one dataset, an epoch at a time.

    The order of the data and the dropout masks follow from the seed and the step alone.
    """

    def __init__(
        self,
        network: Network,
        params: Params,
        frozen: Params,
        dataset: Dataset,
        labels: Int[np.ndarray, " examples"],
        settings: Settings,
        seed: int,
    ) -> None:
        self.stepper = shared_stepper(network, settings)
        costs = np.ones(network.head.classes, np.float32)
        if settings.class_weights:  # Each class's rows then have the same weight in total.
            counts = np.bincount(labels, minlength=len(costs))
            costs *= len(labels) / np.count_nonzero(counts) / np.maximum(counts, 1)
        self._state, self._fixed = self.stepper.start(params, frozen, dataset.vectors, costs, seed)
        self._dataset, self._labels = dataset, labels
        self._batch_size, self._seed = min(settings.batch_size, len(dataset)), seed
        self._sizes = usual_sizes(dataset, self._batch_size, self.stepper.devices)

    def run_epoch(self, epoch: int) -> float:
        """Trains on every example once, and returns the mean loss of the steps."""
        rng = np.random.default_rng([self._seed, epoch])
        picks = deal(self._dataset.lengths, self._batch_size, self.stepper.devices, rng)
        steps = picks.shape[1]
        calls = math.ceil(steps / _STEPS_PER_CALL)
        picks = np.pad(picks, ((0, 0), (0, -steps % calls), (0, 0)), constant_values=-1)

        losses = []
        for stack in np.split(picks, calls, axis=1):
            # Calls return at once, so the next stack is packed while this one trains.
            packed = self._dataset.pack(stack, self._sizes)
            labels = np.where(stack < 0, -1, self._labels[stack]).astype(np.int32)
            self._state, loss = self.stepper.run(self._state, self._fixed, packed, labels)
            losses.append(loss)
        by_step = np.concatenate(jax.device_get(losses), axis=1)[0, :steps]
        if not np.isfinite(by_step).all():
            step = np.flatnonzero(~np.isfinite(by_step))[0] + 1
            raise UserError(
                f"the loss is not finite at step {step} of epoch {epoch}; lower train.learning_rate"
            )
        return float(by_step.mean())

    def weights(self) -> Params:
        return self.stepper.weights(self._state, self._fixed)


@dataclasses.dataclass(frozen=True)
class Problem:
    """What to learn from, how to score a network on dev, and where each epoch's line goes."""

    encoding: Encoding
    dataset: Dataset
    labels: Int[np.ndarray, " examples"]
    score: Callable[[Network, Params], dict[str, float]]
    record: Callable[[str, dict], None]


@dataclasses.dataclass
class Fit:
    """The best epoch's weights and dev scores, and the time that all epochs took."""

    params: Params
    dev: dict[str, float]
    epoch: int
    compile_seconds: float = 0.0
    train_seconds: float = 0.0


def fit(
    network: Network, problem: Problem, settings: Settings, seed: int, stage: str = "history"
) -> Fit:
    """Trains a network, after its pretrainer if it has one, and keeps the best epoch on dev."""
    goal = settings.goal or problem.encoding.task.goal
    result = Fit({}, {goal: -1.0}, 0)
    frozen: Params = {}
    if first := network.pretrainer():
        log.info("Pretraining %s", type(first.encoder).__name__)
        shorter = dataclasses.replace(settings, epochs=settings.pretrain_epochs)
        pretrained = fit(first, problem, shorter, seed, "pretraining")
        frozen = {part: params for part, params in pretrained.params.items() if part != "head"}
        result.compile_seconds = pretrained.compile_seconds
        result.train_seconds = pretrained.train_seconds
        log.info("Training %s", type(network.encoder).__name__)

    params = _without(init_params(network, problem.encoding, jax.random.key(seed)), frozen)
    trainer = Trainer(network, params, frozen, problem.dataset, problem.labels, settings, seed)
    for epoch in range(1, settings.epochs + 1):
        start, compiling = time.perf_counter(), trainer.stepper.compile_seconds
        loss = trainer.run_epoch(epoch)
        compiling = trainer.stepper.compile_seconds - compiling
        seconds = time.perf_counter() - start - compiling
        result.compile_seconds += compiling
        result.train_seconds += seconds

        weights = jax.device_put(trainer.weights())
        dev = problem.score(network, weights)
        problem.record(stage, {"epoch": epoch, "loss": loss, "dev": dev, "train_seconds": seconds})
        log.info("Epoch %d: loss %.4f, dev %s %.4f, %.2f s", epoch, loss, goal, dev[goal], seconds)
        if dev[goal] > result.dev[goal]:
            result.params, result.dev, result.epoch = weights, dev, epoch
        elif settings.patience and epoch - result.epoch >= settings.patience:
            log.info("Stopping early: no gain since epoch %d", result.epoch)
            break
    return result


def _without(params: Params, frozen: Params) -> Params:
    flat, gone = traverse_util.flatten_dict(params), traverse_util.flatten_dict(frozen)
    return traverse_util.unflatten_dict({path: flat[path] for path in flat if path not in gone})
