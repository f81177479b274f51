"""Confidence intervals and significance tests, over examples and over seeds."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy  # It loads `stats` on first use, which spares every other command a second.
from jaxtyping import Float

LEVEL = 0.05

_RESAMPLES = 9999
_DRAWS_AT_ONCE = 5_000_000

Scores = Sequence[float] | Float[np.ndarray, " runs"]
Range = tuple[float, float]  # The least and the greatest value that a score can have.

UNBOUNDED: Range = (-math.inf, math.inf)
PROPORTION: Range = (0.0, 1.0)


def mean_interval(scores: Scores, score_range: Range) -> list[float] | None:
    """Returns a 95% interval for a mean over examples, or None if they cannot give one."""
    values = np.asarray(scores, float)
    if not len(values) or not np.isfinite(values).all():
        return None
    if score_range == PROPORTION and ((values >= 0) & (values <= 1)).all():
        return wilson_interval(values.sum(), len(values))
    return _confined(t_interval(values), values.mean(), score_range) if len(values) > 1 else None


def wilson_interval(right: float, count: int) -> list[float]:
    """Returns Wilson's 95% interval for the proportion `right / count`.

    For a sum of fractions, which vary less than right and wrong do, it errs on the wide side.
    """
    z = scipy.special.ndtri(1 - LEVEL / 2)
    centre = right + z**2 / 2
    margin = z * math.sqrt(right * (1 - right / count) + z**2 / 4)
    ends = (centre - margin) / (count + z**2), (centre + margin) / (count + z**2)
    return _confined(ends, right / count, PROPORTION)


def _confined(ends: Sequence[float], estimate: float, score_range: Range) -> list[float]:
    """Widens an interval to hold its estimate, and cuts off what the score cannot be."""
    return np.clip([min(ends[0], estimate), max(ends[1], estimate)], *score_range).tolist()


def t_interval(scores: Scores) -> tuple[float, float]:
    """Returns Student's 95% interval for the mean of two or more scores of any range."""
    count = len(scores)
    mean = float(np.mean(scores))
    margin = scipy.special.stdtrit(count - 1, 1 - LEVEL / 2) * np.std(scores, ddof=1) / count**0.5
    return mean - float(margin), mean + float(margin)


def sign_test(first: Sequence[float], second: Sequence[float]) -> float:
    """Returns the two-sided p-value for the side with the higher mean winning more examples.

    On right and wrong, this is McNemar's exact test.
    """
    gains = np.subtract(first, second, dtype=float)
    gains *= np.sign(gains.sum())
    losses = (gains < 0).sum()
    differing = (gains != 0).sum()
    return min(1.0, 2 * float(scipy.special.bdtr(losses, differing, 0.5)))


def t_test(first: Sequence[float], second: Sequence[float]) -> float:
    """Returns the two-sided p-value of the paired t-test, on two or more examples."""
    gains = np.subtract(first, second, dtype=float)
    if not np.ptp(gains):
        return 1.0
    t = abs(gains.mean()) / gains.std(ddof=1) * len(gains) ** 0.5
    return 2 * float(scipy.special.stdtr(len(gains) - 1, -t))


def summarize(scores: Scores, score_range: Range = UNBOUNDED) -> dict[str, Any]:
    """Returns the `mean`, and from two runs up the `spread` and the mean's 95% t `interval`."""
    mean = float(np.clip(np.mean(scores), *score_range))  # Rounding may carry it over an end.
    if len(scores) < 2 or not math.isfinite(mean):
        return {"mean": mean, "spread": None, "interval": None}
    interval = _confined(t_interval(scores), mean, score_range)
    return {"mean": mean, "spread": float(np.std(scores, ddof=1)), "interval": interval}


