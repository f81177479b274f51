"""The linear baselines."""

import itertools
from unittest import mock

import numpy as np
import pytest
import scipy.special
from helpers import (
    fit_preprocessor,
    needs_package,
    pair_config,
    probabilities,
    python,
    questions,
    small_config,
)

import depcnn_jax as dj
from depcnn_jax.experiments.config.checks import run_settings
from depcnn_jax.experiments.fitting.baseline import fit_svm_chars
from depcnn_jax.experiments.fitting.fit import fit_baseline
from depcnn_jax.experiments.fitting.inputs import Inputs
from depcnn_jax.experiments.fitting.part import Part
from depcnn_jax.inference.model import Model
from depcnn_jax.inputs.parsers import get_parser
from depcnn_jax.settings import TEXT_BASELINES, RunSettings
from depcnn_jax.support.storage import read_json_lines
from depcnn_jax.tasks import TASKS


def softmax(logits):
    return scipy.special.softmax(logits, axis=1)


def texts(*strings):
    return list(zip(dj.parse(strings, "chain")))


class fit:
    """Fits a baseline to class numbers. Without `dev` rows, it is chosen on the training rows."""

    def __init__(self, name, train, labels, classes=2, weights=1.0, dev=None):
        kind = "classify" if len(train[0]) == 1 else "pair_classify"
        task, preprocessor = TASKS[kind](classes=[*"012"][:classes]), fit_preprocessor(train, kind)
        self.read = preprocessor.read

        def part(trees, labels, weights=1.0):
            rows = zip(trees, labels, np.ones(len(labels)) * weights, strict=True)
            examples = [dj.Example(row, str(label), weight=weight) for row, label, weight in rows]
            return Part(examples, self.read(trees))

        inputs = mock.Mock(settings=RunSettings())
        inputs.blank_model.return_value = Model(task, get_parser("chain"), preprocessor)
        parts = part(train, labels, weights), part(*dev or (train, labels))
        if name == "svm_chars":
            fitted = fit_svm_chars(inputs.blank_model(), *parts, refit=False)
        else:
            fitted = fit_baseline(name, inputs, *parts)
        self.model, self.dev_logits, choices, _ = fitted
        self.setting = choices["setting"]

    def logits(self, examples):
        return self.model.logits(self.read(examples))


def test_only_tfidf_reads_bigrams_and_a_class_may_have_no_rows():
    train = texts("dog bites man", "Man bites dog")
    rows = softmax(fit("svm_tfidf", train, [2, 0], classes=3).logits(train[::-1]))
    assert rows.argmax(1).tolist() == [0, 2] and not rows[:, 1].any()
    assert np.array_equal(*fit("svm", train, [1, 0]).dev_logits)
    assert softmax(fit("svm", train, [1, 1]).logits(train[:1])).tolist() == [[0, 1]]


def test_only_svm_tags_reads_tags():
    train = [[dj.Tree(["book"], [-1], tags=[tag])] for tag in ("NOUN", "VERB")]
    unseen = [[dj.Tree(["run"], [-1], tags=[tag])] for tag in ("VERB", "NOUN")]
    assert fit("svm_tags", train, [0, 1]).logits(unseen).argmax(1).tolist() == [1, 0]
    assert np.array_equal(*fit("svm", train, [0, 1]).logits(unseen))
    with pytest.raises(dj.UserError, match="needs parts of speech"):
        fit("svm_tags", texts("a", "b"), [0, 1])


@pytest.mark.parametrize(("dev_label", "alpha"), [(0, 0.03), (1, 3.0)])
def test_naive_bayes_by_hand_with_the_smoothing_that_dev_prefers(dev_label, alpha):
    """Only the most smoothing lets the larger class's prior outweigh the word."""
    train, dev = texts("a", "b", "b", "b"), (texts("a"), [dev_label])
    fitted = fit("naive_bayes", train, [0, 1, 1, 1], dev=dev)
    first, second = (1 + alpha) / (1 + 2 * alpha), 3 * alpha / (3 + 2 * alpha)
    assert fitted.setting == {"alpha": alpha}
    assert softmax(fitted.dev_logits)[0, 0] == pytest.approx(first / (first + second))


def test_weights_undo_the_prior():
    train = texts("a", "a", "a", "a")
    for weights, prior in [(1.0, 0.75), (np.array([1, 1, 1, 3]), 0.5)]:
        fitted = fit("naive_bayes", train, [0, 0, 0, 1], weights=weights)
        assert softmax(fitted.dev_logits)[0, 0] == pytest.approx(prior)


