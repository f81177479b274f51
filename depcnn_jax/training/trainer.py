"""A network's epochs: which examples each step sees, and how they reach the pure step."""

import collections
import math
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import serialization
from jaxtyping import Array, Float, Int

from depcnn_jax.models.network import Network, Params, merge_params
from depcnn_jax.training import lazy_rows
from depcnn_jax.training.layout import Layout
from depcnn_jax.training.network_step import Constants, Hyperparameters, NetworkBatch, NetworkStep
from depcnn_jax.training.objective import TrainingSet
from depcnn_jax.training.progress import Stopwatch
from depcnn_jax.training.settings import TrainSettings
from depcnn_jax.training.state import replicated
from depcnn_jax.trees.dataset import shuffled_batches

_PASS_BYTES = 2**30  # The activations of one pass on a CPU. An accelerator may hold 8 times this.
# Rounded up to multiples of these, the shapes of similar data are the same, and so share programs.
_TABLE_ROWS, _TRAINED_ROWS, _STEPS = 4096, 512, 16


def on_accelerator() -> bool:
    return jax.default_backend() != "cpu"


def micro_batches(activation_bytes: int) -> int:
    """Returns the fewest passes in a step that keep its activations within bounds."""
    return max(math.ceil(activation_bytes / (_PASS_BYTES * (8 if on_accelerator() else 1))), 1)


