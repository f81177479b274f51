"""Optimisers by name."""

from collections.abc import Callable

import optax
from jaxtyping import Array, Float

LearningRate = float | Float[Array, ""]
OptimizerFactory = Callable[[LearningRate], optax.GradientTransformation]

OPTIMIZERS: dict[str, OptimizerFactory] = {
    "adam": optax.adam,
    "lazy_adam": optax.adam,
    "sgd": optax.sgd,
}
