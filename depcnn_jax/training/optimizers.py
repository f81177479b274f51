"""Optimisers and losses by name, and learning-rate schedules."""

import inspect
from collections.abc import Callable, Mapping
from typing import TypeVar

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Float, Int

from depcnn_jax.models.registry import Registry
from depcnn_jax.training.step import LossFn

Scalar = Float[ArrayLike, ""]
OptimizerFactory = Callable[..., optax.GradientTransformation]

OPTIMIZERS = Registry[OptimizerFactory]("optimizer")

# The fraction of the learning rate that is left, as the decay goes from 0 to 1.
SCHEDULES: dict[str, Callable[[Array], Scalar]] = {
    "constant": lambda done: 1.0,
    "linear": lambda done: 1 - done,
    "cosine": lambda done: (1 + jnp.cos(jnp.pi * done)) / 2,
}

_F = TypeVar("_F", bound=OptimizerFactory)

LOSSES = Registry[LossFn]("loss")

_L = TypeVar("_L", bound=LossFn)


def register_optimizer(name: str) -> Callable[[_F], _F]:
    """Makes a function available as `train.optimizer=name`. Use it as a decorator.

    The function takes the step's learning rate, which is traced, and returns an optax
    transformation. If it has a parameter `weight_decay`, that gets `train.weight_decay`.
    """
    return OPTIMIZERS.decorator(name)


def adamw(learning_rate: Scalar, weight_decay: Scalar) -> optax.GradientTransformation:
    """Decays every matrix, and no bias or other vector."""

    def is_matrix(params: optax.Params) -> optax.Params:
        return jax.tree.map(lambda array: array.ndim > 1, params)

    return optax.adamw(learning_rate, weight_decay=weight_decay, mask=is_matrix)


OPTIMIZERS |= {"adam": optax.adam, "adamw": adamw, "lazy_adam": optax.adam, "sgd": optax.sgd}


def takes_weight_decay(factory: OptimizerFactory) -> bool:
    return "weight_decay" in inspect.signature(factory).parameters


def build_optimizer(
    factory: OptimizerFactory,
    learning_rate: Scalar,
    weight_decay: Scalar,
    clip_norm: Scalar | None,
    other_rates: Mapping[str, Scalar] | None = None,
) -> optax.GradientTransformation:
    """With a `clip_norm`, gradients are first scaled down to at most that global norm.

    `other_rates` has the learning rate of each top-level part of the parameters that has its own.
    """
    options = {"weight_decay": weight_decay} if takes_weight_decay(factory) else {}
    optimizer = factory(learning_rate, **options)
    if rates := other_rates:
        by_part = {part: factory(rate, **options) for part, rate in rates.items()}
        optimizer = optax.partition(
            {"rest": optimizer, **by_part},
            lambda params: {part: part if part in rates else "rest" for part in params},
        )
    if clip_norm is None:
        return optimizer
    return optax.chain(optax.clip_by_global_norm(clip_norm), optimizer)


def learning_rate_factor(
    schedule: str, step: Int[ArrayLike, ""], warmup_steps: Scalar, total_steps: Scalar
) -> Float[Array, ""]:
    """Rises in a line to 1 over the warm-up, and then decays towards 0 at `total_steps`.

    Unlike those of optax's schedules, the lengths may be traced. Steps count from 0.

    >>> [float(learning_rate_factor("linear", step, 2, 6)) for step in range(6)]
    [0.5, 1.0, 1.0, 0.75, 0.5, 0.25]
    """
    warmed = jnp.minimum(jnp.add(step, 1) / jnp.maximum(warmup_steps, 1), 1)
    decay_steps = jnp.maximum(jnp.subtract(total_steps, warmup_steps), 1)
    return warmed * SCHEDULES[schedule](
        jnp.clip(jnp.subtract(step, warmup_steps) / decay_steps, 0, 1)
    )


def register_loss(name: str) -> Callable[[_L], _L]:
    """Makes a function available as `train.loss=name`. Use it as a decorator.

    The function takes the logits and the task's targets, and returns a loss for each example.
    """
    return LOSSES.decorator(name)
