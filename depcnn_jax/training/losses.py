"""Users' losses by name, which take the place of a task's own."""

from collections.abc import Callable
from typing import TypeVar

from depcnn_jax.registry import Registry
from depcnn_jax.training.step import LossFn

LOSSES = Registry[LossFn]("loss")

_F = TypeVar("_F", bound=LossFn)


def register_loss(name: str) -> Callable[[_F], _F]:
    """Makes a function available as `train.loss=name`. Use it as a decorator.

    The function takes the logits and the task's targets, and returns a loss for each example.
    """
    return LOSSES.decorator(name)
