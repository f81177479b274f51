"""Several runs as one program: vmapped over its members, which are spread over the devices.

Each member keeps its own loop, and so its own order of data, early stopping and checkpoints. Only
the compiled calls are joined, for those members whose steps differ in nothing but traced values.
"""

import collections
import logging
import math
import time
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from depcnn_jax.data.batch import stacked
from depcnn_jax.data.dataset import Packed
from depcnn_jax.errors import brief
from depcnn_jax.settings import JobSettings
from depcnn_jax.training.history import TrainingProgress
from depcnn_jax.training.loop import Diverged, Pause, TrainingLoop, spend
from depcnn_jax.training.network_step import NetworkBatch, NetworkStep
from depcnn_jax.training.trainer import Trainer, for_the_device

log = logging.getLogger(__name__)

_ON_AN_ACCELERATOR = 32

Programs = dict[NetworkStep, NetworkStep]


def cohort_size(job: JobSettings) -> int:
    """Returns the most runs to train together. On a CPU they are no faster so."""
    if jax.process_count() > 1 or job.profile:
        return 1
    return job.together or (1 if jax.default_backend() == "cpu" else _ON_AN_ACCELERATOR)


def train_together(runs: Mapping[TrainingLoop, Iterator[Pause]]) -> Iterator[list[TrainingLoop]]:
    """Takes loops to their ends, and after each round of calls yields those that go on.

    Args:
        runs: Each loop with its `run()`, not yet begun. One that diverges, or all if anything else
            fails, leaves and forgets its progress, to be run again alone and report that itself.
    """
    live, places, compiled = list(runs), dict[Hashable, int](), dict[NetworkStep, NetworkStep]()
    for loop in runs:
        loop.cohort = live
    try:
        while True:
            live[:] = [loop for loop in [*live] if _is_due(loop, runs[loop])]
            if not live:
                return
            alike = collections.defaultdict(list)
            for loop in live:
                alike[_program(loop)].append(loop)
            for program, loops in alike.items():
                # Members that have stopped are stood in for, until a smaller program pays.
                if not len(loops) <= places.get(program, 0) < 2 * len(loops):
                    places[program] = len(loops)
                _start(loops, places[program], compiled)
            yield live
    except Exception as error:  # Most likely, there is too little memory for all at once.
        log.warning("These networks go on one by one, as together they failed: %s", brief(error))
        for loop in live:
            loop.progress = TrainingProgress()
    finally:
        for loop in runs:
            loop.cohort = ()


def start_steps(
    trainers: Sequence[Trainer],
    stacks: Sequence[NetworkBatch],
    steps: int,
    places: int,
    compiled: Programs,
) -> list[Float[Array, " steps"]]:
    """Is `Trainer.start_steps` for all at once, in a program with room for at least `places`.

    `compiled` keeps the programs from one call to the next.
    """
    devices, count = jax.local_devices(), len(trainers)
    shape = (len(devices), math.ceil(max(places, count) / len(devices)))
    picks = [min(place, count - 1) for place in range(math.prod(shape))]
    spread = jax.NamedSharding(jax.sharding.Mesh(devices, ("places",)), jax.P("places"))

    members = [(trainers[pick].train_state, trainers[pick].constants) for pick in picks]
    states, constants = jax.device_put(_joined(members, shape), spread)
    stack, bound = for_the_device(_joined_batches([stacks[p] for p in picks], shape), steps, axis=2)
    step = trainers[0].step.with_words(max(t.step.network.embedding.words for t in trainers))
    step = compiled.setdefault(step, step)
    start, is_new = time.perf_counter(), step.is_new(states, stack, constants)
    outputs = step.cohort_epoch(states, stack, constants, bound and np.int32(bound))
    trainers[0].compile_seconds += (time.perf_counter() - start) * is_new

    shapes = tuple(tuple(a.shape for a in jax.tree.leaves(state)) for state, _ in members)
    states, losses = _parted(*jax.device_put(outputs, devices[0]), shapes)
    for trainer, state in zip(trainers, states, strict=False):
        trainer.train_state = state
    return losses[:count]


def _is_due(loop: TrainingLoop, pauses: Iterator[Pause]) -> bool:
    try:
        return Pause.DUE in pauses  # This runs the loop that far.
    except Diverged:
        loop.progress = TrainingProgress()
        return False


def _program(loop: TrainingLoop) -> Hashable:
    """Is the same for loops that can share a call. Word tables and batches can be padded."""
    assert loop.due
    ((packed, *labelled), steps), trainer = loop.due, loop.trainer
    shapes = tuple(map(np.shape, (packed.features, *labelled)))
    layout = jax.tree.structure((trainer.train_state, trainer.constants))
    return (
        trainer.step.with_words(0),
        layout,
        shapes,
        np.shape(trainer.constants.vectors[0])[1],
        steps,
    )


def _start(loops: Sequence[TrainingLoop], places: int, compiled: Programs) -> None:
    stacks, (steps, *_) = zip(*(loop.due for loop in loops if loop.due), strict=True)
    trainers = [loop.trainer for loop in loops]
    start, before = time.perf_counter(), trainers[0].compile_seconds
    for loop, losses in zip(
        loops, start_steps(trainers, stacks, steps, places, compiled), strict=True
    ):
        loop.started(losses, steps)
    compiling = trainers[0].compile_seconds - before
    spend(loops, time.perf_counter() - start - compiling, compiling)


def _joined_batches(stacks: Sequence[NetworkBatch], shape: tuple[int, int]) -> NetworkBatch:
    packs, targets, weights = zip(*stacks, strict=True)
    batches = tuple(map(stacked, zip(*(packed.batches for packed in packs), strict=True)))
    features: Any = np.stack([packed.features for packed in packs])
    whole = Packed(batches, features), np.stack(targets), np.stack(weights)
    return jax.tree.map(lambda array: array.reshape(*shape, *array.shape[2:]), whole)


@jax.jit(static_argnums=1)
def _joined(members: Sequence[PyTree], shape: tuple[int, int]) -> PyTree:
    """Stacks the members' arrays. Those with a row for each word are padded to the longest."""

    def join(*arrays: Array) -> Array:
        room = max(array.shape for array in arrays)
        padded = (
            jnp.pad(a, [(0, n - own) for n, own in zip(room, a.shape, strict=True)])
            if a.shape != room
            else a
            for a in arrays
        )
        return jnp.stack([*padded]).reshape(*shape, *room)

    return jax.tree.map(join, *members)


@jax.jit(static_argnums=2)
def _parted(states: PyTree, losses: Array, shapes: tuple) -> tuple[list[PyTree], list[Array]]:
    (arrays, layout), places = jax.tree.flatten(states), [*np.ndindex(losses.shape[:2])]

    def own(place: tuple, sizes: tuple) -> PyTree:
        cut = (a[(*place, *map(slice, size))] for a, size in zip(arrays, sizes, strict=True))
        return jax.tree.unflatten(layout, cut)

    return [*map(own, places, shapes)], [losses[place] for place in places]
