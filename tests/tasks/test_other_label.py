"""`data.other_label`, and the F1 of relations that have a direction."""

import collections
import re

import numpy as np
import pytest

from depcnn_jax import UserError, compare, evaluate, train_and_evaluate
from depcnn_jax.apps.release.gate import Gate, on_one_scale
from depcnn_jax.apps.release.scoring import Scored
from depcnn_jax.experiments.config.checks import run_settings
from depcnn_jax.experiments.config.loading import changed_config
from depcnn_jax.inputs.example import Example
from depcnn_jax.tasks import TASKS
from depcnn_jax.tasks.classify import Classify
from depcnn_jax.tasks.evaluation.macro_f1 import MacroF1


def rows(labels):
    return [Example((f"text {chr(0x4E00 + n)}",), label) for n, label in enumerate(labels)]


def logits_of(task, predictions):
    """None is no prediction."""
    table = np.vstack([np.eye(task.outputs), np.full(task.outputs, np.nan)])
    return table[[task.classes.index(name) if name else -1 for name in predictions]]


def test_semevals_main_score_is_the_official_scorers(data_dir):
    def read(name):
        return (data_dir / "semeval2010" / name).read_text("utf-8")

    key, proposed = (
        dict(map(str.split, read(name).splitlines()))
        for name in ("answer_key2.txt", "proposed_answer2.txt")
    )
    official = re.search(r"official score .* = ([\d.]+)%", read("result_scores2.txt"))[1]
    settings = run_settings(changed_config("semeval2010", {}))
    task = TASKS[settings.task].from_settings(settings)
    task = task.replace(classes=sorted({*key.values(), *proposed.values()}))
    examples, logits = rows(key.values()), logits_of(task, map(proposed.get, key))
    score = task.scores(examples, logits)[task.goals[0]]
    assert f"{100 * score:.2f}" == official == "6.35"
    assert np.mean(task.outcomes(examples, logits)) == pytest.approx(score)


def test_a_direction_that_training_lacks_counts_against_its_relation():
    task = Classify(classes=("A(e1,e2)", "B", "Other"), other_label="other")
    labels = ["A(e1,e2)", "A(e2,e1)", "B", "Other", "Other"]
    logits = logits_of(task, ["A(e1,e2)", "A(e1,e2)", "B", "B", "Other"])
    assert task.scores(rows(labels), logits)["f1"] == pytest.approx((1 / 2 + 2 / 3) / 2)


def test_the_pseudo_values_are_the_jackknifes():
    names = ["A(e1,e2)", "A(e2,e1)", "B", "Other"]
    answers = [*map(tuple, np.random.default_rng(0).choice(names, (30, 2))), ("C", None)]

    def f1(some):
        return MacroF1(collections.Counter(some), "Other")

    without = np.array([f1(answers[:n] + answers[n + 1 :]).score for n in range(31)])
    expected = f1(answers).score + 30 * (without.mean() - without)
    assert f1(answers).pseudo_values(answers) == pytest.approx(expected)


def test_the_gate_goes_by_f1_if_either_model_has_an_other_label():
    labels = ["a"] * 20 + ["none"] * 2000
    examples, old = rows(labels), Classify(classes=("a", "none"), other_label="none")
    new, unlearnt = old.replace(other_label=""), np.zeros(len(labels), bool)

    def judged(predictions):
        sides = (new, predictions), (old, labels)
        scored = (Scored(task, examples, logits_of(task, each), None) for task, each in sides)
        return Gate(0.02).judge(*on_one_scale(*scored), unlearnt, unlearnt)[0]

    worse = judged(["a"] * 16 + ["none"] * 2004)
    assert (worse["score"], worse["passed"]) == ("f1", False)
    assert worse["difference"] == pytest.approx(32 / 36 - 1)
    assert judged(labels)["verdict"] == "undecided"  # Twenty rows cannot show two points.


def test_it_must_name_a_class_of_a_task_with_classes():
    with pytest.raises(UserError, match=r"other_label is 'none'.* a, b"):
        Classify(other_label="none").check_variety(rows("ab"))
    for name in ("regress", "multilabel", "duplicates", "rank"):
        with pytest.raises(UserError, match="other_label is only for the task classify"):
            run_settings(changed_config(name, {"data.train": "a.csv", "data.other_label": "x"}))


def test_a_run_its_baseline_compare_and_evaluate_all_go_by_f1(tmp_path):
    for name, count in (("train", 60), ("test", 30)):
        lines = ["text,label"]
        for n in range(count):
            word, label = [("red", "a"), ("blue", "b"), ("grey", "none")][n % 3]
            is_wrong = name == "test" and n in (2, 5)
            lines.append(f"{'red' if is_wrong else word} {name} {chr(0x4E00 + n)},{label}")
        (tmp_path / f"{name}.csv").write_text("\n".join(lines), "utf-8")
    keys = {f"data.{name}": tmp_path / f"{name}.csv" for name in ("train", "test")}
    keys["data.other_label"] = "none"
    f1 = pytest.approx((20 / 22 + 1) / 2)

    metrics = train_and_evaluate(changed_config("classify:naive_bayes", keys), tmp_path / "run")
    against = metrics["yardstick"]
    assert against["score"] == "f1"
    assert against["model"]["value"] == f1 and against["baseline"]["value"] == f1
    low, high = against["model"]["interval"]
    assert 0.8 < low < metrics["test"]["f1"] < high <= 1
    assert evaluate(tmp_path / "run", tmp_path / "test.csv")["f1"] == f1

    vary = {"learner": ["naive_bayes", "svm"]}
    results = compare("classify:svm", vary=vary, changes=keys, seeds=2, workdir=tmp_path / "grid")
    assert results["score"] == "f1"
    assert "bootstrap" in results["cells"][1]["difference"]
