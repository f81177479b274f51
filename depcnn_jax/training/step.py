"""Gradient descent as pure functions: one step, and many steps scanned and pmapped."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, PRNGKeyArray, PyTree

from depcnn_jax.training.state import AXIS, TrainState, place_among_devices
from depcnn_jax.trees.errors import UserError

Loss = Float[Array, ""]
LossFn = Callable[[Any, Any], Float[Array, " examples"]]  # From logits and targets.
# The model's arguments, the examples' targets, and their weights in the loss.
StepInputs = tuple[Sequence[Any], PyTree, Float[Array, " examples"]]
TrainStep = Callable[[TrainState, StepInputs, PRNGKeyArray], tuple[TrainState, Loss]]

Losses = Float[Array, " steps"]


def make_train_step(
    apply_fn: Callable[..., Any],
    loss_fn: LossFn,
    optimizer: optax.GradientTransformation,
    penalty_fn: Callable[[PyTree], Loss] | None = None,
    accumulate: bool = False,
) -> TrainStep:
    """Returns `step(state, (inputs, targets, weights), key)`, which gives a new state and the loss.

        logits = apply_fn({"params": state.params}, *inputs, rngs={"dropout": ...})
        loss = sum(weights * loss_fn(logits, targets)) / count(weights != 0) + penalty_fn(params)

    A weight of 0 marks padding. Dropout follows from `key` and the step count, so every step can
    be given the same key.

    Under `pmap` with the axis name "devices", the step is that of all devices' examples together,
    however unevenly they are split.

    Args:
        apply_fn: A Flax model's `apply`, with any options such as `train=True` bound to it.
        loss_fn: Gives a loss for each example.
        optimizer: Any optax transformation. One that takes `value` is given the loss.
        penalty_fn: Gives a term that depends on the parameters alone, such as an L2 penalty.
        accumulate: Gradient accumulation. Every array of the batch then has a leading axis of
            micro-batches, which are passed one after another, and make one update together.

    >>> line = lambda variables, x, rngs: variables["params"] * x
    >>> step = make_train_step(line, optax.squared_error, optax.sgd(0.25))
    >>> state = TrainState.create(jnp.array(0.0), optax.sgd(0.25))
    >>> x, y, weights = jnp.array([1.0, 9.0]), jnp.array([2.0, 9.0]), jnp.array([1.0, 0.0])
    >>> state, loss = step(state, ((x,), y, weights), jax.random.key(0))
    >>> float(loss), float(state.params)
    (4.0, 1.0)
    """
    update = optax.with_extra_args_support(optimizer).update

    def step(state: TrainState, batch: StepInputs, key: PRNGKeyArray) -> tuple[TrainState, Loss]:
        devices, device = place_among_devices()
        key = jax.random.fold_in(jax.random.fold_in(key, state.step), device)

        def over_devices(local: PyTree) -> PyTree:
            # XLA would copy every gradient even for one device.
            return jax.lax.psum(local, AXIS) if devices > 1 else local

        examples = over_devices(jnp.count_nonzero(batch[2]))
        passes = devices * (len(batch[2]) if accumulate else 1)

        @jax.value_and_grad
        def one_pass(params: PyTree, batch: StepInputs, key: PRNGKeyArray) -> Loss:
            inputs, targets, weights = batch
            logits = apply_fn({"params": params}, *inputs, rngs={"dropout": key})
            losses = loss_fn(jax.tree.map(lambda x: _detach_rows(x, weights == 0), logits), targets)
            if jnp.shape(losses) != jnp.shape(weights):
                raise UserError(
                    f"the loss has the shape {jnp.shape(losses)}; make it one number for each "
                    f"example, {jnp.shape(weights)}, and leave the mean to the step"
                )
            mean = (losses * weights).sum(where=weights != 0) / jnp.maximum(examples, 1)
            return mean + penalty_fn(params) / passes if penalty_fn else mean

        local = functools.partial(one_pass, state.params)
        loss, grads = over_devices(_summed(local, batch, key) if accumulate else local(batch, key))
        updates, opt_state = update(grads, state.opt_state, state.params, value=loss)
        return _advanced(state, optax.apply_updates(state.params, updates), opt_state), loss

    return step


def _summed(one_pass: Callable[..., PyTree], batch: StepInputs, key: PRNGKeyArray) -> PyTree:
    """Adds up the loss and the gradients of each micro-batch, and holds only one's activations."""
    # Fused with the hashing that made the key, the split never ends on a CPU.
    micro_batches = batch, jax.random.split(jax.lax.optimization_barrier(key), len(batch[2]))
    first = jax.tree.map(lambda array: array[0], micro_batches)
    zeros = optax.tree.zeros_like(jax.eval_shape(one_pass, *first))

    def add(total: PyTree, micro_batch: Any) -> tuple[PyTree, None]:
        return optax.tree.add(total, one_pass(*micro_batch)), None

    return jax.lax.scan(add, zeros, micro_batches)[0]


