import numpy as np
import pytest

from depcnn_jax.inputs.example import Example
from depcnn_jax.tasks.evaluation.metrics import ClassScorer


def labelled(*labels):
    return [Example(("",), label) for label in labels]


def test_accuracy_and_f1_by_hand_over_two_batches():
    scorer = ClassScorer(["a", "b", "unused"])
    scorer.add(labelled("a", "A", "a"), np.eye(3)[[0, 0, 1]])
    scorer.add(labelled("b"), np.eye(3)[[1]])
    f1_a, f1_b = 2 * 2 / (3 + 2), 2 * 1 / (1 + 2)
    expected = {"accuracy": 3 / 4, "f1": (f1_a + f1_b) / 2}
    expected |= {"likelihood": 1e-8 ** (1 / 4), "calibration_error": 1 / 4}
    assert scorer.scores() == pytest.approx(expected)


def test_an_unknown_label_and_a_missing_prediction_count_as_wrong(caplog):
    scorer = ClassScorer(["a", "b"])
    scorer.add(
        labelled("b", "new", "a", "new"), np.array([[0, 1], [0, 1], [np.nan] * 2, [np.nan] * 2])
    )
    expected = {"accuracy": 1 / 4, "f1": (0 + 2 / 3 + 0) / 3}
    expected |= {"likelihood": 1e-8 ** (3 / 4), "calibration_error": 1 / 4}
    assert scorer.scores() == pytest.approx(expected)
    scorer.report_unknown("test")
    assert "2 rows count as wrong" in caplog.text


def test_the_two_class_score_adds_up_each_side_and_leaves_out_neutral():
    scorer = ClassScorer(list("01234"), negative=("0", "1"), positive=("3", "4"))
    leans_negative = [0.2, 0.2, 0.25, 0.3, 0.05]  # Though 3 is the likeliest class.
    scorer.add(labelled("0", "1", "2", "3"), np.array([leans_negative] * 4))
    assert scorer.scores()["binary_accuracy"] == 2 / 3
