"""Made-up pairs of models, of which the new is worse by just the gate's margin, for each score."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.optimize

from depcnn_jax.apps.release.gate import MARGIN, R2_MARGIN
from depcnn_jax.tasks.evaluation.label_sets import f1_pseudo_values
from depcnn_jax.tasks.evaluation.noninferiority import Gains, f1_bound, r2_gains

POPULATION = 50_000
HARMS = ("retrained", "swapped", "extreme")


class Case(NamedTuple):
    """A kind of label.

    Attributes:
        draw: Gives the true outputs of a number of rows.
        noise: The standard deviation of the old model's errors in those.
        summarize: Gives what the score needs of each row, from the outputs and the truth.
        gains: Takes that, for the new model and the old.
    """

    draw: Callable[[np.random.Generator, int], np.ndarray]
    noise: float
    summarize: Callable[[np.ndarray, np.ndarray], np.ndarray]
    gains: Callable[[np.ndarray, np.ndarray], Gains]
    margin: float = MARGIN


def one_of_ten(rng: np.random.Generator, count: int) -> np.ndarray:
    return np.eye(10)[rng.integers(10, size=count)]


def some_of_twenty(rng: np.random.Generator, count: int) -> np.ndarray:
    return 1.0 * (rng.random((count, 20)) < 0.1)


def rank_of_the_right_one(outputs: np.ndarray, truth: np.ndarray) -> np.ndarray:
    return (outputs >= outputs[truth == 1][:, None]).sum(1)


def label_counts(outputs: np.ndarray, truth: np.ndarray) -> np.ndarray:
    predicted = outputs > 0.5
    return np.stack([(predicted * truth).sum(1), predicted.sum(1), truth.sum(1)], 1)


def f1_gains(new: np.ndarray, old: np.ndarray) -> Gains:
    ours, theirs = (f1_pseudo_values(rows[:, 0], rows[:, 1:].sum(1)) for rows in (new, old))
    return Gains.of(ours, theirs, f1_bound(np.append(new[:, 1], old[:, 1]), old[:, 2]))


def numbers(draw: Callable[[np.random.Generator, int], np.ndarray]) -> Case:
    return Case(
        draw,
        0.4,
        lambda outputs, truth: np.stack([outputs, truth], 1),
        lambda new, old: r2_gains(new[:, 0], old[:, 0], old[:, 1]),
        R2_MARGIN,
    )


CASES = {
    "accuracy": Case(
        one_of_ten,
        0.3,
        rank_of_the_right_one,
        lambda a, b: Gains.of(1.0 * (a == 1), 1.0 * (b == 1)),
    ),
    "map": Case(one_of_ten, 0.5, rank_of_the_right_one, lambda a, b: Gains.of(1 / a, 1 / b)),
    "micro_f1": Case(some_of_twenty, 0.22, label_counts, f1_gains),
    "r2": numbers(lambda rng, count: rng.standard_normal(count)),
    "r2_skewed": numbers(lambda rng, count: rng.exponential(size=count)),
}


def population(case: Case, harm: str) -> tuple[np.ndarray, np.ndarray]:
    """Returns the rows of the new model and of the old.

    A `retrained` model errs a little more everywhere. The others equal the old one but for a few
    rows, which a small file may lack. Those have another row's output, or the largest of all.
    """
    rng = np.random.default_rng(0)
    truth = case.draw(rng, POPULATION)
    shared, own = case.noise * rng.standard_normal((2, *truth.shape))
    outputs = truth + shared
    old = case.summarize(outputs, truth)
    largest = outputs[outputs.reshape(POPULATION, -1).sum(1).argmax()]

    def harmed(amount: float) -> np.ndarray:
        if harm == "retrained":
            return case.summarize(truth + (0.9 + amount) * (0.95 * shared + 0.3 * own), truth)
        new, count = outputs.copy(), round(amount * POPULATION)
        new[:count] = outputs[::-1][:count] if harm == "swapped" else largest
        return case.summarize(new, truth)

    def excess(amount: float) -> float:
        return case.gains(harmed(amount), old).mean + case.margin

    return harmed(scipy.optimize.brentq(excess, 0, 0.5, xtol=1e-5)), old


def pass_rate(case: Case, new: np.ndarray, old: np.ndarray, rows: int, files: int) -> float:
    """Draws files from a population, and gates each with the true loss as the margin."""
    rng, true_difference = np.random.default_rng(rows), case.gains(new, old).mean
    draws = (rng.integers(len(old), size=rows) for _ in range(files))
    lows = [case.gains(new[drawn], old[drawn]).interval()[0] for drawn in draws]
    return float(np.mean(np.greater(lows, true_difference)))
