"""Sets of labels, numbers and ordered pairs: how files spell them, and how they are scored."""

import json
import math
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest
import scipy.special
import scipy.stats
from helpers import write_csv, write_workbook
from sklearn.metrics import f1_score, r2_score

import depcnn_jax as dj
from depcnn_jax.experiments.config.checks import run_settings
from depcnn_jax.experiments.fitting.inputs import Inputs
from depcnn_jax.tasks.evaluation import label_sets
from depcnn_jax.tasks.evaluation.metrics import pearson_pseudo_values, regression_scores
from depcnn_jax.tasks.evaluation.significance import t_interval, t_test
from depcnn_jax.tasks.multilabel import MultiLabel
from depcnn_jax.tasks.regress import Regress

SETS = [["card", "fee"], ["card"], [], ["fee", "pin"], ["pin"], ["card", "fee", "pin"]] * 3
ROWS = [(f"text {n}", names) for n, names in enumerate(SETS)]
NAMES = ["card", "fee", "pin"]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def labels(task, path, **keys):
    config = dj.load_config(f"{task}:svm")
    config.update_from_flattened_dict({"data.train": str(path), **keys})
    return [example.label for example in Inputs(run_settings(config)).given.train]


def table(cells, columns=("text",)):
    rows = [(*(f"{role} {n}" for role in columns), cell) for n, cell in enumerate(cells)]
    return write_csv("a.csv", [*columns, "label"], rows)


def written(name, lines):
    Path(name).write_text("".join(f"{line}\n" for line in lines), "utf-8")
    return name


def parquet():
    pyarrow.parquet.write_table(
        pyarrow.table({"text": [t for t, _ in ROWS], "label": SETS}), "a.pq"
    )
    return "a.pq"


def switches(no, yes):
    return [(n, t, *(yes if x in own else no for x in NAMES)) for n, (t, own) in enumerate(ROWS)]


