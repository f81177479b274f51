"""The statistics of a comparison."""

import numpy as np
import pytest
import scipy.stats
from pytest import approx

from depcnn_jax.tasks.evaluation import significance
from depcnn_jax.tasks.evaluation.significance import difference, holm, summarize


def test_the_summary_by_hand():
    reach = 4.303 * 0.1 / 3**0.5  # Student's t with two degrees of freedom.
    found = summarize([0.5, 0.6, 0.7])
    assert (found["mean"], found["spread"]) == approx((0.6, 0.1))
    assert found["interval"] == approx([0.6 - reach, 0.6 + reach], abs=1e-4)
    assert summarize([0.5]) == {"mean": 0.5, "spread": None, "interval": None}


def test_pairing_finds_what_the_unpaired_test_cannot():
    found = difference([0.51, 0.72, 0.93], [0.5, 0.7, 0.9], None)
    t = 0.02 / (0.01 / 3**0.5)
    assert found["p"] == found["paired_t"]["p"] == approx(1 - t / (2 + t**2) ** 0.5)
    t = 0.02 / ((0.21**2 + 0.2**2) / 3) ** 0.5
    assert found["unpaired_t"]["p"] == approx(2 * scipy.stats.t.sf(t, 4))


def test_the_bootstrap_is_near_the_exact_tail():
    gains = np.repeat([1.0, -1.0], [60, 40])  # A resample has a binomial number of wins.
    found = difference([0.6], [0.4], gains[None])
    assert found["bootstrap"]["p"] == approx(2 * scipy.stats.binom.cdf(50, 100, 0.6), abs=0.01)
    assert found["p"] is None and found["mean"] == approx(0.2)  # One run says nothing of seeds.


def test_a_lead_must_hold_over_both_seeds_and_examples():
    few, many = (np.repeat([[1.0, 0.0]], [n, 100 - n], axis=1) for n in (1, 20))
    assert difference([0.51] * 3, [0.5] * 3, few)["p"] > 0.5
    assert difference([0.9, 0.3, 0.9], [0.5] * 3, many)["p"] > 0.3
    found = difference([0.7, 0.71, 0.69], [0.5] * 3, many)
    assert found["p"] < 0.001 and found["interval"] == found["bootstrap"]["interval"]
    assert difference([0.5] * 3, [0.5] * 3, np.zeros((3, 10)))["p"] == 1
    assert difference([0.6] * 3, [0.5] * 3, None)["p"] is None


def test_the_crossed_test_by_hand():
    # Mean squares: 6 for seeds on one degree of freedom, 8 for examples on two, 2 for noise on two.
    gains = np.array([[2.0, 5.0, 8.0], [2.0, 3.0, 4.0]])
    variance, freedom = (6 + 8 - 2) / 6, 12**2 / (6**2 / 1 + 8**2 / 2 + 2**2 / 2)
    found = difference(gains.mean(1), [0, 0], gains)["crossed_t"]
    assert found["p"] == approx(2 * scipy.stats.t.sf(4 / variance**0.5, freedom))
    assert found["interval"] == approx(scipy.stats.t.interval(0.95, freedom, 4, variance**0.5))


def test_equal_models_seldom_differ_when_both_kinds_of_luck_are_as_large(monkeypatch):
    monkeypatch.setattr(significance, "_RESAMPLES", 199)
    rng, crossed, apart = np.random.default_rng(0), 0, 0
    for _ in range(300):
        gains = rng.normal(size=(20, 1)) + rng.normal(size=20) + rng.normal(size=(20, 20))
        found = difference(gains.mean(1), np.zeros(20), gains)
        crossed += found["p"] < 0.05
        apart += max(found["paired_t"]["p"], found["bootstrap"]["p"]) < 0.05
    assert crossed <= scipy.stats.binom.ppf(0.95, 300, 0.05) < apart


def test_holm_by_hand():
    assert holm([0.04, 0.01, 0.011, 0.6]) == approx([0.08, 0.04, 0.04, 0.6])
    assert holm([0.7, 0.6]) == [1, 1] and holm([]) == []


@pytest.mark.parametrize(("seeds", "seed_luck"), [(2, 1.0), (5, 1.0), (5, 0.0)])
def test_a_model_seldom_differs_from_itself_and_mostly_from_a_better(seeds, seed_luck, monkeypatch):
    monkeypatch.setattr(significance, "_RESAMPLES", 199)
    rng = np.random.default_rng(seeds)

    def findings(trials, lead):
        count = 0
        for _ in range(trials):
            ease = rng.normal(1, 1, 100)
            skills = rng.normal([[[lead]], [[0]]], seed_luck, (2, seeds, 1))
            ours, theirs = 1.0 * (ease + skills + rng.normal(size=(2, seeds, 100)) > 0)
            count += difference(ours.mean(1), theirs.mean(1), ours - theirs)["p"] < 0.05
        return count

    assert findings(400, lead=0) <= scipy.stats.binom.ppf(0.95, 400, 0.05)
    assert findings(20, lead=-6) >= (15 if seeds > 2 else 3)
