"""The pure step for this package's network: frozen parts, low precision and lazy word vectors."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Float, Shaped, UInt32

from depcnn_jax.data.dataset import Packed, distinct_vectors
from depcnn_jax.models.network import Network, Params, merge_params
from depcnn_jax.settings import TrainSettings
from depcnn_jax.tasks import Task
from depcnn_jax.training import lazy_rows
from depcnn_jax.training.epoch import make_train_epoch
from depcnn_jax.training.lazy_rows import LazyState
from depcnn_jax.training.optimizers import OPTIMIZERS
from depcnn_jax.training.step import Loss, make_train_step

# The packed examples, their targets and their weights.
NetworkBatch = tuple[Packed, Shaped[ArrayLike, "..."], Float[ArrayLike, "..."]]


class Constants(NamedTuple):
    """What stays on the devices unchanged. As an argument, other values need no compiling."""

    vectors: Sequence[Float[ArrayLike, "distinct dim"]]
    frozen: Params
    seed: UInt32[ArrayLike, ""]


class NetworkStep:
    """The compiled programs that train one network, for any data of the same shapes."""

    def __init__(self, network: Network, task: Task, settings: TrainSettings) -> None:
        self._network, self._task, self._settings = network, task, settings
        self._optimizer = OPTIMIZERS[settings.optimizer](settings.learning_rate)
        self._shapes: set[tuple] = set()
        self.first_state = jax.jit(self._first_state)
        self.epoch = make_train_epoch(self._step)

    @staticmethod
    def shared(network: Network, task: Task, settings: TrainSettings) -> "NetworkStep":
        """Returns one object for all runs that take the same steps, so that they compile once."""
        loop: dict[str, Any] = {"epochs": 0, "patience": 0, "pretrain_epochs": 0, "goal": ""}
        return _recent_steps(network, task, dataclasses.replace(settings, **loop))

    def is_new(self, *arguments: Any) -> bool:
        """Tells whether `epoch` has yet to meet arguments of these shapes."""
        before = len(self._shapes)
        self._shapes.add(tuple(array.shape for array in jax.tree.leaves(arguments)))
        return len(self._shapes) > before

    def _is_lazy(self, params: Params) -> bool:
        return self._settings.optimizer == "lazy_adam" and lazy_rows.has_word_table(params)

    def _first_state(self, params: Params) -> LazyState:
        state = LazyState.create(params, self._optimizer, self._settings.average)
        return state.with_word_clocks() if self._is_lazy(params) else state

    def _step(
        self, state: LazyState, batch: NetworkBatch, constants: Constants
    ) -> tuple[LazyState, Loss]:
        network, (packed, *labelled) = self._network, batch
        if not self._is_lazy(state.params):
            return self._descend(network, state, batch, constants)

        rows, packed = lazy_rows.used_rows(packed, network.embedding.words)
        network = network.clone(embedding=network.embedding.clone(words=len(rows)))
        part = lazy_rows.take(state, rows).caught_up()
        part, loss = self._descend(network, part, (packed, *labelled), constants)
        return lazy_rows.put(state, rows, part.with_word_clocks()), loss

    def _descend(
        self, network: Network, state: LazyState, batch: Any, constants: Constants
    ) -> tuple[Any, Loss]:
        def apply_fn(
            variables: dict, packed: Packed, rngs: dict
        ) -> Float[Array, "examples logits"]:
            # Only the passes are in `dtype`. The parameters that are updated stay in float32.
            params = merge_params(variables["params"], constants.frozen)
            params, vectors = optax.tree.cast(
                (params, distinct_vectors(constants.vectors, packed)),
                jnp.dtype(self._settings.dtype),
            )
            logits = network.apply({"params": params}, vectors, packed, train=True, rngs=rngs)
            return jnp.asarray(logits, jnp.float32)

        def penalty_fn(params: Params) -> Loss:
            return self._settings.l2 * network.penalty(params)

        step = make_train_step(apply_fn, self._task.loss, self._optimizer, penalty_fn)
        key = jax.random.key(constants.seed, impl="threefry4x32")  # The fastest kind on a CPU.
        packed, targets, weights = batch
        return step(state, ((packed,), targets, weights), key)


_recent_steps = functools.lru_cache(maxsize=16)(NetworkStep)