SHAPES = {
    **{s: lambda s=s: table(map(s.join, SETS)) for s in (";", "|", ", ", " ; ")},
    "json in a cell": lambda: table(map(json.dumps, SETS)),
    "python": lambda: table(map(str, SETS)),
    "numpy": lambda: table(str(np.array(names)) for names in SETS),
    "jsonl": lambda: written("a.jsonl", (json.dumps({"text": t, "label": s}) for t, s in ROWS)),
    "parquet": parquet,
    "fasttext": lambda: written(
        "a.txt", ("".join(f"__label__{x} " for x in s) + t for t, s in ROWS)
    ),
    "columns": lambda: write_csv("a.csv", ["id", "text", *NAMES], switches(0, 1)),
    "blank columns": lambda: write_csv("a.csv", ["id", "text", *NAMES], switches("", "TRUE")),
    "crosses": lambda: write_csv("a.csv", ["id", "text", *NAMES], switches("", "x")),
    "workbook": lambda: write_workbook("a.xlsx", a=[["id", "text", *NAMES], *switches(0, 1)]),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_of_file_gives_the_same_sets_and_classify_names_the_config(shape):
    path = SHAPES[shape]()
    assert labels("multilabel", path) == SETS
    with pytest.raises(dj.UserError, match="--config=multilabel"):
        labels("classify", path)


def test_a_comma_in_a_name_stays_and_another_file_may_have_another_separator():
    assert labels("multilabel", table(["a, b;c", "a, b", "c", "c;c;"] * 3))[:4] == [
        ["a, b", "c"],
        ["a, b"],
        ["c"],
        ["c"],
    ]
    task = MultiLabel(classes=["a", "a, b", "c"], separator=";")
    assert list(map(task.read_label, ["a, b", "A, c", "a|c", "x, y"])) == [
        ["a, b"],
        ["A", "c"],
        ["a", "c"],
        ["x, y"],
    ]


@pytest.mark.parametrize(
    "cells",
    [
        ["R&D; misc", "sales", "misc"],
        ["bill|refund", "bill|other", "card|refund", "card|other", "loan|refund", "loan|other"],
        ["billing", "cards", "billing|other", "cards|other"],
        ["[urgent]", "[later]"],
        ["1", "1.5", "2", "2.5", "3"],
        list(map(str, range(77))),
    ],
)
def test_classes_that_only_look_like_sets_or_numbers_still_train(cells):
    assert labels("classify", table(cells * 5)) == cells * 5


def test_the_check_can_be_turned_off_and_then_warns(caplog):
    cells = ["a", "b", "a;b"] * 5
    assert labels("classify", table(cells), **{"data.check_labels": False}) == cells
    assert "--config=multilabel" in caplog.text


def test_numbers_as_people_write_them():
    lines = (f"text {n};{cell}" for n, cell in enumerate(["3,5", "1,250", "0", "−2", "1E3"] * 3))
    found = labels("regress", written("a.csv", ["text;label", *lines]))
    assert found == [3.5, 1.25, 0, -2, 1000] * 3


FRACTIONS, PAIR = [f"{n / 10}" for n in range(10, 50)], ("text1", "text2")


@pytest.mark.parametrize(
    ("task", "cells", "columns", "message"),
    [
        ("classify", FRACTIONS, ["text"], "line 3: .* 40 distinct numbers; use --config=regress"),
        ("classify", range(100, 200), ["text"], "--config=regress"),
        ("multilabel", FRACTIONS, ["text"], "--config=regress"),
        ("multilabel", "abc" * 9, ["text"], "every row has just one; use --config=classify"),
        ("regress", "abc" * 9, ["text"], "line 2: .* --config=classify"),
        ("regress", map(";".join, SETS), ["text"], "--config=multilabel"),
        ("pair_classify", FRACTIONS, PAIR, "--config=pair_regress"),
        ("pair_regress", "abc" * 9, PAIR, "--config=pair_classify"),
        ("duplicates", "abc" * 9, PAIR, "line 2: .*--config=pair_classify"),
        ("duplicates", FRACTIONS, PAIR, "--config=pair_regress"),
        ("regress", FRACTIONS, PAIR, "no column 'text'.* pair_regress"),
        ("pair_classify", "abc" * 9, ["text"], "no column 'text1'.* --config=classify"),
        *(
            ("regress", [*FRACTIONS, bad], ["text"], f"line 42: the label is '{bad}'; give a plain")
            for bad in ("high", "nan", "inf", "-Infinity", "1e999", "1_000", "1,234.5", "5%")
        ),
        ("regress", [*range(20), "1,250"], ["text"], "line 22: .* is ambiguous"),
        ("regress", ["3,5", "1.250"] * 9, ["text"], "line 3: .* is ambiguous"),
        ("regress", ["3", "3.0"] * 9, ["text"], "line 2: the label is 3, and so is that of every"),
        ("regress", ["950", "1.250", "12.500"] * 9, ["text"], "line 3: .* is ambiguous"),
        ("regress", ["2,305.85", "$7", "1 200"] * 9, ["text"], "line 2: .* no mark for thousands"),
        (
            "regress",
            [*range(1, 21), 210],
            ["text"],
            "line 22: the label is the total of the others",
        ),
        (
            "multilabel",
            [*["a,b", "b,c", "a,c", "c,a", "b,a"] * 5, "a;c"],
            ["text"],
            "line 27: .* one separator",
        ),
        ("multilabel", ["a;b", "b;a"] * 9, ["text"], "line 2: every row has the same labels"),
        ("multilabel", ["a;b", "", '{"a": 1}'], ["text"], "line 4: .* give a list of names"),
    ],
)
def test_a_file_that_does_not_suit_gets_its_row_and_the_remedy(task, cells, columns, message):
    with pytest.raises(dj.UserError, match=message):
        labels(task, table(cells, columns))


def test_what_may_be_meant_gets_a_warning(caplog):
    assert labels("regress", table([*range(20), 9999]))[-1] == 9999
    assert "line 22: the label 9999 is so far" in caplog.text
    rows = [(f"text {n}", "a;b", n % 2, int(n % 3 > 0)) for n in range(20)]
    labels("multilabel", write_csv("a.csv", ["text", "tags", "open", "paid"], rows))
    assert "these columns are not read: tags;" in caplog.text


def test_a_slip_in_a_column_of_switches_is_not_passed_over():
    rows = [*switches(0, 1), (99, "last", 0, 2, 0)]
    with pytest.raises(dj.UserError, match="line 20: the column 'fee' has '2'"):
        labels("multilabel", write_csv("a.csv", ["id", "text", *NAMES], rows))
    with pytest.raises(dj.UserError, match="no column 'label'"):
        labels("multilabel", write_csv("a.csv", ["text", "tags"], [("a", "b;c")]))


def test_scores_of_sets_are_scikit_learns_and_an_unknown_label_is_missed():
    rng = np.random.default_rng(0)
    truth = rng.random((200, 4)) < [0.5, 0.2, 0.1, 0.05]
    logits = (rng.normal(size=truth.shape) + 2 * truth - 1)[:, :3]
    examples = [dj.Example(("a",), [n for n, t in zip("abcz", r, strict=True) if t]) for r in truth]
    task = MultiLabel(classes=[*"abc"], thresholds=[0.5, 0.7, 0.3])
    given = np.c_[scipy.special.expit(logits) >= [[0.5, 0.7, 0.3]], np.zeros(200, bool)]
    scores = task.scores(examples, logits)
    assert scores["micro_f1"] == pytest.approx(f1_score(truth, given, average="micro"))
    assert scores["macro_f1"] == pytest.approx(f1_score(truth, given, average="macro"))
    assert scores["accuracy"] == (truth == given).all(1).mean()
    assert np.mean(task.outcomes(examples, logits)) == pytest.approx(scores["micro_f1"])
    loss = task.loss(np.array([[0, math.log(3), 0]], "f4"), np.array([[True, False, False]]))
    assert loss == pytest.approx([math.log(2) + math.log(4) + math.log(2)])


def test_thresholds_follow_dev_and_a_rare_label_has_the_common_one():
    rng = np.random.default_rng(0)
    truth = rng.random((1000, 3)) < [0.5, 0.5, 0.01]
    rows = np.clip(np.where(truth, 0.15, -0.15) + np.array([0.25, 0.75, 0.5]), 0, 1)
    low, high, rare = label_sets.best_thresholds(rows, truth)
    assert 0.1 < low <= 0.4 and 0.6 < high <= 0.9
    truth[:, 2] = truth[::-1, 2]
    assert label_sets.best_thresholds(rows, truth)[2] == pytest.approx(rare, abs=0.1)

    logits = rng.normal(size=(5000, 3)) * 4
    drawn = rng.random(logits.shape) < scipy.special.expit(logits / 2)
    examples = [dj.Example(("",), [*np.array([*"abc"])[row]]) for row in drawn]
    calibrated = MultiLabel(classes=[*"abc"]).calibrate(examples, logits)
    assert calibrated.temperature == pytest.approx(2, abs=0.1)


def test_scores_of_numbers_are_scipys():
    truth, noise = np.random.default_rng(0).normal(size=(2, 300)).round(1)
    predicted = truth + noise
    assert regression_scores(predicted, truth) == pytest.approx(
        {
            "pearson": scipy.stats.pearsonr(predicted, truth)[0],
            "spearman": scipy.stats.spearmanr(predicted, truth)[0],
            "r2": r2_score(truth, predicted),
            "mae": abs(noise).mean(),
        }
    )
    assert regression_scores(np.ones(3), np.arange(3.0))["pearson"] == 0
    assert t_test(predicted, truth) == pytest.approx(scipy.stats.ttest_rel(predicted, truth)[1])
    assert t_interval(noise) == pytest.approx(
        scipy.stats.ttest_1samp(noise, 0).confidence_interval()
    )


def test_pseudo_values_are_the_jackknifes():
    rng = np.random.default_rng(0)
    x, y = rng.multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]], 2000).T
    right = rng.integers(3, size=2000)
    sizes = 2 * right + rng.integers(3, size=2000)
    for found, score in [
        (pearson_pseudo_values(x, y), lambda k: np.corrcoef(x[k:], y[k:])[0, 1]),
        (
            label_sets.f1_pseudo_values(right, sizes),
            lambda k: 2 * right[k:].sum() / sizes[k:].sum(),
        ),
    ]:
        assert found[0] == pytest.approx(2000 * score(0) - 1999 * score(1), abs=0.005)


def test_a_number_is_standardised_and_stays_within_the_training_labels():
    examples = [dj.Example(("a",), label) for label in (1e6, 3e6)]
    task = Regress().fit(examples)
    assert task.targets(examples).tolist() == [-1, 1]
    found = task.results(np.array([[0.5], [9], [np.nan]], "f4"))
    assert [row["prediction"] for row in found] == [2.5e6, 3e6, None]
