"""Pairs, from the head and the overlap inputs to a saved model."""

import dataclasses
import math
import shutil

import jax
import numpy as np
import pytest
import pytrec_eval
from helpers import (
    DESIGNS,
    awkward_trees,
    fit_preprocessor,
    json_lines,
    network_for,
    network_logits,
    pair_config,
    probabilities,
    topic_pairs,
    write_csv,
)
from numpy.testing import assert_allclose

import depcnn_jax as dj
from depcnn_jax.experiments.config.checks import run_settings
from depcnn_jax.experiments.fitting.inputs import Inputs
from depcnn_jax.inference.building import init_params
from depcnn_jax.inputs.augmentation import with_random_negatives
from depcnn_jax.inputs.example import Example
from depcnn_jax.inputs.pair_features import Overlap
from depcnn_jax.models.catalog import ENCODERS
from depcnn_jax.models.layers import Head
from depcnn_jax.support.storage import read_json, read_json_lines
from depcnn_jax.tasks import TASKS

SWITCHES = dict.fromkeys(
    ["differences", "overlap_features", "overlap_embedding", "soft_matches"], True
)


def trees(*strings):
    return dj.parse(strings, "chain")


def test_the_head_by_hand():
    texts, overlap = [np.array([[1.0, 2.0]]), np.array([[3.0, 5.0]])], np.array([[7.0]])
    matrix = np.array([[1.0, 10.0], [0.0, 100.0]])

    def joined(width, **switches):
        output = {"kernel": np.eye(width), "bias": np.zeros(width)}
        params = {"params": {"similarity": matrix, "output": output}}
        return Head(width, **switches).apply(params, texts, overlap)[0].tolist()

    assert joined(5) == [1, 2, 3, 5, 7]
    assert joined(6, bilinear=True) == [1, 2, 3, 5, 1 * 3 + 1 * 10 * 5 + 2 * 100 * 5, 7]
    both_ways = 1 * 3 + (1 * 10 * 5 + 3 * 10 * 2) / 2 + 2 * 100 * 5
    assert joined(4, bilinear=True, symmetric=True) == [2, 3.5, both_ways, 7]
    assert joined(7, differences=True, symmetric=True) == [2, 3.5, 3 - 1, 5 - 2, 1 * 3, 2 * 5, 7]


def test_dropout_does_not_set_equal_texts_apart():
    head, text = Head(8, dropout=0.5, differences=True), np.ones((20, 2), "f4")
    params = {"params": {"output": {"kernel": np.eye(8), "bias": np.zeros(8)}}}
    rngs = {"dropout": jax.random.key(0)}
    joined = head.apply(params, [text, text], np.zeros((20, 0)), train=True, rngs=rngs)
    assert not joined[:, 4:6].any() and set(joined[:, 6:].ravel().tolist()) == {0, 2}


def test_random_negatives_never_pair_texts_that_labels_join():
    rows = [("a", "b", "1"), ("c", "b", "1"), ("c", "d", "1"), ("e", "f", "0"), ("f", "a", "0")]
    pairs = [Example((first, second), label) for first, second, label in rows]
    extended = with_random_negatives(pairs, 60, seed=0)
    assert extended[:5] == pairs and {pair.label for pair in extended[5:]} == {"0"}
    drawn = {"".join(pair.texts) for pair in extended[5:]}
    assert drawn == {"af", "cf", "ea", "eb", "ed", "ef", "fa", "fb", "fd"}
    assert extended == with_random_negatives(pairs, 60, 0) != with_random_negatives(pairs, 60, 1)


def test_random_negatives_come_from_the_training_part_and_join_only_it(tmp_path):
    inputs = Inputs(
        run_settings(pair_config(tmp_path, "duplicates", changes={"data.random_negatives": 0.5}))
    )
    given = inputs.splits()
    train, dev, test = inputs.encode(given)
    assert (dev.examples, test.examples) == (given.dev, given.test)
    assert 1.45 * len(given.train) < len(train.examples) <= 1.5 * len(given.train)
    assert {pair.text for pair in train.examples} == {pair.text for pair in given.train}


def test_the_overlap_features_by_hand():
    overlap = Overlap(texts=8, counts={"the": 8, "cat": 2}, stop_words=["the"])
    [features] = overlap.features([trees("The cat saw the Gnu", "a gnu ate the cat")])
    idf = math.log(8 / 8) + math.log(8 / 2) + math.log(8 / 1)  # A new word is as rare as any.
    assert_allclose(features, [3 / (4 + 5), idf / (4 + 5), 2 / (3 + 4), idf / (3 + 4)], rtol=1e-6)


