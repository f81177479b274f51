"""An epoch of steps: which examples they see, and how they reach the devices."""

import math
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from depcnn_jax.data.dataset import Dataset, Packed
from depcnn_jax.data.schedule import deal, usual_sizes
from depcnn_jax.models.network import Network, Params
from depcnn_jax.training.step import Settings, shared_stepper

STEPS_PER_CALL = 64


class Call(NamedTuple):
    """The steps of one compiled call. `seconds` has batching in it, and not compiling."""

    losses: Float[np.ndarray, " steps"]
    seconds: float
    compile_seconds: float


class Trainer:
    """Trains one network on one dataset, from the start or from a saved `state`.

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
        state: dict[str, Any] | None = None,
    ) -> None:
        self.stepper = shared_stepper(network, settings)
        costs = np.ones(network.head.classes, np.float32)
        if settings.class_weights:  # Each class's rows then have the same weight in total.
            counts = np.bincount(labels, minlength=len(costs))
            costs *= len(labels) / np.count_nonzero(counts) / np.maximum(counts, 1)
        self._state, self._fixed = self.stepper.start(
            params, frozen, dataset.vectors, costs, seed, state
        )
        self._dataset, self._labels = dataset, labels
        self._batch_size, self._seed = min(settings.batch_size, len(dataset)), seed
        self._sizes = usual_sizes(dataset, self._batch_size, self.stepper.devices)
        self.steps_per_epoch = math.ceil(len(dataset) / self._batch_size)

    def calls(self, epoch: int, done: int = 0) -> Iterator[Call]:
        """Takes an epoch's steps after the first `done`. Between calls, the state can be saved."""
        start, compiled = time.perf_counter(), self.stepper.compile_seconds
        rng = np.random.default_rng([self._seed, epoch])
        picks = deal(self._dataset.lengths, self._batch_size, self.stepper.devices, rng)
        size = math.ceil(self.steps_per_epoch / math.ceil(self.steps_per_epoch / STEPS_PER_CALL))
        firsts = range(done, self.steps_per_epoch, size)
        stacks = (self._pack(picks[:, first : first + size], size) for first in firsts)

        stack = next(stacks, None)
        while stack:
            self._state, losses = self.stepper.run(self._state, self._fixed, *stack)
            stack = next(stacks, None)  # The call returns at once, so this overlaps it.
            values, compiling = losses(), self.stepper.compile_seconds - compiled
            yield Call(values, time.perf_counter() - start - compiling, compiling)
            start, compiled = time.perf_counter(), self.stepper.compile_seconds

    def run_epoch(self, epoch: int) -> float:
        """Trains on every example once, and returns the mean loss of the steps."""
        return float(np.concatenate([call.losses for call in self.calls(epoch)]).mean())

    def weights(self) -> Params:
        return self.stepper.weights(self._state, self._fixed)

    def state(self) -> dict[str, Any]:
        return self.stepper.saved(self._state)

    def _pack(
        self, picks: Int[np.ndarray, "devices some places"], steps: int
    ) -> tuple[Packed, Int[np.ndarray, "devices steps places"]]:
        # Every process packs for all devices, so that all arrive at the same shapes.
        picks = np.pad(picks, ((0, 0), (0, steps - picks.shape[1]), (0, 0)), constant_values=-1)
        labels = np.where(picks < 0, -1, self._labels[picks]).astype(np.int32)
        return self._dataset.pack(picks, self._sizes), labels
