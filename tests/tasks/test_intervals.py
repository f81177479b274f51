"""Intervals hold their estimates within their ranges, and reports rank nothing by chance."""

import html
import json
import math
import re

import numpy as np
import pytest
import scipy.stats
from helpers import write_csv

import depcnn_jax as dj
from depcnn_jax.experiments.reporting.pages import render
from depcnn_jax.experiments.reporting.presentation import presentation
from depcnn_jax.experiments.reporting.report import conclusions
from depcnn_jax.support import storage
from depcnn_jax.support.json_text import json_line
from depcnn_jax.tasks import TASKS, Task
from depcnn_jax.tasks.evaluation.calibration import coverage
from depcnn_jax.tasks.evaluation.error_analysis import (
    PerExampleResults,
    by_class,
    by_group,
    by_label,
    confused_pairs,
)
from depcnn_jax.tasks.evaluation.metrics import pearson_pseudo_values, regression_scores
from depcnn_jax.tasks.evaluation.significance import (
    PROPORTION,
    difference,
    summarize,
    wilson_interval,
)


def wilson(right, count):
    return pytest.approx(list(scipy.stats.binomtest(right, count).proportion_ci(method="wilson")))


def range_of(task, score):
    return presentation(TASKS[task]()).score_range(score)


def per_example(**fields):
    empty = {name: [] for name in PerExampleResults.__dataclass_fields__}
    return PerExampleResults(**empty | fields)


def strict(text):
    return json.loads(text, parse_constant=pytest.fail)


def test_an_interval_over_seeds_is_cut_only_where_its_score_ends():
    margin = 12.7062047 * 0.05  # Student's t for one degree of freedom, times the standard error.
    for task, score, values, wanted in [
        ("classify", "accuracy", [0.9, 1.0], [0.95 - margin, 1]),
        ("rank", "map", [0.0, 0.1], [0, 0.05 + margin]),
        ("regress", "pearson", [-0.8, -0.7], [-1, -0.75 + margin]),
        ("regress", "r2", [-2.0, -1.9], [-1.95 - margin, -1.95 + margin]),
        ("pair_regress", "r2", [0.8, 0.9], [0.85 - margin, 1]),
        ("regress", "mae", [0.5, 0.6], [0, 0.55 + margin]),
        ("classify", "profit", [0.9, 1.0], [0.95 - margin, 0.95 + margin]),
    ]:
        assert summarize(values, range_of(task, score))["interval"] == pytest.approx(wanted)


def test_every_shipped_goal_has_a_range_and_a_users_own_has_none():
    class Percent(Task):
        goals = ("accuracy",)

    assert presentation(Percent()).score_range("accuracy") == (-math.inf, math.inf)
    for name in set(TASKS) - set(TASKS.plugins):
        assert {range_of(name, goal)[1] for goal in TASKS[name].goals} == {1}


def test_a_differences_intervals_hold_it_and_keep_to_the_scores_width():
    assert difference([0.9, 0.1], [0.1, 0.8], None, PROPORTION)["interval"] == [-1, 1]
    assert difference([0.9, -0.9], [-0.9, 0.8], None, (-1, 1))["interval"] == [-2, 2]
    assert difference([0.9, -0.9], [-0.9, 0.8], None, (-math.inf, 1))["interval"][1] > 20
    # Folds of unequal size: the mean of the folds is far from the mean over examples.
    gains = np.array([[1.0] + [0.0] * 99])
    found = difference([1.0, 0.5], [0.0, 0.5], gains, PROPORTION)
    assert found["mean"] == 0.5 and found["bootstrap"]["interval"] == [0, 0.5]


def test_wilsons_interval_holds_none_and_all_exactly():
    for count in range(1, 200):
        assert (wilson_interval(0, count)[0], wilson_interval(count, count)[1]) == (0, 1)


def test_a_runs_intervals_keep_to_the_range():
    rng = np.random.default_rng(0)
    for _ in range(100):
        truth = rng.normal(size=4)
        predicted = rng.choice([-1, 1]) * truth + rng.choice([0, 0.5]) * rng.normal(size=4)
        results = per_example(outcomes=pearson_pseudo_values(predicted, truth).tolist())
        model = conclusions(TASKS["regress"](), results)["yardstick"]["model"]
        assert -1 <= model["interval"][0] <= model["value"] <= model["interval"][1] <= 1
        assert model["value"] == pytest.approx(np.corrcoef(predicted, truth)[0, 1])
        assert abs(regression_scores(predicted, truth)["pearson"]) <= 1
    perfect = conclusions(TASKS["multilabel"](), per_example(outcomes=[1.0] * 5))
    assert perfect["yardstick"]["model"]["interval"] == wilson(5, 5)
    [group] = by_group(["a", "a"], [0.1, 3.0], range_of("regress", "mae"))
    assert group["interval"] == pytest.approx([0, 1.55 + 12.7062047 * 1.45])


def test_a_comparison_shows_an_interval_below_zero(tmp_path):
    rng = np.random.default_rng(0)
    rows = [(f"word{n % 7} item{n % 5} thing{n}", rng.normal()) for n in range(24)]
    changes = {"data.train": write_csv(tmp_path / "a.csv", ["text", "label"], rows)}
    changes |= {"data.folds": 3, "review.baseline": False}
    dj.compare("regress", {"recipe": ["svm"]}, tmp_path / "out", changes=changes, score="r2")
    [cell] = strict((tmp_path / "out" / "results.json").read_text())["cells"]
    low, high = cell["test"]["r2"]["interval"]
    assert low < cell["test"]["r2"]["mean"] < min(high, 0)
    assert f"{100 * low:.1f} to {100 * high:.1f}" in (tmp_path / "out" / "table.md").read_text()


