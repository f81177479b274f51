"""The training step: pmapped over all devices, and looped inside one compiled call."""

import dataclasses
import functools
import time
from collections.abc import Callable, Sequence
from typing import Any

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import serialization, traverse_util
from jaxtyping import Array, Float, Int

from depcnn_jax.data.dataset import Packed, distinct_vectors
from depcnn_jax.models.network import Network, Params
from depcnn_jax.training import hosts, table

_TABLE_ROWS = 4096
_OPTIMIZERS = {"adam": optax.adam, "lazy_adam": optax.adam, "sgd": optax.sgd}


@dataclasses.dataclass(frozen=True)
class Settings:
    """The `train.*` config keys."""

    epochs: int
    batch_size: int
    patience: int
    optimizer: str
    learning_rate: float
    l2: float
    average: float
    pretrain_epochs: int
    goal: str
    class_weights: bool
    dtype: str


class State(flax.struct.PyTreeNode):
    """All that changes from step to step. Every array has a leading axis of devices.

    With `lazy_adam`, `averaged_at` holds the step at which each word's average was last updated.
    """

    step: Int[Array, " devices"]
    params: Params
    optimizer: optax.OptState
    average: Params | None
    averaged_at: Int[Array, "devices words"] | None


class Fixed(flax.struct.PyTreeNode):
    """All that stays on the devices unchanged: word vectors, frozen parameters, and so on."""

    vectors: Sequence[Float[Array, "devices distinct dim"]]
    params: Params
    class_weights: Float[Array, "devices classes"]
    seed: Int[Array, " devices"]


def merge(*parts: Params) -> Params:
    """Joins parameter trees that hold different parameters."""
    flat = (traverse_util.flatten_dict(part) for part in parts)
    return traverse_util.unflatten_dict({path: v for part in flat for path, v in part.items()})


