"""`predict`, `explain`, `answer` and `dedupe` on files that are shaped like real traffic."""

import collections

import numpy as np
import pytest
from helpers import json_lines, write_csv
from traffic import Traffic, write_pool, write_rows

import depcnn_jax as dj

TOPICS = ("card", "refund", "delivery", "login")


@pytest.fixture(scope="module")
def traffic():
    return Traffic()


@pytest.fixture(scope="module")
def model(traffic, tmp_path_factory):
    """Has learnt a rare class, a class of one row, a stock message, repeats and long texts."""
    folder = tmp_path_factory.mktemp("shapes")
    rows = traffic.messages(card=50, refund=50, delivery=20, login=12) + traffic.stock(35)
    rows += traffic.buried(traffic.messages(card=10, refund=10, delivery=4), 60)
    rows += [*rows[:10], ("please close my savings plan", "closing")]
    config = dj.load_config("classify")
    config.data.train = write_rows(folder / "train.csv", traffic.shuffled(rows))
    config.review.update(baseline=False, errors=0)
    dj.train_and_evaluate(config, folder / "run")
    return folder / "run"


def test_predict_finds_each_class_and_turns_junk_away(model, traffic, cli):
    known = traffic.messages(**dict.fromkeys(TOPICS, 20)) + traffic.stock(20)
    known += [("please close my savings plan", "closing")]
    pool = write_pool("pool.csv", known + traffic.junk(20) + traffic.strays(20))
    results = json_lines(cli("predict", f"--model={model}", f"--input={pool}")[1])
    for name in {label for _, label in known}:
        found = [r["prediction"] for r, row in zip(results, known, strict=False) if row[1] == name]
        assert found.count(name) >= 0.85 * len(found), name
    is_strange = np.array([result["familiarity"] < 0.05 for result in results])
    assert is_strange[len(known) :].mean() > 0.9 and not is_strange[80:100].any()


def test_explain_points_at_the_deciding_sentence_of_a_long_text(model, traffic):
    rows = traffic.messages(card=2, refund=2)
    explanations = dj.load(model).explain([text for text, _ in traffic.buried(rows, 60)])
    for explanation, (message, label) in zip(explanations, rows, strict=True):
        [text] = explanation.texts
        assert explanation.prediction == label
        assert text.words[np.argmax(text.contributions)] in message.lower().split()


def test_answer_leaves_junk_and_strays_unanswered(traffic, cli):
    solved = traffic.messages(**dict.fromkeys(TOPICS, 25)) + traffic.stock(25)
    asked, others = traffic.messages(**dict.fromkeys(TOPICS, 10)), traffic.strays(20)
    faq = write_csv("faq.csv", ["question", "answer"], solved)
    pool = write_pool("pool.csv", asked + others + traffic.junk(20))
    answers = [r["answer"] for r in json_lines(cli("answer", f"--faq={faq}", f"--input={pool}")[1])]
    assert np.mean([a == label for a, (_, label) in zip(answers, asked, strict=False)]) >= 0.85
    assert answers[len(asked) :].count(None) >= 38


def test_dedupe_joins_repeats_and_no_two_topics(traffic, cli):
    rows = traffic.repeated(traffic.messages(**dict.fromkeys(TOPICS, 10)), 3)
    rows += traffic.stock(30) + traffic.junk(15)
    results = json_lines(cli("dedupe", f"--input={write_pool('pool.csv', rows)}")[1])
    groups_of_text, labels_of_group = collections.defaultdict(set), collections.defaultdict(set)
    for result, (text, label) in zip(results, rows, strict=True):
        groups_of_text[text].add(result["group"])
        labels_of_group[result["group"]].add(label)
    assert {len(each) for each in [*groups_of_text.values(), *labels_of_group.values()]} == {1}
