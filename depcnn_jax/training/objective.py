"""What training needs to know of a task."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from jaxtyping import Array, Float, Shaped

from depcnn_jax.trees.dataset import Dataset


class Objective(Protocol):
    """A loss, and the dev scores that can choose an epoch. Every `Task` is one."""

    @property
    def goals(self) -> Sequence[str]: ...

    def loss(self, logits: Any, targets: Any) -> Float[Array, " examples"]: ...


class TrainingSet(NamedTuple):
    """The encoded training examples, their targets, the task, and each one's weight in the loss.

    If the network labels nodes, there is a target and a weight for each node of the corpus.
    """

    dataset: Dataset
    targets: Shaped[np.ndarray, "examples ..."]
    task: Objective
    weights: Float[np.ndarray, " examples"] | float = 1.0
