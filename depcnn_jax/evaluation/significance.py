"""How far a score on one test part can be trusted."""

import math
from collections.abc import Sequence

import numpy as np
import scipy.special

LEVEL = 0.05


def interval(outcomes: Sequence[float]) -> tuple[float, float]:
    """Returns Wilson's 95% interval for the mean of outcomes from 0 to 1.

    For fractions, which vary less than right and wrong do, it errs on the wide side.
    """
    count, mean, z = len(outcomes), float(np.mean(outcomes)), scipy.special.ndtri(1 - LEVEL / 2)
    centre = count * mean + z**2 / 2
    reach = z * math.sqrt(count * mean * (1 - mean) + z**2 / 4)
    low, high = np.clip(np.array([centre - reach, centre + reach]) / (count + z**2), 0, 1).tolist()
    return low, high


def sign_test(first: Sequence[float], second: Sequence[float]) -> float:
    """Returns the two-sided p-value for the side with the higher mean winning more examples.

    On right and wrong, this is McNemar's exact test.
    """
    gains = np.subtract(first, second, dtype=float)
    gains *= np.sign(gains.sum())
    losses, differing = (gains < 0).sum(), (gains != 0).sum()
    return min(1.0, 2 * float(scipy.special.bdtr(losses, differing, 0.5)))


def t_interval(outcomes: Sequence[float]) -> tuple[float, float]:
    """Returns Student's 95% interval for the mean of two or more outcomes of any range."""
    count, mean = len(outcomes), float(np.mean(outcomes))
    reach = scipy.special.stdtrit(count - 1, 1 - LEVEL / 2) * np.std(outcomes, ddof=1) / count**0.5
    return mean - float(reach), mean + float(reach)


def t_test(first: Sequence[float], second: Sequence[float]) -> float:
    """Returns the two-sided p-value of the paired t-test, on two or more examples."""
    gains = np.subtract(first, second, dtype=float)
    if not np.ptp(gains):
        return 1.0
    t = abs(gains.mean()) / gains.std(ddof=1) * len(gains) ** 0.5
    return 2 * float(scipy.special.stdtr(len(gains) - 1, -t))
