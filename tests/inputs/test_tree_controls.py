"""Trees with their syntax taken out."""

import collections

import numpy as np
import pytest
from helpers import awkward_trees, probabilities, small_config

import depcnn_jax as dj
from depcnn_jax.experiments.config.checks import run_settings
from depcnn_jax.experiments.fitting.inputs import Inputs
from depcnn_jax.inputs.text.transforms import controlled
from depcnn_jax.support.storage import read_json_lines

TREE = dj.Tree(["the", "cat", "sat", "down"], [1, 2, -1, 2], ["det", "nsubj", "root", "prt"])


@pytest.mark.parametrize("control", ["chain", "random"])
def test_nothing_of_the_parse_is_left(control):
    for tree in [*awkward_trees("dependency"), dj.Tree((), ())]:
        flat = dj.Tree(tree.words, [-1] * len(tree.words))
        found = controlled(tree, control, 0)
        assert found == controlled(flat, control, 0)
        assert found.words == tree.words and found.parents.count(-1) == bool(tree.words)
    assert controlled(TREE, "chain", 0).depths == (1, 2, 3, 4)


def test_random_trees_favour_no_word_and_stay_as_saved_models_expect():
    trees = [controlled(TREE, "random", seed) for seed in range(2000)]
    # The kth word to be placed has a mean depth of 1 + 1 + 1/2 + ... + 1/(k - 1).
    assert np.mean([t.depths for t in trees], 0) == pytest.approx([25 / 12] * 4, abs=0.07)
    assert len(set(trees)) == 4**3  # Cayley's count of rooted trees.
    assert trees[0].parents == (3, 0, 3, -1)


def test_shuffling_keeps_the_heads_and_the_set_of_relations():
    trees = [controlled(TREE, "shuffled_relations", seed) for seed in range(100)]
    assert {(tree.parents, tree.relations[2]) for tree in trees} == {(TREE.parents, "root")}
    assert len({tree.relations for tree in trees}) == 6
    assert all(
        collections.Counter(t.relations) == collections.Counter(TREE.relations) for t in trees
    )


def test_a_saved_model_keeps_its_control(tmp_path):
    config = small_config({"model.trees": "random", "parser": "given"})
    dj.train_and_evaluate(config, tmp_path)
    words = [example.text.words for example in Inputs(run_settings(config)).splits().test]
    model, saved = (
        dj.load(tmp_path, parser="chain"),
        read_json_lines(tmp_path / "predictions.jsonl"),
    )
    assert probabilities(model.predict(words)) == pytest.approx(probabilities(saved), abs=1e-5)