def _detach_rows(logits: Array, padding: Bool[Array, " examples"]) -> Array:
    """A loss may have no finite gradient on padding, which a weight of 0 would not cancel."""
    if logits.shape[: padding.ndim] != padding.shape:
        return logits
    padding = jnp.expand_dims(padding, range(padding.ndim, logits.ndim))
    return jnp.where(padding, jax.lax.stop_gradient(logits), logits)


def _advanced(state: TrainState, params: PyTree, opt_state: optax.OptState) -> TrainState:
    state = state.replace(step=state.step + 1, params=params, opt_state=opt_state)
    if not state.average:
        return state
    averaged = optax.incremental_update(params, state.averaged_params, state.newest_weight)
    return state.replace(averaged_params=averaged)


def take_steps(step: Callable[[Any, Any, Any], tuple[Any, Loss]]) -> Callable[..., Any]:
    """Returns the loop that `make_train_epoch` runs on each device."""

    def on_device(state: TrainState, batches: PyTree, key: Any, steps: Array | None) -> Any:
        def take_step(i: Array, carry: tuple[TrainState, Losses]) -> tuple[TrainState, Losses]:
            state, loss = step(carry[0], jax.tree.map(lambda array: array[i], batches), key)
            return state, carry[1].at[i].set(loss)

        # Skipping steps inside a scan, by `cond` or `where`, made CPU epochs up to 4 times slower.
        losses = jnp.zeros(len(jax.tree.leaves(batches)[0]))
        return jax.lax.fori_loop(
            0, len(losses) if steps is None else steps, take_step, (state, losses)
        )

    return on_device


def make_train_epoch(
    step: Callable[[Any, Any, Any], tuple[TrainState, Loss]],
) -> Callable[..., tuple[TrainState, Losses]]:
    """Returns `epoch(state, batches, key, steps=None)`, which gives a state and each step's loss.

    Every array of `batches` has the leading axes `[devices, steps]`, for this process's devices.
    The state has none, since all devices hold the same. Its buffers are donated, so use only the
    state that is returned. `key` may be any pytree, and goes to every step as it is.

    The loop is a `scan`. Given `steps`, it ends after that many batches, and the other losses are
    0. That number is traced, so a short stack that is padded needs no program of its own; but a GPU
    must then ask the host before each step.
    """
    return on_every_device(take_steps(step))


def on_every_device(steps: Callable[..., Any]) -> Callable[..., tuple[TrainState, Losses]]:
    pmapped = jax.pmap(steps, AXIS, in_axes=(None, 0, None, None), out_axes=None, donate_argnums=0)

    def epoch(
        state: TrainState, batches: PyTree, key: Any, steps: int | None = None
    ) -> tuple[TrainState, Losses]:
        return pmapped(state, batches, key, None if steps is None else np.int32(steps))

    return epoch
