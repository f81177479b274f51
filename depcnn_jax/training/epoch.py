"""Many steps as one compiled call: scanned over batches, and pmapped over devices."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from depcnn_jax.training.state import AXIS, TrainState
from depcnn_jax.training.step import Loss

Losses = Float[Array, " steps"]


def take_steps(step: Callable[[Any, Any, Any], tuple[TrainState, Loss]]) -> Callable[..., Any]:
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
