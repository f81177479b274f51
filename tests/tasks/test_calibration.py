"""Calibration, intervals and the breakdowns of a test part."""

import math

import numpy as np
import pytest
import scipy.special
import scipy.stats

from depcnn_jax.tasks.evaluation import error_analysis
from depcnn_jax.tasks.evaluation.calibration import ProbabilityScorer, coverage, fit_temperature
from depcnn_jax.tasks.evaluation.significance import sign_test, wilson_interval


@pytest.mark.parametrize("temperature", [0.5, 3])
def test_the_temperature_that_made_the_labels_is_found(temperature):
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 3, (20_000, 4))
    labels = (logits / temperature + rng.gumbel(size=logits.shape)).argmax(1)
    assert fit_temperature(logits, labels) == pytest.approx(temperature, rel=0.03)


def test_a_dev_part_with_no_error_does_not_give_certainty():
    logits = np.array([[2.0, 0.0]] * 8 + [[np.nan] * 2, [0.0, 9.0]])
    temperature = fit_temperature(logits, np.array([0] * 9 + [-1]))
    assert scipy.special.expit(2 / temperature) == pytest.approx(9 / 10, abs=1e-4)


def test_likelihood_and_calibration_error_by_hand():
    scorer = ProbabilityScorer()
    scorer.add(np.array([[0.95, 0.05], [0.91, 0.09]]), np.array([0, 1]))
    scorer.add(np.array([[0.35, 0.65], [0.0, 1.0]]), np.array([1, 1]))
    error = (abs(0.95 + 0.91 + 1 - 2) + abs(0.65 - 1)) / 4
    expected = {"likelihood": (0.95 * 0.09 * 0.65) ** (1 / 4), "calibration_error": error}
    assert scorer.scores() == pytest.approx(expected)


def test_coverage_by_hand():
    table = coverage(np.array([0.4, 0.6, 0.65, 0.8]), np.array([False, True, False, True]))
    expected = [(0, 4, 1, 1 / 2), (0.5, 3, 3 / 4, 2 / 3), (0.6, 3, 3 / 4, 2 / 3)]
    assert [tuple(row.values())[:4] for row in table] == [
        *expected,
        (0.7, 1, 0.25, 1),
        (0.8, 1, 0.25, 1),
    ]


@pytest.mark.parametrize(("right", "rows"), [(0, 5), (33, 36), (200, 200)])
def test_the_interval_is_wilsons(right, rows):
    expected = scipy.stats.binomtest(right, rows).proportion_ci(method="wilson")
    assert wilson_interval(right, rows) == pytest.approx(list(expected))


def test_the_sign_test_by_hand():
    first, second = [1] * 7 + [0, 1, 0], [0] * 7 + [1, 1, 0]
    expected = 2 * (math.comb(8, 0) + math.comb(8, 1)) / 2**8
    assert sign_test(first, second) == sign_test(second, first) == pytest.approx(expected)
    assert sign_test(first, first) == 1
    assert sign_test([1] + [0] * 9, [0] + [0.01] * 9) == 1  # The higher mean wins only once.


def test_scores_by_class_and_the_confusion_matrix_by_hand():
    labels, guesses = list("aaabn"), ["a", "a", "b", "c", None]
    columns = ("name", "rows", "precision", "recall", "f1")
    found = [tuple(map(row.get, columns)) for row in error_analysis.by_class(labels, guesses)]
    assert found[:2] == [("a", 3, 1, 2 / 3, 4 / 5), ("b", 1, 0, 0, 0)]
    assert found[2:] == [("c", 0, 0, None, 0), ("n", 1, None, 0, 0)]
    counts = [[2, 1, 0, 0], [0, 0, 1, 0], [0] * 4, [0] * 4]
    assert error_analysis.confusion(labels, guesses) == {"names": list("abcn"), "counts": counts}


def test_a_large_confusion_matrix_keeps_the_confused_classes():
    labels = [f"c{n:03}" for n in range(100)]
    names = error_analysis.confusion(labels, [*labels[:99], "c098"])["names"]
    assert len(names) == 30 and names[-2:] == ["c098", "c099"]


def test_accuracy_by_length_never_parts_equal_lengths():
    lengths = np.array([3] * 6 + [4, 5, 9, 20])
    bands = error_analysis.by_length(lengths, lengths % 2 == 1)
    found = [(b["shortest"], b["longest"], b["rows"], b["accuracy"]) for b in bands]
    assert found == [(3, 3, 6, 1), (4, 5, 2, 0.5), (9, 20, 2, 0.5)]