def test_json_has_no_nan_and_stored_files_read_back_whole(tmp_path):
    value = {"dev": {"r": math.nan}, "limits": (-math.inf, 1.5), "text": "NaN", "none": None}
    nulls = {"dev": {"r": None}, "limits": [None, 1.5], "text": "NaN", "none": None}
    assert strict(json_line(value)) == nulls
    storage.write_json(tmp_path / "a", value)
    storage.write_json_lines(tmp_path / "b", [value])
    for name in "ab":
        assert strict((tmp_path / name).read_text()).items() >= nulls.items()
    for back in (storage.read_json(tmp_path / "a"), *storage.read_json_lines(tmp_path / "b")):
        assert json.dumps(back) == json.dumps(value)
    assert summarize([0.5, math.nan])["interval"] is None
    assert difference([0.5, math.nan], [0.1, 0.2], np.ones((2, 3)))["p"] is None


def test_a_class_has_its_counts_and_intervals():
    a, b = by_class(list("aaaabb"), list("aaabab"))
    assert (a["rows"], a["predicted"], a["right"], a["f1"]) == (4, 4, 3, pytest.approx(0.75))
    assert a["recall_interval"] == wilson(3, 4) and b["precision_interval"] == wilson(1, 2)
    assert [f1 / (2 - f1) for f1 in a["f1_interval"]] == wilson(3, 5)
    [missed] = by_label([["x"], []], [[], None])
    assert (missed["precision"], missed["precision_interval"], missed["f1"]) == (None, None, 0)
    assert by_label([[]], [[]]) == []


def noisy(rng, classes, rows):
    """Returns labels and predictions, with every class as likely to be wrong as any other."""
    labels = rng.integers(classes, size=rows)
    slips = (rng.random(rows) < 0.2) * rng.integers(1, classes, size=rows)
    return list(map(str, labels)), list(map(str, (labels + slips) % classes))


@pytest.mark.parametrize("classes, rows", [(77, 150), (15, 600)])
def test_chance_seldom_names_a_class_or_a_pair(classes, rows):
    rng = np.random.default_rng(0)
    draws = [noisy(rng, classes, rows) for _ in range(60)]
    assert sum(any(row["weak_in"] for row in by_class(*draw)) for draw in draws) <= 5
    assert sum(bool(confused_pairs(*draw)) for draw in draws) <= 5


def test_a_weak_class_is_named_and_one_wrong_row_is_not():
    labels, predictions = noisy(np.random.default_rng(0), 20, 600)
    labels += ["weak"] * 30 + ["rare"]
    predictions += ["weak"] * 10 + ["7"] * 20 + ["3"]
    weak = {row["name"]: row["weak_in"] for row in by_class(labels, predictions) if row["weak_in"]}
    assert weak.pop("weak") == ["recall"] and weak in ({}, {"7": ["precision"]})
    [pair] = confused_pairs(labels, predictions)
    assert (pair["label"], pair["prediction"], pair["rows"]) == ("weak", "7", 20)
    assert pair["interval"] == wilson(20, 30)
    for rows, sentence in [(631, "of the 22 labels"), (40, "No label can be told apart")]:
        table = by_class(labels[:rows], predictions[:rows])
        page = render("labels.html", labels=table, thresholds={}, part="test")
        assert sentence in page and ('id="weakest"' in page) == (rows == 631)


def test_the_table_of_thresholds_has_counts_and_intervals():
    table = coverage(np.array([0.4, 0.55, 0.55, 0.55]), np.array([False, True, False, True]))
    assert (table[1]["rows"], table[1]["right"]) == (3, 2)
    assert table[1]["accuracy_interval"] == wilson(2, 3)
    assert table[1]["coverage_interval"] == wilson(3, 4)
    line = presentation(TASKS["classify"]()).summary({"coverage": table})[-1]
    assert line.split() == ["0.5", "75.0%", "2", "of", "3", "66.7%", "(20.8%", "to", "93.9%)"]


def test_an_error_is_shown_as_typed_with_its_row_and_id(tmp_path):
    rows = [(f"{pet} food {n}", pet) for pet in ("cat", "dog") for n in range(10)]
    typed = "My  CAT's <b>Food</b>?!"
    config = dj.load_config("classify:svm")
    config.data.train = write_csv(tmp_path / "train.csv", ["text", "label"], rows)
    test_rows = [("T-1", "dog food", "dog"), ("T-<2>", typed, "dog")]
    config.data.test = write_csv(tmp_path / "test.csv", ["id", "text", "label"], test_rows)
    config.review.baseline = False
    dj.train_and_evaluate(config, tmp_path / "run")
    page = (tmp_path / "run" / "report.html").read_text()
    shown = re.findall(r'origin">([^<]*)</p>\s*<blockquote[^>]*>([^<]*)<', page)
    assert [[*map(html.unescape, error)] for error in shown] == [
        ["test.csv, line 3, id T-<2>", typed]
    ]
