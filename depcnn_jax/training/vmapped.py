"""Several runs as one program: vmapped over the runs, which are spread over the devices.

Each run keeps its own loop, and so its own order of data, early stopping and checkpoints. Only the
compiled calls are joined, for those runs whose steps differ in nothing but traced values.
"""

import collections
import contextlib
import math
from collections.abc import Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from depcnn_jax.training.loop import Call, Diverged, TrainingLoop
from depcnn_jax.training.network_step import NetworkBatch, NetworkStep
from depcnn_jax.training.progress import Stopwatch
from depcnn_jax.trees.batch import Batch, stacked
from depcnn_jax.trees.dataset import Packed


def train_vmapped(loops: Sequence[TrainingLoop]) -> None:
    """Takes loops to their ends together.

    A loop that diverges is left unfinished, so that its own `run` goes on from its last checkpoint
    and reports the failure.
    """
    stopwatch, programs = Stopwatch(), VmappedPrograms()
    running = {
        loop: loop.calls(stopwatch, vmapped=True, quiet=loop is not loops[0]) for loop in loops
    }
    with loops[0].checkpointer.deferring_signals() as is_stopping:
        while running:
            stopwatch.runs, calls = len(running), {}
            for loop, remaining in running.items():
                with contextlib.suppress(StopIteration, Diverged):
                    calls[loop] = next(remaining)
            running = {loop: running[loop] for loop in calls}
            if is_stopping():
                for loop in running:
                    with contextlib.suppress(Diverged):
                        loop.stop()
                return
            programs.start(list(calls.values()))


class VmappedPrograms:
    """Joins calls that can share a program, and keeps the programs from one round to the next."""

    def __init__(self) -> None:
        self._capacities: dict[Hashable, int] = {}
        self._steps: dict[NetworkStep, NetworkStep] = {}

    def start(self, calls: Sequence[Call]) -> None:
        """Does what `Trainer.start_steps` does, for each of the calls."""
        by_program = collections.defaultdict(list)
        for call in calls:
            by_program[_program_key(call)].append(call)
        for key, alike in by_program.items():
            # Copies stand in for runs that have stopped, until a smaller program pays.
            if not len(alike) <= self._capacities.get(key, 0) < 2 * len(alike):
                self._capacities[key] = len(alike)
            self._start_joined(alike, self._capacities[key])

    def _start_joined(self, calls: Sequence[Call], capacity: int) -> None:
        devices, steps, stopwatch = jax.local_devices(), calls[0].steps, calls[0].trainer.stopwatch
        shape = (len(devices), math.ceil(capacity / len(devices)))
        padded = [*calls, *[calls[-1]] * (math.prod(shape) - len(calls))]
        spread = jax.NamedSharding(jax.sharding.Mesh(devices, ("runs",)), jax.P("runs"))
        words = max(call.trainer.step.network.embedding.words for call in calls)
        step = calls[0].trainer.step.with_words(words)
        step = self._steps.setdefault(step, step)

        with stopwatch.timing():
            runs = [(call.trainer.train_state, call.trainer.constants) for call in padded]
            states, constants = jax.device_put(_joined(runs, shape), spread)
            stack = _joined_batches([call.stack for call in padded], shape)
        with stopwatch.timing("compile" if step.is_new(states, stack, constants) else "train"):
            outputs = step.vmapped_epoch(states, stack, constants, np.int32(steps))
        with stopwatch.timing():
            shapes = tuple(tuple(a.shape for a in jax.tree.leaves(state)) for state, _ in runs)
            states, losses = _parted(*jax.device_put(outputs, devices[0]), shapes)
        for call, state, run_losses in zip(calls, states, losses, strict=False):
            call.trainer.add_steps(state, run_losses, steps)


def _program_key(call: Call) -> Hashable:
    """Is the same for calls that can be joined. Word tables and batches can be padded."""
    trainer, (packed, targets, weights), steps = call
    shapes = tuple(map(np.shape, (packed.features, targets, weights)))
    layout = jax.tree.structure((trainer.train_state, trainer.constants))
    vector_width = np.shape(trainer.constants.vectors[0])[1]
    return trainer.step.with_words(0), layout, shapes, vector_width, steps


def _joined_batches(stacks: Sequence[NetworkBatch], shape: tuple[int, int]) -> NetworkBatch:
    packs, targets, weights = zip(*stacks, strict=True)
    batches = tuple(
        map(_stacked_with_bounds, zip(*(packed.batches for packed in packs), strict=True))
    )
    features: Any = np.stack([packed.features for packed in packs])
    whole = Packed(batches, features), np.stack(targets), np.stack(weights)
    return jax.tree.map(lambda array: array.reshape(*shape, *array.shape[2:]), whole)


def _stacked_with_bounds(batches: Sequence[Batch]) -> Batch:
    height, longest = max(b.height for b in batches), max(b.longest for b in batches)
    return stacked(batches).replace(height=height, longest=longest)


@jax.jit(static_argnums=1)
def _joined(runs: Sequence[PyTree], shape: tuple[int, int]) -> PyTree:
    """Stacks the runs' arrays. Those with a row for each word are padded to the longest."""

    def join(*arrays: Array) -> Array:
        largest = max(array.shape for array in arrays)

        def padded(array: Array) -> Array:
            lacking = [(0, most - size) for most, size in zip(largest, array.shape, strict=True)]
            return array if array.shape == largest else jnp.pad(array, lacking)

        return jnp.stack(list(map(padded, arrays))).reshape(*shape, *largest)

    return jax.tree.map(join, *runs)


@jax.jit(static_argnums=2)
def _parted(states: PyTree, losses: Array, shapes: tuple) -> tuple[list[PyTree], list[Array]]:
    """Undoes `_joined`, given the shapes of each run's arrays."""
    arrays, layout = jax.tree.flatten(states)
    places = list(np.ndindex(losses.shape[:2]))

    def state_at(place: tuple, sizes: tuple) -> PyTree:
        cut = (a[(*place, *map(slice, size))] for a, size in zip(arrays, sizes, strict=True))
        return jax.tree.unflatten(layout, cut)

    return list(map(state_at, places, shapes)), [losses[place] for place in places]
