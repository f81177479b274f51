"""The linear baselines."""

import numpy as np
import pytest
import scipy.special
from helpers import pair_config, probabilities, python, small_config

import depcnn_jax as dj
from depcnn_jax.baselines import BASELINES
from depcnn_jax.baselines.linear import fit_baseline
from depcnn_jax.storage import read_json_lines


def softmax(logits):
    return scipy.special.softmax(logits, axis=1)


def texts(*strings):
    return list(zip(dj.parse(strings, "chain")))


def fit(name, train, labels, score=np.sum, classes=2, **options):
    return fit_baseline(name, train, np.array(labels), train, score, classes, **options)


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


@pytest.mark.parametrize(("sign", "alpha"), [(1, 0.03), (-1, 3.0)])
def test_naive_bayes_by_hand_with_the_smoothing_that_dev_prefers(sign, alpha):
    fitted = fit("naive_bayes", texts("a b", "c"), [0, 1], lambda logits: sign * logits[0, 0])
    first, second = (1 + alpha) / (2 + 3 * alpha), alpha / (1 + 3 * alpha)
    assert fitted.setting == {"alpha": alpha}
    assert softmax(fitted.logits(texts("a")))[0, 0] == pytest.approx(first / (first + second))


def test_class_weights_undo_the_prior():
    train = texts("a", "a", "a", "a")
    for weights, share in {False: 0.75, True: 0.5}.items():
        fitted = fit("naive_bayes", train, [0, 0, 0, 1], class_weights=weights)
        assert softmax(fitted.dev_logits)[0, 0] == pytest.approx(share)


def test_paragraph_vectors_are_the_same_in_any_process():
    program = (
        "from depcnn_jax import Tree; from depcnn_jax.baselines.features import paragraph_vectors;"
        "texts = [[Tree(list(s), [-1] * 3)] for s in ('abc', 'bcd', 'xyz')];"
        "print(paragraph_vectors(texts, 2, 0)(texts).tolist())"
    )
    first, second = (python("-c", program, env={"PYTHONHASHSEED": n}).stdout for n in "12")
    assert first == second


@pytest.mark.parametrize("name", [name for name in BASELINES if name != "word_count"])
def test_a_baseline_runs_on_the_same_splits_with_the_same_reports(name, tmp_path, workdir):
    config = small_config({"vectors": "no such file", "model.embedding": "static"}, recipe=name)
    metrics = dj.train_and_evaluate(config, tmp_path)
    ours, networks = (read_json_lines(path / "predictions.jsonl") for path in (tmp_path, workdir))
    assert [row["text"] for row in ours] == [row["text"] for row in networks]
    accuracy = np.mean([row["prediction"] == row["label"] for row in ours])
    assert metrics["test"]["accuracy"] == accuracy > 0.45  # Chance is 1/6.
    assert probabilities(ours).sum(1) == pytest.approx(1, abs=1e-6)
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


def test_a_baseline_on_the_command_line_over_folds(cli):
    status, out, _ = cli("--config=quickstart:svm", "--config.data.folds=2", "--workdir=run")
    assert status == 0 and "Means of 2 folds" in out and "keeps no model" in out
    assert "word_count is only for the task" in cli("--config=quickstart:word_count")[2]
    with pytest.raises(dj.UserError, match="svm saves no model"):
        dj.TextClassifier("svm").fit(["a", "b"], [0, 1])