class Stepper:
    """Runs optimiser steps for one network. One device is the case N = 1."""

    def __init__(self, network: Network, settings: Settings) -> None:
        self._network = network
        self._settings = settings
        self._optimizer = _OPTIMIZERS[settings.optimizer](settings.learning_rate)
        self._lazy = settings.optimizer == "lazy_adam"
        self._pmapped = jax.pmap(self._steps, axis_name="devices", donate_argnums=0)
        self._place = jax.pmap(lambda *trees: trees, axis_name="devices")
        self._first_state = jax.jit(self._new_state)
        self._shapes: set[tuple] = set()
        self.devices = jax.device_count()
        self.compile_seconds = 0.0

    def start(
        self,
        params: Params,
        frozen: Params,
        vectors: Sequence[Float[np.ndarray, "distinct dim"]],
        class_weights: Float[np.ndarray, " classes"],
        seed: int,
        saved: dict[str, Any] | None,
    ) -> tuple[State, Fixed]:
        """Puts a copy of everything on every device. `saved` may come from any number of them."""
        state = self._first_state(params)
        if saved:
            state = serialization.from_state_dict(state, saved)
        # Rounded up, the tables of similar data have one shape, and so share their programs.
        tables = [np.pad(v, ((0, -len(v) % _TABLE_ROWS), (0, 0))) for v in vectors]
        fixed = Fixed(tables, frozen, class_weights, np.uint32(seed))  # type: ignore[arg-type]
        copies = jax.local_device_count()
        inputs = jax.tree.map(lambda a: np.broadcast_to(a, (copies, *np.shape(a))), (state, fixed))
        return self._place(*inputs)

    def run(
        self,
        state: State,
        fixed: Fixed,
        stack: Packed,
        labels: Int[np.ndarray, "devices steps examples"],
    ) -> tuple[State, Callable[[], Float[np.ndarray, " steps"]]]:
        """Starts a step on each batch of a stack. `state` is used up.

        Returns the next state, and a function that waits for the steps' losses.
        A label of -1 marks a spare place, and steps at the end that have no label are skipped.
        """
        count = np.full(self.devices, (labels >= 0).any((0, 2)).sum(), np.int32)
        own = jax.tree.map(lambda array: array[hosts.own_devices()], (stack, labels, count))
        inputs = (state, fixed, *own)
        shape = tuple(array.shape for array in jax.tree.leaves(inputs))
        start = time.perf_counter()
        state, losses = self._pmapped(*inputs)
        if shape not in self._shapes:  # A call returns once it has compiled, and before it has run.
            self._shapes.add(shape)
            self.compile_seconds += time.perf_counter() - start
        return state, lambda: _one_copy(losses)[: count[0]]

    def weights(self, state: State, fixed: Fixed) -> Params:
        """Returns a copy of the parameters to score and to keep: the average, if there is one."""
        state = self._caught_up(_one_copy(state.replace(optimizer=None)))
        return merge(jax.device_get(state.average or state.params), _one_copy(fixed.params))

    @staticmethod
    def saved(state: State) -> dict[str, Any]:
        """Returns a copy of the state as plain dicts of arrays, which `start` can take."""
        return serialization.to_state_dict(_one_copy(state))

    def _new_state(self, params: Params) -> State:
        average = params if self._settings.average else None
        offsets, averaged_at = table.offsets(params), None
        if average and self._lazy and offsets is not None:
            averaged_at = jnp.zeros(len(offsets), jnp.int32)
        return State(jnp.int32(0), params, self._optimizer.init(params), average, averaged_at)

    def _steps(
        self,
        state: State,
        fixed: Fixed,
        stack: Packed,
        labels: Int[Array, "steps examples"],
        count: Int[Array, ""],
    ) -> tuple[State, Float[Array, " steps"]]:
        def step(i: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
            state, losses = carry
            packed = jax.tree.map(lambda array: array[i], stack)
            state, loss = self._step(state, fixed, packed, labels[i])
            return state, losses.at[i].set(loss)

        # Unlike `scan`, this lets an epoch's short last stack use the same program.
        return jax.lax.fori_loop(0, count, step, (state, jnp.zeros(len(labels))))

    def _step(
        self, state: State, fixed: Fixed, packed: Packed, labels: Int[Array, " examples"]
    ) -> tuple[State, Float[Array, ""]]:
        network = self._network
        if table.offsets(state.params) is None or not self._lazy:
            loss, grads = self._gradient(network, state, fixed, packed, labels)
            return self._update(state, grads), loss

        rows, packed = table.used_rows(packed, network.embedding.words)
        network = network.clone(embedding=network.embedding.clone(words=len(rows)))
        part = self._caught_up(table.take(state, rows))
        loss, grads = self._gradient(network, part, fixed, packed, labels)
        return table.put(state, rows, self._update(part, grads)), loss

    def _gradient(
        self,
        network: Network,
        state: State,
        fixed: Fixed,
        packed: Packed,
        labels: Int[Array, " examples"],
    ) -> tuple[Float[Array, ""], Params]:
        key = jax.random.key(fixed.seed, impl="threefry4x32")  # Faster than the default on a CPU.
        key = jax.random.fold_in(key, state.step)
        key = jax.random.fold_in(key, jax.lax.axis_index("devices"))
        examples = jax.lax.psum((labels >= 0).sum(), "devices")

        def share_of_loss(params: Params) -> Float[Array, ""]:
            # Only the passes are in `dtype`. The weights that are updated stay in float32.
            weights, vectors = optax.tree.cast(
                (merge(params, fixed.params), distinct_vectors(fixed.vectors, packed)),
                jnp.dtype(self._settings.dtype),
            )
            logits = network.apply(
                {"params": weights}, vectors, packed, train=True, rngs={"dropout": key}
            )
            logits = jnp.asarray(logits, jnp.float32)
            losses = optax.softmax_cross_entropy_with_integer_labels(logits, jnp.maximum(labels, 0))
            losses *= fixed.class_weights[labels]
            penalty = self._settings.l2 * network.penalty(params)
            return losses.sum(where=labels >= 0) / examples + penalty / jax.lax.axis_size("devices")

        # The shares add up to the whole batch's loss, however unevenly it is split.
        loss, grads = jax.value_and_grad(share_of_loss)(state.params)
        if self.devices > 1:  # XLA would copy every gradient even for one.
            loss, grads = jax.lax.psum((loss, grads), "devices")
        return loss, grads

    def _update(self, state: State, grads: Params) -> State:
        updates, optimizer = self._optimizer.update(grads, state.optimizer, state.params)
        params = optax.apply_updates(state.params, updates)

        step, average = state.step + 1, state.average
        if decay := self._settings.average:
            # Debiased as in Adam, so that the random start carries no weight.
            average = optax.incremental_update(params, average, (1 - decay) / (1 - decay**step))
        averaged_at = jax.tree.map(lambda steps: jnp.full_like(steps, step), state.averaged_at)
        return State(step, params, optimizer, average, averaged_at)

    def _caught_up(self, state: State) -> State:
        """Gives the words' averages the updates that they missed while their rows stood still."""
        if state.average is None or state.averaged_at is None:
            return state
        decay, then, now = self._settings.average, state.averaged_at[:, None], state.step
        kept = decay ** (now - then) * (1 - decay**then) / (1 - decay ** jnp.maximum(now, 1))
        old, new = (params["embedding"]["offsets"] for params in (state.average, state.params))
        words = {"embedding": {"offsets": new + kept * (old - new)}}
        return state.replace(average=merge(state.average, words))


def _one_copy(tree: Any) -> Any:
    return jax.tree.map(lambda array: np.array(array.addressable_data(0))[0, ...], tree)


def shared_stepper(network: Network, settings: Settings) -> Stepper:
    """Returns one stepper for all fits that take the same steps, so that they compile once."""
    loop = {"epochs": 0, "patience": 0, "pretrain_epochs": 0, "goal": "", "class_weights": False}
    return _recent_steppers(network, dataclasses.replace(settings, **loop))  # type: ignore[arg-type]


_recent_steppers = functools.lru_cache(maxsize=16)(Stepper)
