"""The pure step for this package's network: frozen parts, low precision and lazy word vectors."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, ArrayLike, Float, Int, Shaped, UInt32

from depcnn_jax.models.network import Network, Params, merge_params
from depcnn_jax.training import lazy_rows
from depcnn_jax.training.lazy_rows import LazyState
from depcnn_jax.training.objective import Objective
from depcnn_jax.training.optimizers import (
    LOSSES,
    OPTIMIZERS,
    OptimizerFactory,
    Scalar,
    build_optimizer,
    learning_rate_factor,
)
from depcnn_jax.training.settings import TrainSettings
from depcnn_jax.training.step import (
    Loss,
    Losses,
    LossFn,
    make_train_step,
    on_every_device,
    take_steps,
)
from depcnn_jax.trees.dataset import Packed

# The packed examples, their targets and their weights.
NetworkBatch = tuple[Packed, Shaped[ArrayLike, "..."], Float[ArrayLike, "..."]]


class Hyperparameters(NamedTuple):
    """The settings that are traced, so that a sweep over them compiles once."""

    learning_rate: Scalar
    l2: Scalar
    weight_decay: Scalar
    clip_norm: Scalar | None
    warmup_steps: Scalar
    total_steps: Scalar
    dropout_rates: Mapping[str, Scalar]
    part_rates: Mapping[str, Scalar]  # The peak learning rate of each part that has its own.

    @classmethod
    def of(
        cls,
        settings: TrainSettings,
        network: Network,
        steps_per_epoch: int,
        part_rates: Mapping[str, float],
    ) -> Self:
        values = cls(
            settings.learning_rate,
            settings.l2,
            settings.weight_decay,
            settings.clip_norm or None,
            settings.warmup_epochs * steps_per_epoch,
            settings.epochs * steps_per_epoch,
            network.dropout_rates(),
            dict(part_rates),
        )
        return jax.tree.map(np.float32, values)


class Constants(NamedTuple):
    """What stays on the devices unchanged. As an argument, other values need no compiling."""

    vectors: Sequence[Float[ArrayLike, "distinct dim"]]
    frozen: Params
    seed: UInt32[ArrayLike, ""]
    hyperparameters: Hyperparameters


@dataclasses.dataclass(frozen=True)
class NetworkStep:
    """All that is static in a step, and the programs that are compiled from it."""

    network: Network
    task: Objective
    loss_fn: LossFn | None  # None for the task's own.
    optimizer: OptimizerFactory
    is_lazy: bool
    schedule: str
    average: float
    dtype: str

    @classmethod
    def shared(cls, network: Network, task: Objective, settings: TrainSettings) -> "NetworkStep":
        """Returns one object for all runs that take the same steps, so that they compile once."""
        step = cls(
            network.without_dropout(),
            task,
            LOSSES[settings.loss] if settings.loss else None,
            OPTIMIZERS[settings.optimizer],
            settings.optimizer == "lazy_adam",
            settings.schedule,
            settings.average,
            settings.dtype,
        )
        return _cached(step)

    @functools.cached_property
    def epoch(self) -> Callable[..., tuple[Any, Losses]]:
        return on_every_device(self.steps)

    @functools.cached_property
    def vmapped_epoch(self) -> Callable[..., tuple[Any, Losses]]:
        """`epoch` for several runs. All but `steps` has the leading axes `[devices, runs]`."""
        axes = (0, 0, 0, None)
        return jax.pmap(jax.vmap(self.steps, axes), in_axes=axes, donate_argnums=0)

    def with_words(self, words: int) -> "NetworkStep":
        """Returns the step for a table of trained word vectors that has so many rows."""
        return _cached(dataclasses.replace(self, network=self.network.with_words(words)))

    @jax.jit(static_argnums=0)
    def first_state(self, params: Params, values: Hyperparameters) -> LazyState:
        # A weakly typed parameter would change its type in the first call, and compile a second.
        params = jax.tree.map(lambda array: array.astype(array.dtype), params)
        state = LazyState.create(params, self._optimizer(values, 1.0), self.average)
        return state.with_averages_current() if self._has_lazy_rows(params) else state

    def is_new(self, *arguments: Any) -> bool:
        """Tells whether `epoch` has yet to meet arguments of these shapes."""
        before = len(self._shapes)
        arrays, layout = jax.tree.flatten(arguments)
        self._shapes.add((layout, *(array.shape for array in arrays)))
        return len(self._shapes) > before

    @functools.cached_property
    def _shapes(self) -> set[tuple]:
        return set()

    def _has_lazy_rows(self, params: Params) -> bool:
        return self.is_lazy and lazy_rows.has_word_table(params)

    def _optimizer(self, values: Hyperparameters, factor: Scalar) -> optax.GradientTransformation:
        """Returns the optimiser for a step that has this fraction of the peak learning rates."""
        return build_optimizer(
            self.optimizer,
            values.learning_rate * factor,
            values.weight_decay,
            values.clip_norm,
            {part: rate * factor for part, rate in values.part_rates.items()},
        )

    def _rate_factor(self, values: Hyperparameters, step: Int[Array, ""]) -> Scalar:
        return learning_rate_factor(self.schedule, step, values.warmup_steps, values.total_steps)

    def steps(
        self, state: LazyState, stack: NetworkBatch, constants: Constants, count: Array
    ) -> tuple[LazyState, Losses]:
        """Takes the steps of one compiled call, on one device."""
        is_lazy = self._has_lazy_rows(state.params)
        step = self._lazy_step if is_lazy else functools.partial(self._descend, self.network)
        return take_steps(step)(state, stack, constants, count)

    def _lazy_step(
        self, state: LazyState, batch: NetworkBatch, constants: Constants
    ) -> tuple[LazyState, Loss]:
        rows, packed = lazy_rows.used_rows(batch[0], self.network.embedding.words)
        network, part = self.network.with_words(len(rows)), lazy_rows.take(state, rows).caught_up()
        part, loss = self._descend(network, part, (packed, *batch[1:]), constants)
        return lazy_rows.put(state, rows, part.with_averages_current()), loss

    def _descend(
        self, network: Network, state: LazyState, batch: Any, constants: Constants
    ) -> tuple[Any, Loss]:
        values = constants.hyperparameters
        network = network.with_dropout_rates(values.dropout_rates)

        def apply_fn(
            variables: dict, packed: Packed, rngs: dict
        ) -> Float[Array, "examples logits"]:
            # Only the passes are in `dtype`. The parameters that are updated stay in float32.
            params = merge_params(variables["params"], constants.frozen)
            vectors = packed.distinct_vectors(constants.vectors)
            rounded, (params, vectors) = network.in_precision(self.dtype, (params, vectors))
            options: Any = {"rngs": rngs, "method": "node_logits" if network.labels_nodes else None}
            logits = rounded.apply({"params": params}, vectors, packed, train=True, **options)
            return jnp.asarray(logits, jnp.float32)

        def penalty_fn(params: Params) -> Loss:
            return network.penalty(params) * values.l2

        optimizer = self._optimizer(values, self._rate_factor(values, state.step))
        packed, targets, weights = batch
        loss_fn, has_micro_batches = self.loss_fn or self.task.loss, weights.ndim > 1
        step = make_train_step(apply_fn, loss_fn, optimizer, penalty_fn, has_micro_batches)
        key = jax.random.key(constants.seed, impl="threefry4x32")  # The fastest kind on a CPU.
        return step(state, ((packed,), targets, weights), key)


@functools.lru_cache(maxsize=16)
def _cached(step: NetworkStep) -> NetworkStep:
    return step
