"""Explanations' values. `test_pages.py` has their display."""

import math

import jax
import numpy as np
import pytest
import reference
from helpers import DESIGNS, awkward_trees, fit_preprocessor, network_for, questions
from numpy.testing import assert_allclose

import depcnn_jax as dj
from depcnn_jax.inference.building import init_params
from depcnn_jax.inference.model import Model
from depcnn_jax.inference.networks import Networks
from depcnn_jax.inputs.embedders.base import Embedder
from depcnn_jax.inputs.parsers import get_parser
from depcnn_jax.models.catalog import ENCODERS
from depcnn_jax.tasks import TASKS


def random_model(name, task="classify", members=1, **changes):
    """Returns a model with random weights, and some examples for it."""
    trees = awkward_trees(ENCODERS[name].trees)
    examples = list(zip(trees) if task == "classify" else zip(trees, trees[::-1], strict=True))
    preprocessor = fit_preprocessor(examples, task, encoder=name, **changes)
    classes = list("abc" if task == "classify" else "01")
    fitted = TASKS[task](classes=classes, temperature=1.5)
    network = network_for(preprocessor, fitted)
    shapes = jax.eval_shape(lambda: init_params(network, preprocessor, jax.random.key(0)))
    rng = np.random.default_rng(0)
    drawn = jax.tree.map(lambda s: rng.normal(0, 0.5, s.shape).astype("f4"), [shapes] * members)
    parser = get_parser("given", ENCODERS[name].trees)
    model = Model(fitted, parser, preprocessor, [Networks.of(fitted, preprocessor, drawn)])
    return model, trees if task == "classify" else examples


@pytest.mark.parametrize(
    ("name", "task", "changes"),
    [
        *((name, "classify", {}) for name in [*DESIGNS[1:], "adasent"]),
        ("depcnn", "duplicates", {"overlap_features": True, "differences": True, "hidden": 3}),
        ("depcnn", "classify", {"members": 2}),
        ("dtbcnn", "rank", {"overlap_features": True, "query_length": 4}),
    ],
)
def test_contributions_add_up_to_the_gain_in_log_odds_over_blank_words(
    name, task, changes, monkeypatch
):
    model, examples = random_model(name, task, **changes)
    explanations, predictions = model.explain(examples), model.predict(examples)
    monkeypatch.setattr(Embedder, "_random_vector", lambda *_: 0)
    if overlap := model.preprocessor.overlap:
        monkeypatch.setattr(type(overlap), "features", lambda _, p: np.zeros((len(p), 4), "f4"))

    gains, totals = [], []
    for found, real, blank in zip(explanations, predictions, model.predict(examples), strict=True):
        assert found.probabilities == real["probabilities"]
        after, before = (row["probabilities"][found.prediction] for row in (real, blank))
        gains.append(math.log(after / (1 - after)) - math.log(before / (1 - before)))
        totals.append(sum(sum(text.contributions) for text in found.texts) + (found.overlap or 0))
        for text in found.texts:
            assert not any(
                c for word, c in zip(text.words, text.contributions, strict=True) if not word
            )
    assert_allclose(totals, gains, atol=0.04 * np.abs(gains).max())


def test_removing_the_top_words_moves_the_prediction_more_than_removing_others(workdir):
    model, rng = dj.load(workdir), np.random.default_rng(0)
    explanations = model.explain([question.text for question in questions()[::3]])

    def drop(choose):
        rest = [np.delete(e.texts[0].words, choose(e.texts[0].contributions)) for e in explanations]
        pairs = zip(explanations, model.predict([words.tolist() for words in rest]), strict=True)
        return np.mean(
            [e.probabilities[e.prediction] - p["probabilities"][e.prediction] for e, p in pairs]
        )

    top = drop(lambda values: np.argsort(values)[-2:])
    random = drop(lambda values: rng.permutation(len(values))[:2])
    bottom = drop(lambda values: np.argsort(values)[:2])
    assert top > 2 * random > 0 and bottom < random


def test_depth_weights_are_the_models_and_do_not_see_the_words():
    model, _ = random_model("depcnn", max_length=3)
    texts = [dj.Tree(words.split(), [1, -1, 3, 1]) for words in ("w1 w2 w3 w4", "w5 w5 w6 w7")]
    first, second = (explanation.texts[0] for explanation in model.explain(texts))
    encoder = model.networks.members[0]["encoder"]
    expected = jax.nn.sigmoid(encoder["depth_kernel"] @ [2, 1, 3] + encoder["depth_bias"])
    assert_allclose([first.depth_weights, second.depth_weights], [expected] * 2, atol=1e-6)
    assert (first.words, first.parents, first.words_cut) == (["w1", "w2", "w3"], [1, -1, -1], 1)
    assert first.pooled_shares is None and first.contributions != second.contributions


def test_pooled_shares_count_the_winners_of_features_that_are_not_zero():
    model, trees = random_model("dtbcnn", filters=20)
    tree, vocabulary, encoder = (
        trees[-1],
        model.preprocessor.vocabulary,
        model.networks.members[0]["encoder"],
    )
    weights = [encoder[f"conv0_{name}"] for name in ("parent_kernel", "child_kernels", "bias")]
    relations = list(map(vocabulary.relations.index, tree.relations))
    features = reference.tree_conv(
        vocabulary.lookup(tree.words)[1], tree.parents, relations, *weights
    )
    winners = features.argmax(0)[features.max(0) > 0]
    assert 0 < len(winners) < 20
    expected = np.bincount(winners, minlength=len(tree.words)) / len(winners)
    assert_allclose(model.explain(trees)[-1].texts[0].pooled_shares, expected, atol=1e-6)


def test_a_text_is_explained_the_same_alone_and_beside_empty_ones(workdir):
    model, text = dj.load(workdir), "Who is who ?"
    [alone] = model.explain([text])
    *_, empty, together = model.explain(["Why not ?"] * 300 + [" ", text])
    assert (empty.prediction, empty.texts, model.explain([])) == (None, [], [])
    assert_allclose(together.texts[0].contributions, alone.texts[0].contributions, atol=1e-4)
    with pytest.raises(dj.UserError, match="the limit is 1,000"):
        model.explain([text] * 1001)