def test_overlap_is_fitted_on_distinct_texts_and_standardised():
    pairs = [trees("a b", "a c"), trees("a b", "d"), trees("a b", "b b a")]
    overlap = Overlap.fit(pairs)
    assert (overlap.texts, overlap.counts) == (4, {"a": 3, "b": 2})
    features = overlap.features(pairs)
    assert_allclose(features.mean(0), 0, atol=1e-6)
    assert_allclose(features.std(0), [1, 1, 0, 0], atol=1e-6)  # Every word is a stop word.


@pytest.mark.parametrize("task", ["duplicates", "rank"])
def test_soft_matches_by_hand(task, tmp_path):
    (tmp_path / "v.txt").write_text("cat 2 0\nlion 7 7\nsat 0 1\nfar -1 0\n")
    pairs = [trees("cat far", "lion cat sat far"), trees("sat", "")]
    preprocessor = dataclasses.replace(
        fit_preprocessor(pairs, task, max_length=3, soft_matches=True),  # The last "far" is cut.
        vocabulary=dj.Vocabulary.fit(pairs[0], str(tmp_path / "v.txt")),
        overlap=Overlap(texts=6, counts={"cat": 6, "sat": 2}, stop_words=[]),
    )
    found, empty = preprocessor.encode(pairs).features[:, 4:] / 5 + 0.5

    cat, sat, new, half = math.log(2), math.log(4), math.log(7), math.sqrt(0.5)
    first = np.full(4, cat / (cat + new))  # "cat" matches itself, and "far" only "sat", at 0.
    second = np.array([new * half + cat, cat, new + cat, new + cat]) / (new + cat + sat)
    if task == "duplicates":
        first, second = np.minimum(first, second), np.maximum(first, second)
    assert_allclose(found, [*first, *second], rtol=1e-5)
    assert not empty.any()
    assert preprocessor.encode([]).features.shape == (0, 12)


def test_soft_matches_need_the_overlap_features(tmp_path):
    changes = {"model.soft_matches": True, "model.overlap_features": False}
    with pytest.raises(dj.UserError, match=r"needs model\.overlap_features"):
        dj.train_and_evaluate(pair_config(tmp_path, "rank", changes=changes), tmp_path / "run")


def test_a_word_is_marked_for_its_own_pair_and_against_the_uncut_partner():
    pairs = [trees("a b", "x y B"), trees("b c", "c")]
    preprocessor = fit_preprocessor(pairs, "duplicates", max_length=2, overlap_embedding=True)
    [corpus] = preprocessor.encode(pairs).corpora
    batch = corpus.batch(range(4))
    assert batch.shared[batch.index][:7].tolist() == [0, 1, 0, 0, 0, 1, 1]


def test_the_query_and_the_candidate_have_their_own_encoders_and_lengths():
    pairs = [trees("a b c d e", "a b c d e")]
    preprocessor = fit_preprocessor(pairs, "rank", query_length=2, max_length=4)
    assert [corpus.lengths.tolist() for corpus in preprocessor.encode(pairs).corpora] == [[2], [4]]
    params = init_params(
        network_for(preprocessor, TASKS["rank"](classes=("0", "1"))),
        preprocessor,
        jax.random.key(0),
    )
    assert [len(params[side]["depth_bias"]) for side in ("query_encoder", "encoder")] == [2, 4]


@pytest.mark.parametrize("task", ["duplicates", "rank"])
@pytest.mark.parametrize("name", DESIGNS[1:5])
def test_an_encoder_scores_a_pair_the_same_in_any_batch(name, task):
    texts = awkward_trees(ENCODERS[name].trees)
    pairs = [(a, b) for a in texts[:4] for b in texts[3:]]
    preprocessor = fit_preprocessor(pairs, task, encoder=name, **SWITCHES)
    fitted = TASKS[task](classes=("0", "1"))
    network, rng = network_for(preprocessor, fitted), np.random.default_rng(0)
    shapes = jax.eval_shape(lambda: init_params(network, preprocessor, jax.random.key(0)))
    params = jax.tree.map(lambda s: rng.normal(0, 0.2, s.shape).astype("f4"), shapes)

    def score(pairs):
        return fitted.probabilities(network_logits(network, params, preprocessor.encode(pairs)))[
            :, 1
        ]

    alone = np.concatenate([score([pair]) for pair in pairs])
    assert alone.std() > 0.01
    assert_allclose(score(pairs), alone, atol=1e-5)
    swapped = score([pair[::-1] for pair in pairs])
    assert np.allclose(swapped, alone, atol=1e-5) == (task == "duplicates")


