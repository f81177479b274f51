"""A class on every node, and binary trees from dependencies."""

import numpy as np
import pytest
from helpers import random_parents, small_config

import depcnn_jax as dj
from depcnn_jax.inputs.text.brackets import read_brackets, word_spans
from depcnn_jax.inputs.text.transforms import binarized
from depcnn_jax.tasks.classify import ClassifyNodes

TREE = read_brackets("(neg (x not) (pos (x very) (pos good)))")


def test_a_node_takes_the_label_of_the_bracket_with_just_its_words():
    task, example = ClassifyNodes(classes=("neg", "pos")), dj.Example((TREE,), "neg")
    assert task.node_targets(example, TREE).tolist() == [-1, 0, -1, 1, 1]
    assert task.node_targets(example, dj.Tree(TREE.tokens, [-1, 2, 0])).tolist() == [0, -1, 1]
    assert task.node_targets(example, dj.Tree(TREE.tokens, [1, 2, -1])).tolist() == [-1, -1, 0]
    weights = task.replace(class_weights=True).weights(np.array([-1, 0, -1, 1, 1]))
    assert weights.tolist() == [0, 1.5, 0, 0.75, 0.75]


def test_inner_labels_teach_what_the_roots_cannot(tmp_path):
    """A root has the label of its last word, so its first word is labelled only by its bracket."""
    rng, lines = np.random.default_rng(0), []
    for first, last in rng.integers(6, size=(150, 2)):
        lines.append(
            f"({last % 2} ({first % 2} a{first}) ({last % 2} (x it) ({last % 2} b{last})))\n"
        )
    (tmp_path / "a.trees").write_text("".join(lines))
    keys = {"task": "classify_nodes", "data.train": str(tmp_path / "a.trees"), "train.epochs": 8}
    keys |= {"train.goal": "likelihood", "train.learning_rate": 0.05, "train.average": 0.0}
    metrics = dj.train_and_evaluate(small_config(keys, "binary_tree_lstm"), tmp_path / "run")
    assert metrics["test"]["accuracy"] == 1

    texts = [read_brackets(f"(x a{n} (x it b1))") for n in range(6)]
    *rows, empty = dj.load(tmp_path / "run").predict([*texts, ""])
    assert [row["nodes"][0]["prediction"] for row in rows] == list("010101")
    assert rows[0]["nodes"][1] == {"start": 0, "end": 3, "prediction": rows[0]["prediction"]}
    assert empty["nodes"] is None


@pytest.mark.parametrize(
    ("recipe", "message"), [("tree_lstm", "no node but"), ("lstm", "no vector")]
)
def test_it_needs_labelled_brackets_and_node_vectors(recipe, message, tmp_path):
    with pytest.raises(dj.UserError, match=message):
        dj.train_and_evaluate(small_config({"task": "classify_nodes"}, recipe), tmp_path)


def test_a_binarised_tree_has_every_dependents_phrase():
    words, tags = ["the", "old", "cat", "sat", "on", "it", ".", "Yes"], ["X"] * 6 + ["PUNCT", "X"]
    found = binarized(dj.Tree(words, [2, 2, 3, -1, 3, 4, 3, -1], tags=tags))
    wanted = read_brackets("(x (x (x the (x old cat)) (x sat (x on it))) .) (x Yes)")
    assert (found.words, found.parents) == (wanted.words, wanted.parents)


@pytest.mark.parametrize("seed", range(20))
def test_any_dependency_tree_becomes_a_binary_one_with_its_words_in_order(seed):
    words = [f"w{n}" for n in range(12)]
    found = binarized(dj.Tree(words, random_parents(np.random.default_rng(seed), 12, 1 + seed % 3)))
    assert found.is_a("constituency") and list(found.tokens) == words
    assert len(set(word_spans(found))) == len(found.words)
