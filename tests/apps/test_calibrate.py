"""`calibrate`: the promise that it makes, and the model that keeps it."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import scipy.special
from helpers import ROOT, questions, small_config, write_csv

import depcnn_jax as dj
from depcnn_jax.apps.release.calibrate import answers_of
from depcnn_jax.apps.release.scoring import Scored
from depcnn_jax.inference.abstention import Abstention, confidence
from depcnn_jax.tasks import TASKS
from depcnn_jax.tasks.evaluation.risk_control import (
    Answers,
    certify,
    fewest_answers,
    rows_to_certify,
)
from depcnn_jax.trees.tree import as_string

ROWS = [(as_string(question.text), question.label) for question in questions()]
STRANGE = [(f"zebra {word} quartz", "none") for word in ("ox", "elk", "yak", "emu", "gnu")]


def answers(confidences, is_wrong, familiarity=1.0, is_distinct=True):
    return Answers(*np.broadcast_arrays(confidences, familiarity, is_wrong, is_distinct))


def traffic(rng, rows, overconfidence=1.0):
    confidences = scipy.special.expit(rng.normal(3, 2, rows))
    return answers(confidences, rng.random(rows) < overconfidence * (1 - confidences))


def test_the_promise_is_seldom_broken_and_most_of_what_can_be_answered_is():
    rng = np.random.default_rng(0)
    future = traffic(rng, 100_000, overconfidence=2)
    chosen = [certify(future.take(rng.integers(100_000, size=600)), 0.1) for _ in range(100)]
    given = [future.given_at(least) for least in chosen if least]
    assert sum(future.is_wrong[rows].mean() > 0.1 for rows in given) <= 5

    surest_first = future.is_wrong[np.argsort(-future.confidence)]
    most = np.mean(surest_first.cumsum() / np.arange(1, 100_001) <= 0.1)
    assert len(given) > 90 and np.mean(given) > 0.8 * most


def test_the_search_finds_no_promise_where_every_threshold_breaks_it():
    """Confidence says nothing here, so some threshold is often lucky."""
    rng = np.random.default_rng(0)
    samples = [
        answers(
            scipy.special.expit(rng.normal(3, 2, 300)), rng.random(300) < 0.101, rng.random(300)
        )
        for _ in range(400)
    ]
    assert sum(certify(sample, 0.1) is not None for sample in samples) <= 400 / 20


def test_the_fewest_rows_are_those_of_the_binomial_test():
    assert fewest_answers(0.05) == 94 and 0.95**94 < 0.05 / 6 < 0.95**93
    assert certify(answers(np.ones(94), False), 0.05)
    assert not certify(answers(np.ones(93), False), 0.05)
    assert not certify(answers(np.ones(930), False, is_distinct=np.arange(930) < 93), 0.05)


def test_learnt_rows_are_no_evidence_but_their_errors_count():
    def sample(new, learnt, wrong):
        rows = np.arange(new + learnt)
        is_wrong = rows >= new + learnt - wrong
        return answers(np.ones(len(rows)), is_wrong)._replace(is_learnt=rows >= new)

    assert certify(sample(400, 100, wrong=5), 0.05)
    assert not certify(sample(400, 100, wrong=100), 0.05)
    assert not certify(sample(93, 1000, wrong=0), 0.05)


def test_familiarity_turns_away_errors_that_confidence_cannot():
    is_strange = np.arange(400) < 100
    sample = answers(0.99, is_strange, familiarity=np.where(is_strange, 0.05, 0.5))
    assert (sample.given_at(certify(sample, 0.05)) == ~is_strange).all()


@pytest.mark.parametrize("overconfidence", [1, 2])
def test_as_many_rows_as_it_asks_for_would_do(overconfidence):
    rng = np.random.default_rng(0)
    samples = (traffic(rng, 60, overconfidence) for _ in range(30))
    asked = [rows for sample in samples if (rows := rows_to_certify(sample, 0.05))]
    assert len(asked) > 25 and np.median(asked) < 1200
    files = (traffic(rng, rows, overconfidence) for rows in asked)
    assert np.mean([certify(file, 0.05) is not None for file in files]) >= 0.75


def test_an_answer_to_a_row_out_of_scope_is_wrong_and_predicting_that_label_is_no_answer():
    task = TASKS["classify"](classes=["fee", "Other"])
    examples = [dj.Example((f"t{n}",), label) for n, label in enumerate(["fee", "other"] * 2)]
    logits = np.log([[0.9, 0.1], [0.8, 0.2], [0.3, 0.7], [0.4, 0.6]])
    found = answers_of(Scored(task, examples, logits, None), Abstention(0.1, out_of_scope="other"))
    assert found.confidence == pytest.approx([0.9, 0.8, -1, -1])
    assert found.is_wrong[:2].tolist() == [False, True]


def test_a_querys_first_candidate_does_not_stand_for_the_rest():
    examples = [dj.Example((f"q{n // 2}", f"c{n}"), "10"[n % 2]) for n in range(200)]
    scored = Scored(TASKS["rank"](classes=["0", "1"]), examples, np.zeros((200, 2)), None)
    firsts, seconds = answers_of(scored, Abstention(0.1)).is_distinct.reshape(100, 2).T
    assert (firsts != seconds).all() and 35 < firsts.sum() < 65


def test_a_set_is_as_sure_as_all_its_labels_together():
    task = TASKS["multilabel"](classes=["a", "b"], thresholds=[0.5, 0.2])
    logits = scipy.special.logit([[0.1, 0.3]])
    assert confidence(task, logits) == pytest.approx([0.9 * 0.3])


@pytest.fixture(scope="module")
def weak_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("weak")
    train = write_csv(folder / "train.csv", ["text", "label"], ROWS[::5])
    dj.train_and_evaluate(
        small_config({"data.train": train, "parser": "chain"}, "svm"), folder / "run"
    )
    return folder / "run"


def test_the_copy_abstains_by_itself_as_it_said_that_it_would(cli, weak_model):
    path = write_csv("sample.csv", ["text", "label"], ROWS + STRANGE)
    flags = [f"--input={path}", "--max_error=0.1", "--out_of_scope=none", "--output=safe"]
    status, out, log = cli("calibrate", f"--model={weak_model}", *flags)
    promise, original, copy = json.loads(out), dj.load(weak_model), dj.load("safe")
    assert status == 0 and f"answers {promise['answered']:.1%}" in log
    assert original.abstention is None and copy.id == promise["model_id"] != original.id

    is_learnt = original.learnt.has([dj.Example((text,), "") for text, _ in ROWS + STRANGE])
    texts, labels = np.array(ROWS + STRANGE)[~is_learnt].T.tolist()
    assert promise["examples"] == len(texts) and promise["learnt_rows_left_out"] > 50
    right = []
    for before, after, label in zip(
        original.predict(texts), copy.predict(texts), labels, strict=True
    ):
        is_sure = max(before["probabilities"].values()) >= promise["min_confidence"]
        if is_sure and before["familiarity"] >= promise["min_familiarity"]:
            assert after == before
            right.append(after["prediction"] == label)
        else:
            assert after["prediction"] is None and after["reason"] in (
                "low_confidence",
                "unfamiliar",
            )
    assert promise["answered"] == len(right) / len(texts) < 1
    assert promise["error"] == pytest.approx(1 - np.mean(right)) and promise["error"] < 0.1
    scores = dj.evaluate("safe", path)
    assert (scores["answered"], scores["answered_error"]) == (promise["answered"], promise["error"])


def test_a_model_of_the_first_format_can_be_calibrated(tmp_path):
    shutil.unpack_archive(ROOT / "tests" / "stored" / "format1.zip", tmp_path)
    folder, texts = tmp_path / "models" / "depcnn", ["where is the cat", "who has the key"]
    dj.calibrate(folder, tmp_path / "texts.csv", 0.5, tmp_path / "safe")
    original, copy = dj.load(folder), dj.load(tmp_path / "safe")
    before, after = ([r["probabilities"] for r in m.predict(texts)] for m in (original, copy))
    assert before == after and copy.abstention.max_error == 0.5 and not copy.learnt.is_complete


@pytest.mark.parametrize(
    ("rows", "flags", "cause"),
    [
        (ROWS[1::10], [], r"36 new rows, too few .* about [\d,]+0 rows like these would do"),
        ([(text, "time") for text, _ in ROWS[1::5]], [], "surest answers are wrong"),
        (ROWS[1::10], ["--max_error=5"], "as in 0.05 for 5%"),
        (ROWS[1::10] + STRANGE, ["--out_of_scope=non"], "did you mean 'none'"),
        (ROWS[1::10], ["--output=sample.csv"], "name a new folder"),
        (STRANGE, [], "no label that the model knows"),
    ],
)
def test_it_says_why_it_makes_no_promise(cli, weak_model, rows, flags, cause):
    path = write_csv("sample.csv", ["text", "label"], rows)
    usual = [f"--model={weak_model}", f"--input={path}", "--max_error=0.05", "--output=safe"]
    status, out, log = cli("calibrate", *usual, *flags)
    assert (status, out, log.count("\n")) == (1, "", 1) and re.search(cause, log)
    assert not Path("safe").exists()
