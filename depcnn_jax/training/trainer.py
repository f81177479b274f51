"""A network's epochs: which examples each step sees, and how they reach the pure step."""

import math
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import serialization
from jaxtyping import Array, Float, Int, Shaped

from depcnn_jax.data.batch import with_bounds
from depcnn_jax.data.batching import shuffled_batches, usual_sizes
from depcnn_jax.data.dataset import Dataset
from depcnn_jax.models.network import Network, Params, merge_params
from depcnn_jax.settings import TrainSettings
from depcnn_jax.tasks import Task
from depcnn_jax.training.network_step import Constants, Hyperparameters, NetworkBatch, NetworkStep
from depcnn_jax.training.state import replicated

STEPS_PER_CALL = 64
_TABLE_ROWS = 4096


class TrainingSet(NamedTuple):
    """The encoded training examples, their targets, the task, and each one's weight in the loss.

    If the task labels nodes, there is a target and a weight for each node of the corpus.
    """

    dataset: Dataset
    targets: Shaped[np.ndarray, "examples ..."]
    task: Task
    weights: Float[np.ndarray, " examples"] | float = 1.0


def has_fixed_loops() -> bool:
    """A loop of traced length makes an accelerator wait for the host, and a CPU compile less."""
    return jax.default_backend() != "cpu"


def for_the_device(stack: NetworkBatch, steps: int, axis: int) -> tuple[NetworkBatch, int | None]:
    """Returns the batches and the `steps` of one compiled call. `axis` is that of the steps."""
    if not has_fixed_loops():
        return stack, steps
    packed, *labelled = jax.tree.map(lambda array: array.take(range(steps), axis), stack)
    return (packed.replace(batches=tuple(map(with_bounds, packed.batches))), *labelled), None


class Trainer:
    """Trains one network on every device, from its starting parameters or from a `saved` state.

    The order of the data and the dropout masks follow from the seed and the step alone.
    The `frozen` parameters are used and not trained. One that is `in_cohort` packs its batches for
    one device, and `cohort` takes its steps.

    Attributes:
        step: The pure step, which is called with `train_state` and `constants`.
        compile_seconds: The time that compiling it has taken.
    """

    def __init__(
        self,
        network: Network,
        params: Params,
        data: TrainingSet,
        settings: TrainSettings,
        seed: int,
        frozen: Params | None = None,
        saved: dict[str, Any] | None = None,
        in_cohort: bool = False,
    ) -> None:
        self._data, self._weights, self._seed = (
            data,
            data.task.weights(data.targets) * data.weights,
            seed,
        )
        self._batch_size = min(settings.batch_size, len(data.dataset))
        self._devices = 1 if in_cohort else jax.device_count()
        self._sizes = usual_sizes(data.dataset, self._batch_size, self._devices)
        self.steps_per_epoch = math.ceil(len(data.dataset) / self._batch_size)
        self.compile_seconds = 0.0

        self.step = NetworkStep.shared(network, data.task, settings)
        hyperparameters = Hyperparameters.of(settings, network, self.steps_per_epoch)
        state = self.step.first_state(params, hyperparameters)
        if saved:  # It may come from any number of devices.
            state = jax.tree.map(_restored_like, state, serialization.from_state_dict(state, saved))
        # Rounded up, the tables of similar data have one shape, and so share their programs.
        tables = [np.pad(v, ((0, -len(v) % _TABLE_ROWS), (0, 0))) for v in data.dataset.vectors]
        constants = Constants(tables, frozen or {}, np.uint32(seed), hyperparameters)
        place = jax.device_put if in_cohort else replicated
        self.train_state, self.constants = place((state, constants))

    def stacks(self, epoch: int, done: int = 0) -> Iterator[tuple[NetworkBatch, int]]:
        """Yields each compiled call's batches and their number, after an epoch's first `done`."""
        rng = np.random.default_rng([self._seed, epoch])
        lengths, steps = self._data.dataset.lengths, self.steps_per_epoch
        picks = shuffled_batches(lengths, self._batch_size, self._devices, rng)
        size = math.ceil(steps / math.ceil(steps / STEPS_PER_CALL))
        for first in range(done, steps, size):
            yield self._pack(picks[:, first : first + size], size), min(size, steps - first)

    def start_steps(self, stack: NetworkBatch, steps: int) -> Float[Array, " steps"]:
        """Starts one compiled call, and returns its losses before they are ready."""
        stack, bound = for_the_device(stack, steps, axis=1)
        # Every process packs for all devices, so that all arrive at the same shapes.
        first = jax.process_index() * jax.local_device_count()
        stack = jax.tree.map(lambda array: array[first : first + jax.local_device_count()], stack)
        start, is_new = (
            time.perf_counter(),
            self.step.is_new(self.train_state, stack, self.constants),
        )
        self.train_state, losses = self.step.epoch(self.train_state, stack, self.constants, bound)
        if is_new:  # A call returns once it has compiled, and before it has run.
            self.compile_seconds += time.perf_counter() - start
        return losses

    def run_epoch(self, epoch: int) -> float:
        """Trains on every example once, and returns the mean loss of the steps."""
        calls = [(self.start_steps(stack, steps), steps) for stack, steps in self.stacks(epoch)]
        return float(np.concatenate([on_host(losses)[:steps] for losses, steps in calls]).mean())

    def params(self) -> Params:
        """Returns a copy of the parameters to score and to keep: the average, if there is one."""
        state = on_host(self.train_state.replace(opt_state=None)).caught_up()
        trained = jax.device_get(state.averaged_params or state.params)
        return merge_params(trained, on_host(self.constants.frozen))

    def state(self) -> dict[str, Any]:
        """Returns a copy of the train state as plain dicts of arrays, to be `saved`."""
        return serialization.to_state_dict(on_host(self.train_state))

    def _pack(self, picks: Int[np.ndarray, "devices some places"], steps: int) -> NetworkBatch:
        """Packs one call's batches. A short last stack is padded, to need no other program."""
        picks = np.pad(picks, ((0, 0), (0, steps - picks.shape[1]), (0, 0)), constant_values=-1)
        dataset, targets, task, _ = self._data
        packed = dataset.pack(picks, self._sizes)
        rows = dataset.nodes_of(picks, packed) if task.labels_nodes else picks
        return packed, targets[rows], np.where(rows < 0, 0, self._weights[rows]).astype(np.float32)


def on_host(tree: Any) -> Any:
    """Copies each array from its first device. A random key, which optax may hold, is its bits."""

    def copy(array: Array) -> np.ndarray:
        own = array.addressable_data(0)
        return np.array(jax.random.key_data(own) if _is_key(own) else own)

    return jax.tree.map(copy, tree)


def _restored_like(array: Array, saved: Any) -> Any:
    return (
        jax.random.wrap_key_data(saved, impl=jax.random.key_impl(array))
        if _is_key(array)
        else saved
    )


def _is_key(array: Array) -> bool:
    return jnp.issubdtype(array.dtype, jax.dtypes.prng_key)
