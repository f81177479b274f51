"""Each component's weight in a blend, by the likelihood of held-out labels."""

import itertools
from collections.abc import Mapping, Sequence

import jax
import numpy as np
import scipy.optimize
from jaxtyping import Array, Shaped

from depcnn_jax.settings import NETWORK
from depcnn_jax.tasks.base import Logits, Task

Targets = Shaped[np.ndarray, "rows ..."]

SMALL_DEV = 200  # With fewer rows than this, dev alone is too small to choose on.
_CLEAR_WIN = 2.0  # In the total log loss on dev.


def fit_weights(
    task: Task, logits: Mapping[str, Logits], targets: Targets, prior: Mapping[str, float]
) -> tuple[dict[str, float], float]:
    """Returns the weights, from 0 up, that make the targets likeliest, and the log loss at those.

    They are drawn towards the `prior` ones, as by a normal prior whose spread is half of each.
    """
    start = np.array([prior[name] for name in logits])
    scaled = np.stack([prior[name] * logits[name] for name in logits])

    def log_loss(factors: np.ndarray) -> tuple[float, np.ndarray]:
        with jax.enable_x64():  # L-BFGS compares losses more finely than float32 can.
            loss, slopes = _loss_and_slopes(task, np.tensordot(factors, scaled, 1), targets)
        return float(loss), np.tensordot(scaled, np.asarray(slopes), 2)

    def with_prior(factors: np.ndarray) -> tuple[float, np.ndarray]:
        loss, gradient = log_loss(factors)
        return loss + 2 * np.sum((factors - 1) ** 2), gradient + 4 * (factors - 1)

    bounds = [(0, None)] * len(start)
    factors = scipy.optimize.minimize(with_prior, np.ones(len(start)), jac=True, bounds=bounds).x
    return dict(zip(logits, (factors * start).tolist(), strict=True)), log_loss(factors)[0]


def choose_components(
    task: Task, logits: Mapping[str, Logits], targets: Targets, alone: Mapping[str, float]
) -> dict[str, float]:
    """Returns the weights of all the components, or of the fewest that do as well on dev.

    `alone` has the linear components' weights without the network, and its own without them.
    """

    def fitted(names: Sequence[str]) -> tuple[dict[str, float], float]:
        is_mixed = NETWORK in names and len(names) > 1  # Then each side gives half.
        prior = {name: alone[name] / 2 if is_mixed else alone[name] for name in names}
        return fit_weights(task, {name: logits[name] for name in names}, targets, prior)

    useful = [name for name in logits if alone[name] > 0]
    weights_of_all, loss_of_all = fitted(useful)
    # A small dev part favours one component by luck, so that one must win by a clear margin.
    margin = _CLEAR_WIN if len(targets) < SMALL_DEV else 0
    for size in range(1, len(useful)):
        for weights, loss in map(fitted, itertools.combinations(useful, size)):
            if loss <= loss_of_all - margin:
                return weights
    return weights_of_all


def temperature_of(task: Task) -> float:
    """Returns the temperature of the logits. A blend's is 1, unless it began as a plain network."""
    return getattr(task, "temperature", 1.0)


@jax.jit(static_argnums=0)
def _loss_and_slopes(task: Task, logits: Array, targets: Array) -> tuple[Array, Array]:
    return jax.value_and_grad(task.negative_log_likelihood)(logits, targets)
