"""Several members, trained, saved and used as one model."""

import dataclasses
import shutil

import jax
import numpy as np
import pytest
import scipy.special
from helpers import pair_config, probabilities, small_config
from numpy.testing import assert_allclose

import depcnn_jax as dj
from depcnn_jax.experiments.config.checks import run_settings
from depcnn_jax.experiments.fitting.inputs import Inputs
from depcnn_jax.experiments.fitting.networks import member_seed
from depcnn_jax.experiments.reporting.summary import summary
from depcnn_jax.support.storage import read_json_lines

THREE = {"ensemble": 3, "parser": "chain"}


def alone(model, number):
    member = dataclasses.replace(model.networks, members=[model.networks.members[number]])
    return model.replace(components=[member])


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ensemble")
    return folder, dj.train_and_evaluate(small_config(THREE), folder)


def test_it_averages_its_members_logits_and_reports_them_apart(trained):
    (folder, metrics), config = trained, small_config(THREE)
    model, test = dj.load(folder), Inputs(run_settings(config)).splits().test
    texts, labels = [e.text for e in test], [model.classes.index(e.label) for e in test]
    each = np.array([probabilities(alone(model, n).predict(texts)) for n in range(3)])
    assert not np.allclose(each[0], each[1], atol=0.01)

    expected = scipy.special.softmax(np.log(each).mean(0), axis=1)
    assert_allclose(probabilities(model.predict(texts)), expected, atol=1e-4)
    assert_allclose(
        probabilities(read_json_lines(folder / "predictions.jsonl")), expected, atol=1e-4
    )
    accuracies = (each.argmax(2) == labels).mean(1)
    assert_allclose([member["test"]["accuracy"] for member in metrics["members"]], accuracies)
    printed = "\n".join(summary(metrics, run_settings(config), folder))
    assert f"of {accuracies.mean():.4f}, with" in printed and "ensemble of 3 depcnn" in printed


def test_the_first_member_is_the_single_model_and_other_seeds_share_none(trained, tmp_path):
    single = dj.train_and_evaluate(small_config({"parser": "chain"}), tmp_path)
    assert trained[1]["members"][0] == {name: single[name] for name in ("dev", "test", "epoch")}
    assert "members" not in single
    assert len({member_seed(seed, number) for seed in range(9) for number in range(9)}) == 81


def test_it_goes_on_from_the_members_that_it_has(trained, tmp_path, caplog):
    folder = shutil.copytree(trained[0], tmp_path / "run")
    (folder / "metrics.json").unlink()
    shutil.rmtree(folder / "member2")
    with caplog.at_level("INFO", "depcnn_jax"):
        metrics = dj.train_and_evaluate(small_config(THREE), folder)
    assert caplog.text.count("Resuming after epoch 2") == 2 and caplog.text.count("Epoch 1:") == 1
    assert metrics["members"] == trained[1]["members"]
    jax.tree.map(
        np.testing.assert_array_equal, *(dj.load(f).networks.members for f in (folder, trained[0]))
    )


def test_answering_scores_pairs_as_the_whole_ensemble_does(tmp_path):
    config = pair_config(tmp_path, "duplicates", changes={"ensemble": 2, "train.epochs": 1})
    config.model.similarity_weight = 0.0
    dj.train_and_evaluate(config, tmp_path / "run")
    model, solved = dj.load(tmp_path / "run"), ["help with t1 u1", "t2 u2 is broken"]
    [answer] = dj.Faq(model, solved, solved).answer(["why is t1 u1 so"], 2, threshold=0)
    pairs = [("why is t1 u1 so", solved[match["index"]]) for match in answer["matches"]]
    whole, first = ([row["score"] for row in m.predict(pairs)] for m in (model, alone(model, 0)))
    assert_allclose([match["score"] for match in answer["matches"]], whole, atol=1e-5)
    assert not np.allclose(whole, first, atol=1e-4)


def test_a_linear_baseline_makes_no_ensemble(tmp_path):
    with pytest.raises(dj.UserError, match="only networks make an ensemble"):
        dj.train_and_evaluate(small_config({"ensemble": 2}, "svm"), tmp_path)
