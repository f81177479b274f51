"""`familiarity`, and turning texts away by it."""

import csv
from pathlib import Path

import numpy as np
import pytest
from helpers import json_lines, questions

import depcnn_jax as dj
from depcnn_jax.inference.familiarity import Familiarity
from depcnn_jax.support.storage import read_json_lines


@pytest.fixture(scope="module")
def banking():
    """Made-up requests, of which half are for training, with a linear model of them."""
    rng = np.random.default_rng(0)
    topics = {"card": "card pin chip atm", "loan": "loan rate debt owe", "pay": "pay send fee sum"}
    common = [
        "my",
        "the",
        "bank",
        "account",
        "please",
        "help",
        "how",
        "can",
        "i",
        "why",
        "is",
        "money",
    ]
    labels = rng.choice([*topics], 6000)
    texts = [
        " ".join([*rng.choice(common, rng.integers(2, 8)), *rng.choice(topics[name].split(), 2)])
        for name in labels
    ]
    return dj.TextClassifier("svm").fit(texts[:4000], labels[:4000]).model_, texts[4000:]


@pytest.mark.parametrize("least", [0.05, 0.3])
def test_the_minimum_is_the_proportion_of_usual_texts_that_is_turned_away(banking, least):
    model, usual = banking
    results = model.predict(usual, min_familiarity=least)
    refused = [row["prediction"] is None for row in results]
    assert refused == [row["familiarity"] < least for row in results]
    assert np.mean(refused) == pytest.approx(least, abs=3 * (least / 400) ** 0.5)
    assert all(row["probabilities"] and 0 <= row["familiarity"] <= 1 for row in results)


def test_texts_of_another_topic_are_turned_away_alone_or_in_a_batch(banking):
    model, strange = banking[0], [question.text.words for question in questions()]
    results = model.predict(strange, min_familiarity=0.05)
    assert np.mean([row["prediction"] is None for row in results]) > 0.99
    alone = model.predict(strange[:1])[0]["familiarity"]
    assert alone == pytest.approx(results[0]["familiarity"], abs=1e-5)


def test_the_command_gives_the_runs_values(cli, workdir):
    rows = read_json_lines(workdir / "predictions.jsonl")
    Path("new.txt").write_text("".join(row["text"] + "\n" for row in rows))
    using = ["predict", f"--model={workdir}", "--input=new.txt", "--min_familiarity=0.5"]
    found = json_lines(cli(*using)[1])
    values = [row["familiarity"] for row in found]
    assert values == pytest.approx([row["familiarity"] for row in rows], abs=1e-3)
    assert [row["prediction"] is None for row in found] == [value < 0.5 for value in values]
    table = csv.DictReader(cli(*using, "--output_format=csv")[1].splitlines())
    assert [float(row["familiarity"]) for row in table] == values
    assert "from 0 to 1" in cli(*using, "--min_familiarity=5")[2]


def test_a_model_with_no_dev_part_says_that_it_has_none():
    model = dj.TextClassifier("svm").fit(["a cat", "a dog"], ["cat", "dog"]).model_
    with pytest.raises(dj.UserError, match="has no familiarity"):
        model.predict(["a cat"], min_familiarity=0.05)


@pytest.mark.parametrize("count", [1, 32, 45])
def test_the_nearest_centre_is_found_even_if_every_cosine_is_negative(count):
    rng = np.random.default_rng(0)
    centres, means = rng.random((count, 6)).astype("f2"), -rng.random((70, 6), np.float32)
    found = Familiarity(centres, *np.zeros((3, 0))).nearest_cosines(means)
    np.testing.assert_allclose(found, (means @ centres.astype(float).T).max(1), rtol=1e-5)
