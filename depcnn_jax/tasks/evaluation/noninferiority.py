"""Whether one model is no worse than another by more than a margin, on the same examples."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.special
from jaxtyping import Bool, Float, Int

from depcnn_jax.tasks.evaluation.significance import LEVEL, holm

_Z = float(scipy.special.ndtri(1 - LEVEL / 2))
_Z_OF_POWER = float(scipy.special.ndtri(0.8))
_JACKKNIFE_BLOCKS = 200

Values = Float[np.ndarray, " units"]
Counts = Int[np.ndarray, " classes"]
Groups = Int[np.ndarray, " examples"]  # Numbers from 0, alike where examples are not independent.


class Gains(NamedTuple):
    """What a new model gains over an old one, on each of some independent units.

    Attributes:
        values: Their mean is the difference in the score.
        bound: The most that a unit can gain or lose.
    """

    values: Values
    bound: float

    @classmethod
    def of(cls, new: Values, old: Values, least_bound: float = 1.0) -> "Gains":
        """Takes each model's score on each unit. Those of a proportion lie from 0 to 1."""
        gains = new - old
        return cls(gains, float(max(least_bound, np.ptp(new), np.ptp(old), abs(gains).max())))

    def grouped(self, groups: Groups) -> "Gains":
        """Makes one unit of each group, whatever its size, with the mean of its gains."""
        return self._replace(values=np.bincount(groups, self.values) / np.bincount(groups))

    @property
    def mean(self) -> float:
        return float(self.values.mean())

    def interval(self) -> tuple[float, float]:
        """Returns a 95% score interval for the mean, which is Wilson's for any bounded values.

        Each end is the mean of the observed gains mixed with as many of the most extreme kind as
        the sample could have missed. So, unlike Student's interval or the bootstrap's, it is wide
        where a few units happen to agree.
        """
        count, variance = len(self.values), float(self.values.var())
        return (
            self.mean - _reach(self.bound + self.mean, variance, count),
            self.mean + _reach(self.bound - self.mean, variance, count),
        )

    def units_to_decide(self, margin: float) -> int | None:
        """Returns how many such units would put the interval on one side of `-margin`.

        They would four times in five, if the observed mean is the true one.
        """
        distance, variance = abs(self.mean + margin), float(self.values.var())
        room = self.bound + math.copysign(1, self.mean + margin) * self.mean
        if not 1e-9 < distance < room:
            return None
        at_the_margin = (1 - distance / room) * (variance + distance * room)
        return math.ceil(((_Z * at_the_margin**0.5 + _Z_OF_POWER * variance**0.5) / distance) ** 2)


def _reach(room: float, variance: float, count: int) -> float:
    """Returns how far the interval goes towards an extreme that lies `room` from the mean.

    With the proportion e of units at that extreme, the mean moves by d = e * room, and the variance
    is (1 - e) * (variance + d * room). This solves count * d^2 = z^2 * that variance.
    """
    if room <= 0:
        return 0.0
    a, b, c = count + _Z**2, _Z**2 * (room - variance / room), _Z**2 * variance
    return (b + math.sqrt(b**2 + 4 * a * c)) / (2 * a)


def significant_losses(
    rows: Counts, broken: Counts, fixed: Counts, *, margin: float
) -> Bool[np.ndarray, " classes"]:
    """Marks the classes that lose more than the margin of their rows, and not by chance.

    That is by one-sided sign tests with Holm's correction. As in Tarone's method, a class with too
    few changed rows ever to be significant takes no share of the level. Among 77 classes, one could
    otherwise lose all of its ten rows unnoticed.
    """
    least_p = 0.5 ** (broken + fixed)
    shares = next(k for k in range(1, len(rows) + 2) if (least_p < LEVEL / k).sum() <= k)
    is_tested, p_values = least_p < LEVEL / shares, np.ones(len(rows))
    p_values[is_tested] = holm(scipy.special.bdtr(fixed, broken + fixed, 0.5)[is_tested])
    return (p_values < LEVEL) & (broken - fixed > margin * rows)


def f1_bound(predicted: Int[np.ndarray, " sets"], true: Int[np.ndarray, " examples"]) -> float:
    """Returns what a usual row loses in micro F1 if it gets the largest predicted set, all wrong.

    Both arguments are numbers of labels.
    """
    return float(1 + predicted.max() / (predicted.mean() + true.mean() or 1))


def r2_gains(new: Values, old: Values, truth: Values) -> Gains:
    """Takes each model's predicted numbers.

    A squared error has no natural limit, and a sample can miss a few gross ones. The bound is
    therefore at least what a row loses, on average, with the prediction that is farthest from it.
    """
    both = np.concatenate([new, old])
    gross = np.maximum(both.max() - truth, truth - both.min()) ** 2
    ours, theirs = _r2_pseudo_values(new, truth), _r2_pseudo_values(old, truth)
    return Gains.of(ours, theirs, least_bound=gross.mean() / truth.var())


def _r2_pseudo_values(predicted: Values, truth: Values) -> Values:
    """Returns R2 plus each example's influence on it, so that tests of a mean apply."""
    errors, spreads = (predicted - truth) ** 2, (truth - truth.mean()) ** 2
    unexplained = errors.mean() / spreads.mean()
    return 1 - unexplained - (errors - unexplained * spreads) / spreads.mean()


def jackknife(score: Callable[[Int[np.ndarray, " kept"]], float], groups: Groups) -> Values:
    """Returns a pseudo-value for each block of groups, for a score that is no mean over examples.

    Args:
        score: Scores the examples at some places.
    """
    count = min(_JACKKNIFE_BLOCKS, groups.max() + 1)
    whole = score(np.arange(len(groups)))
    if count == 1:
        return np.array([whole])
    without = np.array([score(np.flatnonzero(groups % count != block)) for block in range(count)])
    return whole + (count - 1) * (without.mean() - without)