def difference(
    ours: Scores,
    theirs: Scores,
    gains: Float[np.ndarray, "seeds examples"] | None,
    score_range: Range = UNBOUNDED,
) -> dict[str, Any]:
    """Tests how far one model leads another.

    The paired t-test takes the examples as given, the bootstrap the seeds, and the crossed test
    neither. `p` is the largest of their p-values, and `interval` covers all of their intervals.
    Both are None with one run, if a score is not a number, or if the runs are all alike and there
    are no `gains`.

    Args:
        ours: One model's score for each seed or fold.
        theirs: The other's, in the same order.
        gains: The first model's lead by seed and example, if the score is a mean over examples.
            Folds make one row. Each has its own examples, so their t-test needs no crossing.
        score_range: That of the score itself. A lead is at most its width, either way.
    """
    leads = np.subtract(ours, theirs)
    widest = score_range[1] - score_range[0]
    paired = summarize(leads, (-widest, widest))
    result = {"pairs": len(ours), "mean": paired["mean"], "interval": None, "p": None}
    if not np.isfinite(leads).all():
        return result
    tests = {}
    if gains is not None and gains.shape[1] > 1:
        tests["bootstrap"] = _bootstrap(gains.mean(0))
        if len(gains) > 1 and np.ptp(gains):
            tests["crossed_t"] = _crossed_t(gains)
    for test in tests.values():
        test["interval"] = _confined(test["interval"], paired["mean"], (-widest, widest))
    if len(ours) < 2 or not (tests or np.ptp(leads)):
        return result | tests
    p_paired = _p_value(scipy.stats.ttest_rel, ours, theirs)
    tests["paired_t"] = {"p": p_paired, "interval": paired["interval"]}
    ends = [end for test in tests.values() for end in test["interval"]]
    result |= {"interval": [min(ends), max(ends)], "p": max(test["p"] for test in tests.values())}
    return result | tests | {"unpaired_t": {"p": _p_value(scipy.stats.ttest_ind, ours, theirs)}}


def holm(p_values: Sequence[float]) -> list[float]:
    """Raises p-values so that the chance of any false finding among them stays within the level."""
    order = np.argsort(p_values)
    raised = np.maximum.accumulate(np.sort(p_values) * np.arange(len(order), 0, -1))
    return np.minimum(raised, 1)[np.argsort(order)].tolist()


def _p_value(test: Any, ours: Scores, theirs: Scores) -> float:
    # A model that draws no random numbers has no spread, of which SciPy warns.
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        p_value = float(test(ours, theirs).pvalue)
    return 1.0 if math.isnan(p_value) else p_value


def _crossed_t(gains: Float[np.ndarray, "seeds examples"]) -> dict[str, Any]:
    """Adds the variances from seeds and from examples: Satterthwaite's quasi-F test, as a t."""
    mean = float(gains.mean())
    by_seed, by_example = gains.mean(1), gains.mean(0)
    freedom = np.subtract(gains.shape, 1)
    freedom = np.append(freedom, freedom.prod())
    noise = np.square(gains - by_seed[:, None] - by_example + mean).sum() / freedom[2] / gains.size
    parts = np.array([scipy.stats.sem(by_seed) ** 2, scipy.stats.sem(by_example) ** 2, noise])
    variance = max(parts[0] + parts[1] - noise, *parts)  # Each of the two holds the noise.
    t = scipy.stats.t(variance**2 / (parts**2 / freedom).sum(), scale=variance**0.5)
    margin = float(t.isf(LEVEL / 2))
    return {"p": float(2 * t.sf(abs(mean))), "interval": [mean - margin, mean + margin]}


def _bootstrap(gains: Float[np.ndarray, " examples"]) -> dict[str, Any]:
    resampled = scipy.stats.bootstrap(
        (gains,),
        np.mean,
        n_resamples=_RESAMPLES,
        batch=max(_DRAWS_AT_ONCE // len(gains), 1),
        confidence_level=1 - LEVEL,
        method="percentile",
        rng=0,
    )
    means = resampled.bootstrap_distribution.round(12)  # Or rounding would decide exact ties.
    tail = min(np.count_nonzero(means <= 0), np.count_nonzero(means >= 0))
    p_value = min(2 * (int(tail) + 1) / (_RESAMPLES + 1), 1.0)
    return {"p": p_value, "interval": [float(end) for end in resampled.confidence_interval]}
