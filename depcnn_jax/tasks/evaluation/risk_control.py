"""Thresholds at which a model's error on what it answers is within a rate, with 95% confidence.

This is the method Learn then Test, with fixed sequences of exact binomial tests.
Each sequence lowers one threshold until a test fails, which costs no confidence. The sequences
share the 5% between them, and none depends on the rows, so the bound allows for the whole search.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy  # It loads `stats` on first use.
from jaxtyping import Bool, Float, Int

from depcnn_jax.tasks.evaluation.significance import LEVEL

_STEP = 0.05  # In log-odds.
_LOWEST = -7.0
_STRANGEST = 0.01  # A model may be sure of a text that is like none that it knows.
_POWER = 0.9
_PRIOR_ERRORS = 3  # The prior weighs as much as the rows that would have so many at the rate.


class Thresholds(NamedTuple):
    """The least confidence and familiarity of an answer."""

    confidence: float
    familiarity: float


class Answers(NamedTuple):
    """What a model would answer on some labelled rows.

    Attributes:
        confidence: It is -1 where the model never answers.
        familiarity: All 1 for a model that has none.
        is_distinct: Marks one row of each group of copies.
        is_learnt: Marks the rows that the model has learnt, or that served as its dev.
    """

    confidence: Float[np.ndarray, " rows"]
    familiarity: Float[np.ndarray, " rows"]
    is_wrong: Bool[np.ndarray, " rows"]
    is_distinct: Bool[np.ndarray, " rows"]
    is_learnt: Bool[np.ndarray, " #rows"] = np.zeros(1, bool)

    def take(self, rows: Int[np.ndarray, " some"]) -> "Answers":
        return Answers(*(values[rows] for values in np.broadcast_arrays(*self)))

    def given_at(self, least: Thresholds) -> Bool[np.ndarray, " rows"]:
        return (self.confidence >= least.confidence) & (self.familiarity >= least.familiarity)

    def counted_at(self, least: Thresholds) -> list[Bool[np.ndarray, " rows"]]:
        """Marks the answers among new rows, among distinct new rows, and among all rows.

        Each must pass. A message that is often sent weighs more in the error rate, but rows that
        were pasted twice are no more evidence. Learnt rows flatter the model, but one that it has
        learnt wrongly may be much of the traffic.
        """
        given = self.given_at(least)
        new = given & ~self.is_learnt
        return [new, new & self.is_distinct, given]

    def counts(self, least: Thresholds) -> Iterator[tuple[int, int]]:
        """Yields the errors and the answers, in each of those ways."""
        for counted in self.counted_at(least):
            yield int((counted & self.is_wrong).sum()), int(counted.sum())


def sequences(max_error: float) -> list[list[Thresholds]]:
    """Returns the thresholds to test, each sequence from its strictest."""

    def falling(start: float) -> list[float]:
        log_odds = np.arange(scipy.special.logit(start), _LOWEST, -_STEP)
        return scipy.special.expit(log_odds).round(8).tolist()

    # A calibrated model errs at well under the rate where it is 1 - max_error sure. One that meets
    # other texts than dev's may need to be surer, and a weak one is seldom that sure.
    starts = (1 - max_error / 5, 1 - max_error, max((1 - max_error) ** 3, 0.01))
    by_confidence = [[Thresholds(c, _STRANGEST) for c in falling(start)] for start in starts]
    by_familiarity = [[Thresholds(0.0, f) for f in falling(start)] for start in (0.7, 0.4, 0.15)]
    return [[*sequence, Thresholds(0.0, 0.0)] for sequence in by_confidence + by_familiarity]


def certify(answers: Answers, max_error: float) -> Thresholds | None:
    """Returns the thresholds that answer the most rows among those that pass, if any does."""
    tested = sequences(max_error)
    passed = []
    for sequence in tested:
        for least in sequence:
            p_value = max(scipy.special.bdtr(*pair, max_error) for pair in answers.counts(least))
            if p_value > LEVEL / len(tested):
                break
            passed.append(least)
    # A tie goes to the stricter thresholds, which come first.
    return max(passed, key=lambda least: answers.given_at(least).sum(), default=None)


def fewest_answers(max_error: float) -> int:
    """Returns how many answers pass if none is wrong."""
    return math.ceil(math.log(LEVEL / len(sequences(max_error))) / math.log1p(-max_error))


def rows_to_certify(answers: Answers, max_error: float) -> int | None:
    """Returns how many rows like these would usually pass, or None if none would."""
    tested = sequences(max_error)
    sizes = np.unique(np.geomspace(1, 1e8, 500).astype(int))
    doubts, can_answer = 1 - answers.confidence, (answers.confidence >= 0) & ~answers.is_learnt
    # One standard error is added, since too many rows cost less than a second round of labelling.
    wrong = answers.is_wrong[can_answer].sum() + 1
    overconfidence = (wrong + wrong**0.5) / (doubts[can_answer].sum() + 1)

    def needed(counted: Bool[np.ndarray, " rows"]) -> float:
        if not counted.any():
            return math.inf
        # A few rows show their error rate badly, so the model's own estimate counts as more rows.
        # It stays below the rate, so that only errors that were seen can rule a promise out.
        expected = min(overconfidence * doubts[counted].mean(), 0.8 * max_error)
        prior_rows = _PRIOR_ERRORS / max_error
        errors = answers.is_wrong[counted].sum() + prior_rows * expected
        rate = errors / (counted.sum() + prior_rows)
        likely_errors = scipy.stats.binom.ppf(_POWER, sizes, rate)
        fails = scipy.stats.binom.cdf(likely_errors, sizes, max_error) > LEVEL / len(tested)
        # The power rises in a sawtooth, so the first size that passes is not enough.
        return math.inf if fails[-1] else (sizes[fails].max(initial=0) + 1) / counted.mean()

    fewest = min(max(map(needed, answers.counted_at(first))) for first, *_ in tested)
    return math.ceil(fewest) if math.isfinite(fewest) else None