def test_paragraph_vectors_are_the_same_in_any_process(capsys):
    needs_package("gensim")
    program = (
        "from depcnn_jax import Tree;"
        "from depcnn_jax.inference.linear.baselines.paragraph_vectors import ParagraphVectors;"
        "texts = [[Tree(list(s), [-1] * 3)] for s in ('abc', 'bcd', 'xyz')];"
        "print(ParagraphVectors.fit(texts, 0)._vector(texts[0][0]).tolist())"
    )
    exec(program, {})
    elsewhere = python("-c", program, env={"PYTHONHASHSEED": "random"})
    assert elsewhere.stdout == capsys.readouterr().out


@pytest.mark.parametrize("name", TEXT_BASELINES)
def test_a_baseline_runs_on_the_same_splits_with_the_same_reports(name, tmp_path, workdir):
    if name == "paragraph_vectors":
        needs_package("gensim")
    config = small_config({"vectors": "no such file", "model.embedding": "static"}, recipe=name)
    metrics = dj.train_and_evaluate(config, tmp_path)
    ours, networks = (read_json_lines(path / "predictions.jsonl") for path in (tmp_path, workdir))
    assert [row["text"] for row in ours] == [row["text"] for row in networks]
    accuracy = np.mean([row["prediction"] == row["label"] for row in ours])
    assert metrics["test"]["accuracy"] == accuracy > 0.45  # Chance is 1/6.
    assert probabilities(ours).sum(1) == pytest.approx(1, abs=1e-6)
    saved = dj.load(tmp_path).predict(
        [e.text for e in Inputs(run_settings(config)).splits().test][::-1]
    )
    assert probabilities(saved[::-1]) == pytest.approx(probabilities(ours), abs=1e-5)
    [(setting, value)] = metrics["setting"].items()
    assert f"Dev chose {setting} = {value}." in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("task", ["duplicates", "rank"])
def test_the_log_odds_rise_in_step_with_the_shared_word_count(task, tmp_path):
    dj.train_and_evaluate(pair_config(tmp_path, task, "word_count"), tmp_path / "run")
    counts, log_odds = [], []
    for row in read_json_lines(tmp_path / "run" / "predictions.jsonl"):
        first, second = (set(text.split()) for text in list(row.values())[:2])
        counts.append(len(first & second))
        log_odds.append(np.log(row["score"] / (1 - row["score"])))
    assert len(set(counts)) > 2 and np.corrcoef(counts, log_odds)[0, 1] == pytest.approx(1)


@pytest.mark.parametrize("name", ["svm_tags", "svm_chars", "naive_bayes", "pairs", "word_count"])
def test_the_words_contributions_add_up_to_a_linear_models_logits(name):
    examples = list(zip(question.text for question in questions()[:40]))
    if name in ("pairs", "word_count"):
        examples = [(a, b) for [a], [b] in itertools.pairwise(examples)]
    fitted = fit(name.replace("pairs", "svm_chars"), examples, np.arange(len(examples)) % 2)
    [linear] = fitted.model.linear
    for row, wanted in enumerate(fitted.dev_logits):
        by_node = linear.node_logits(fitted.read(examples), row)
        assert len(by_node) == sum(len(tree.words) for tree in examples[row])
        assert by_node.sum(0) + linear.coefficients.bias == pytest.approx(wanted, abs=1e-4)


def test_a_linear_model_of_duplicates_answers_and_explains(tmp_path):
    dj.train_and_evaluate(pair_config(tmp_path, "duplicates", "word_count"), tmp_path / "run")
    model, solved = dj.load(tmp_path / "run"), ["help with t1 u1", "t2 u2 is broken"]
    assert (
        dj.Faq(model, solved, solved).answer(["fix t1 u1"], threshold=0)[0]["answer"] == solved[0]
    )
    first, _ = model.explain([("fix t1 u1", solved[0])])[0].texts
    assert first.contributions[0] == 0 != first.contributions[1] == first.contributions[2]
    with pytest.raises(dj.UserError, match="has no vectors"):
        model.embed(solved)


def test_a_baseline_on_the_command_line_over_folds(cli):
    folds = ["--config.data.folds=2", "--config.data.refit"]
    status, out, _ = cli("--config=quickstart:svm", *folds, "--workdir=run")
    assert dj.load("run").held_out.has(questions()).mean() == pytest.approx(0.1, abs=0.02)
    assert status == 0 and "Means of 2 folds" in out and "The model is in run" in out
    assert "word_count is only for the task" in cli("--config=quickstart:word_count")[2]