@pytest.fixture(scope="module")
def ranker(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rank")
    dj.train_and_evaluate(pair_config(folder, "rank"), folder / "run")
    return folder / "run"


def test_a_moved_model_scores_a_pair_alone_as_in_the_test_run(ranker, tmp_path):
    saved = read_json_lines(ranker / "predictions.jsonl")[:8]
    model = dj.load(shutil.copytree(ranker / "model", tmp_path / "moved"))
    alone = [model.predict([(row["query"], row["candidate"])])[0] for row in saved]
    assert_allclose(probabilities(alone), probabilities(saved), atol=1e-5)
    assert [row["score"] for row in saved] == [row["probabilities"]["1"] for row in saved]


def test_trec_eval_gives_the_runs_scores_from_its_files(ranker):
    with (ranker / "test.qrels").open() as qrels, (ranker / "test.run").open() as run:
        evaluator = pytrec_eval.RelevanceEvaluator(pytrec_eval.parse_qrel(qrels), {"map"})
        found = evaluator.evaluate(pytrec_eval.parse_run(run))
    expected = read_json(ranker / "metrics.json")["test"]["map"]
    assert np.mean([query["map"] for query in found.values()]) == pytest.approx(expected)
    assert expected > 0.9


def test_ranking_candidates_for_a_new_query(ranker):
    model = dj.load(ranker)
    ranked = model.rank("how to fix t3 u3", ["", "help with t9 u9", "help with t3 u3"])
    assert [row["index"] for row in ranked] == [2, 1, 0]
    [pair] = model.predict([("how to fix t3 u3", "help with t3 u3")])
    assert ranked[0]["score"] == pytest.approx(pair["score"], abs=1e-5)
    assert ranked[-1] == {"candidate": "", "index": 0, "score": None}
    assert model.rank("anything", []) == []


def test_a_pair_with_an_empty_side_gets_null(ranker):
    null = {"prediction": None, "probabilities": None, "score": None, "familiarity": None}
    first, *empty = dj.load(ranker).predict([("a", "b"), ("", "b"), ("a", " "), ("", "")])
    assert first["score"] > 0 and empty == [null | {"reason": "empty_text"}] * 3


@pytest.mark.parametrize("pairs", [["ab"], ["a", "b"], [("a", "b", "c")], [("a", None)]])
def test_what_is_not_a_pair_is_refused(ranker, pairs):
    with pytest.raises(dj.UserError, match="pair 1: "):
        dj.load(ranker).predict(pairs)


def test_predict_and_evaluate_take_pairs_with_any_columns_and_labels(cli, ranker):
    unlearnt = [(f"{a} please", b, label) for a, b, label in topic_pairs()[:8]]
    rows = [(a, b, ["No", "TRUE"][label]) for a, b, label in unlearnt]
    write_csv("pairs.csv", ["Q", "A", "good"], rows)
    flags = [f"--model={ranker}", "--input=pairs.csv", "--query_column=q", "--candidate_column=a"]
    _, out, _ = cli("predict", *flags, "--label_column=good")
    found = [(row["query"], row["candidate"], int(row["label"])) for row in json_lines(out)]
    assert found == unlearnt
    [scores] = json_lines(cli("evaluate", *flags, "--label_column=good")[1])
    assert (scores["examples"], scores["mrr"]) == (8, 1)

    write_csv("pairs.csv", ["q", "a", "label"], [("a", "b", "1"), ("a", "c", "maybe")])
    assert "line 3: the label is 'maybe'; label pairs with" in cli("evaluate", *flags)[2]


def test_a_pairs_label_in_any_number_format():
    def read(cell):
        [example] = TASKS["rank"]().read_labels([Example(("a", "b"), cell)], strict=False)
        return example.label

    assert list(map(read, ["1.00", "0,0", "1E+00", "0.00e+00", "Yes"])) == list("10101")
    others = ["10", "1.5", "0.01", "1e+01", "11.0"]
    assert list(map(read, others)) == others


@pytest.mark.parametrize("recipe", ["dtbcnn", "ctbcnn"])
def test_tree_models_learn_pairs(tmp_path, recipe):
    def bracket(text):
        return f"(x {text})"

    config = pair_config(tmp_path, "rank", recipe, spell=bracket if recipe == "ctbcnn" else str)
    config.parser = "given" if recipe == "ctbcnn" else "chain"
    config.train.pretrain_epochs = 1
    assert dj.train_and_evaluate(config, tmp_path / "run")["test"]["clean_map"] > 0.9


def test_cross_validation_of_pairs_keeps_file_order(tmp_path):
    config = pair_config(tmp_path, "duplicates", changes={"data.folds": 2, "train.epochs": 1})
    dj.train_and_evaluate(config, tmp_path / "run")
    rows = read_json_lines(tmp_path / "run" / "predictions.jsonl")
    assert [(row["text1"], row["text2"], int(row["label"])) for row in rows] == topic_pairs()