class Trainer:
    """Trains one network on every device, from its starting parameters or from a `saved` state.

    The order of the data and the dropout masks follow from the seed and the step alone.

    Args:
        frozen: Parameters that are used and not trained.
        part_rates: The peak learning rate of each part of the network that has its own.
        vmapped: Packs the batches for one device, since `VmappedPrograms` takes the steps.

    Attributes:
        step: The pure step, which is called with `train_state` and `constants`.
        stopwatch: Has the time that packing, compiling and the steps have taken.
    """

    def __init__(
        self,
        network: Network,
        params: Params,
        data: TrainingSet,
        settings: TrainSettings,
        seed: int,
        *,
        frozen: Params | None = None,
        part_rates: Mapping[str, float] | None = None,
        saved: dict[str, Any] | None = None,
        vmapped: bool = False,
        stopwatch: Stopwatch | None = None,
    ) -> None:
        self._data, self._seed = data, seed
        self._weights = np.broadcast_to(data.weights, len(data.targets))
        self._batch_size = min(settings.batch_size, len(data.dataset))
        self._devices = 1 if vmapped else jax.device_count()
        passes = settings.micro_batches or micro_batches(
            network.activation_bytes(data.dataset, self._batch_size, self._devices)
        )
        self._passes = min(passes, math.ceil(self._batch_size / self._devices))
        shards, compile_steps = self._devices * self._passes, 3000 if on_accelerator() else 30
        self._capacity = data.dataset.usual_capacity(self._batch_size, shards, compile_steps)
        # A loop over levels of traced length would make an accelerator wait for the host at each.
        self._bounds = data.dataset.usual_bounds() if on_accelerator() else None
        # An accelerator is better off with one batched product, and a large network with one shape.
        self._layout = None
        if not (on_accelerator() or vmapped or network.is_large):
            self._layout = Layout(network, data.dataset, self._capacity, self._batch_size, shards)
        self._steps_per_call = network.steps_per_call(
            data.dataset, self._batch_size, on_accelerator()
        )
        self._running = collections.deque[tuple[Array, int]]()
        self.steps_per_epoch = math.ceil(len(data.dataset) / self._batch_size)
        self.stopwatch = stopwatch or Stopwatch()

        self.step = NetworkStep.shared(network, data.task, settings)
        self._words = words = network.embedding.words
        # Only under a lazy optimiser does a spare row cost nothing.
        if self.step.is_lazy and lazy_rows.has_word_table(params):
            words += -words % _TRAINED_ROWS
        self.step, params = self.step.with_words(words), lazy_rows.resized(params, words)
        hyperparameters = Hyperparameters.of(
            settings, network, self.steps_per_epoch, part_rates or {}
        )
        state = self.step.first_state(params, hyperparameters)
        if saved:  # It may come from any number of devices.
            restored = lazy_rows.resized(serialization.from_state_dict(state, saved), words)
            state = jax.tree.map(_restored_like, state, restored)
        tables = [np.pad(v, ((0, -len(v) % _TABLE_ROWS), (0, 0))) for v in data.dataset.vectors]
        constants = Constants(tables, frozen or {}, np.uint32(seed), hyperparameters)
        place = jax.device_put if vmapped else replicated
        self.train_state, self.constants = place((state, constants))

    def stacks(self, epoch: int, done: int = 0) -> Iterator[tuple[NetworkBatch, int]]:
        """Yields each compiled call's batches and their number, after an epoch's first `done`."""
        lengths, steps = self._data.dataset.lengths, self.steps_per_epoch
        with self.stopwatch.timing():
            rng = np.random.default_rng([self._seed, epoch])
            picks = shuffled_batches(lengths, self._batch_size, self._devices * self._passes, rng)
            if self._passes > 1:  # They get an axis after that of the steps.
                picks = picks.reshape(self._devices, self._passes, steps, -1).swapaxes(1, 2)
        size = math.ceil(steps / math.ceil(steps / self._steps_per_call))
        places = min(size + -size % _STEPS, self._steps_per_call)
        while done < steps:
            with self.stopwatch.timing():
                count = self._data.dataset.alike_steps(picks[:, done : done + size], self._capacity)
                stack = self._pack(picks[:, done : done + count], places)
            yield stack, count
            done += count

    def start_steps(self, stack: NetworkBatch, steps: int) -> None:
        """Starts one compiled call. It returns once that has compiled, and before it has run."""
        with self.stopwatch.timing():
            # Every process packs for all devices, so that all arrive at the same shapes.
            first, count = jax.process_index() * jax.local_device_count(), jax.local_device_count()
            stack = jax.tree.map(lambda array: array[first : first + count], stack)
        is_new = self.step.is_new(self.train_state, stack, self.constants)
        with self.stopwatch.timing("compile" if is_new else "train"):
            state, losses = self.step.epoch(self.train_state, stack, self.constants, steps)
        self.add_steps(state, losses, steps)

    def add_steps(self, state: Any, losses: Float[Array, " capacity"], steps: int) -> None:
        """Takes the outputs of a compiled call that may still be running."""
        self.train_state = state
        self._running.append((losses, steps))

    def finished_losses(self, keep_running: int = 0) -> Iterator[Float[np.ndarray, " steps"]]:
        """Waits for each call that was started, but for the last few, and yields its losses."""
        while len(self._running) > keep_running:
            losses, steps = self._running.popleft()
            with self.stopwatch.timing():
                finished = on_host(losses)[:steps]
            yield finished

    def wait(self) -> None:
        jax.block_until_ready(self.train_state)

    def run_epoch(self, epoch: int) -> float:
        """Trains on every example once, and returns the mean loss of the steps."""
        for stack, steps in self.stacks(epoch):
            self.start_steps(stack, steps)
        return float(np.concatenate(list(self.finished_losses())).mean())

    def params(self) -> Params:
        """Returns a copy of the parameters to score and to keep: the average, if there is one."""
        state = on_host(self.train_state.replace(opt_state=None)).caught_up()
        trained = lazy_rows.resized(state.averaged_params or state.params, self._words)
        return merge_params(trained, on_host(self.constants.frozen))

    def state(self) -> dict[str, Any]:
        """Returns a copy of the train state as plain dicts of arrays, to be `saved`."""
        return serialization.to_state_dict(
            lazy_rows.resized(on_host(self.train_state), self._words)
        )

    def _pack(
        self, picks: Int[np.ndarray, "devices some *passes places"], steps: int
    ) -> NetworkBatch:
        """Packs one call's batches. A short stack is padded, to need no other program."""
        padding = [(0, 0), (0, steps - picks.shape[1]), *[(0, 0)] * (picks.ndim - 2)]
        picks = np.pad(picks, padding, constant_values=-1)
        dataset, targets = self._data.dataset, self._data.targets
        packed = dataset.pack(picks, self._capacity)
        packed = packed.with_bounds(self._bounds) if self._bounds else packed
        packed = self._layout.with_groups(packed) if self._layout else packed
        rows = dataset.nodes_of(picks, packed) if self.step.network.labels_nodes else picks
        return packed, targets[rows], np.where(rows < 0, 0, self._weights[rows]).astype(np.float32)


def on_host(tree: Any) -> Any:
    """Copies each array from its first device. A random key, which optax may hold, is its bits."""

    def copy(array: Array) -> np.ndarray:
        shard = array.addressable_data(0)
        return np.array(jax.random.key_data(shard) if _is_key(shard) else shard)

    return jax.tree.map(copy, tree)


def _restored_like(array: Array, saved: Any) -> Any:
    return (
        jax.random.wrap_key_data(saved, impl=jax.random.key_impl(array))
        if _is_key(array)
        else saved
    )


def _is_key(array: Array) -> bool:
    return jnp.issubdtype(array.dtype, jax.dtypes.prng_key)
