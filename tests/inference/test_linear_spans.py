"""Linear models on marked spans: their features, their privacy, `init_from` and the estimator."""

import itertools
import pickle

import check_recovery
import numpy as np
import pytest
from helpers import write_csv
from numpy.testing import assert_allclose
from sklearn.model_selection import cross_val_score
from test_leaks import folder_content

import depcnn_jax as dj
from depcnn_jax.experiments.config.checks import run_settings
from depcnn_jax.experiments.fitting import linear_components
from depcnn_jax.experiments.fitting.baseline import baseline_outcomes
from depcnn_jax.experiments.fitting.inputs import Inputs
from depcnn_jax.inference.folder import save
from depcnn_jax.inference.linear import regions
from depcnn_jax.inference.linear.classifiers import Rows, dense_logistic
from depcnn_jax.inputs.labels import CLASSES

THINGS = ["soup", "bread", "wine", "fish", "cake"]
# Both rows of a sentence have the same words, so only the marks tell their labels apart.
ROWS = [
    row
    for a, b in itertools.permutations(THINGS, 2)
    for first, second in [("good", "awful"), ("awful", "good")]
    for row in [
        (f"the <e1>{a}</e1> was {first} but the {b} was {second}", first),
        (f"the {a} was {first} but the <e1>{b}</e1> was {second}", second),
    ]
]
NEW = [
    ("the <e1>tea</e1> was awful but the rice was good", "awful"),
    ("the tea was awful but the <e1>rice</e1> was good", "good"),
]
PRIVATE = [
    ("<e1>sarcoidosis</e1> struck Orsolya after embezzlement", "medical"),
    ("sarcoidosis struck <e1>Orsolya</e1> after embezzlement", "medical"),
    ("sarcoidosis struck Orsolya after <e1>embezzlement</e1>", "legal"),
]
# the <- smoke <- came -> (from <- fire) and soon
PAIR = dj.Tree(
    ["the", "smoke", "came", "from", "fire", "soon"],
    [1, 2, -1, 4, 2, 2],
    ["det", "nsubj", "root", "case", "obl", "advmod"],
    features={"span1": [0, 1, 0, 0, 0, 0], "span2": [0, 0, 0, 0, 1, 0]},
)
PAIRS = [
    (text, label)
    for a, b in itertools.permutations(THINGS[:4], 2)
    for text, label in [
        (f"the <e1>{a}</e1> is in the <e2>{b}</e2>", "inside"),
        (f"the <e2>{a}</e2> is in the <e1>{b}</e1>", "holds"),
    ]
]


def fitted(rows, recipe="blend", **config):
    return dj.TextClassifier(recipe, config=config).fit(*zip(*rows, strict=True))


def score(estimator, rows):
    return estimator.score(*zip(*rows, strict=True))


def saved(estimator, path):
    save(estimator.model_, path)
    return str(path)


def read(model, *texts):
    return model.preprocessor.read(model.parser.parse_groups(list(zip(texts))))


def recovered(path, rows):
    findings = check_recovery.recover(path, [text for text, _ in rows], skip="^weights")
    return {name.split("/")[0]: finding.words for name, finding in findings.items()}


@pytest.fixture(scope="module")
def aspects():
    return fitted(ROWS + PRIVATE)


@pytest.fixture(scope="module")
def relations():
    return fitted(PAIRS)


def test_the_terms_of_a_pair_by_hand():
    [tree] = regions.with_path_distances([PAIR], 2)
    assert [*regions.span_terms(tree)] == [("one: smoke", 1), ("two: fire", 4)]
    assert dict(regions.around_terms(tree)) == {
        **{"one< the": 0, "one> came": 2, "one>> from": 3},
        **{"two<< came": 2, "two< from": 3, "two> soon": 5},
    }
    between = {"came": 2, "from": 3, "came from": 2, "gap: >": 4, "gap: >2": 4}
    assert dict(regions.between_terms(tree)) == between
    path = {"=- (nsubj)": 1, "^^ (root)": 2, "came": 2, "^^ came": 2, "-= (obl)": 4}
    assert dict(regions.path_terms(tree)) == path


def test_the_regions_of_a_pair_by_hand(relations):
    corpus = relations.model_.preprocessor.corpus([PAIR], 10)
    wanted = [
        [1, 1, 1, 1, 1, 1],
        [0.7, 0, 0, 0, 0, 0],
        [0, 0, 0, 0, 0, 0.7],
        [0.5, 0, 1, 0.5, 0, 0.5],
        [0, 1, 0, 0, 0, 0],
        [0, 0, 0, 0, 1, 0],
        [0, 0, 1, 0, 0, 0],
        [0, 0, 1, 1, 0, 0],
        [0, 0, 0.7, 0.49, 0, 0],
    ]
    assert_allclose(regions.region_weights(corpus.features, 2), wanted, atol=1e-6)


def test_each_component_reads_the_marks_and_its_words_add_up_to_its_logits(aspects, relations):
    for estimator, rows in ((aspects, NEW), (relations, PAIRS[:2])):
        model = estimator.model_
        texts = read(model, *(text for text, _ in rows), "")
        assert [linear.name for linear in model.linear] == ["ngrams", "regions"]
        for linear in model.linear:
            logits = linear.coefficients.logits(linear.features(texts))
            assert [model.classes[n] for n in logits[:2].argmax(1)] == [label for _, label in rows]
            for row in range(3):
                total = linear.node_logits(texts, row).sum(0) + linear.coefficients.bias
                assert_allclose(total, logits[row], atol=1e-4)


@pytest.mark.parametrize("recipe", ["svm", "svm_tfidf", "svm_chars", "naive_bayes"])
def test_the_other_linear_learners_read_the_marks(recipe):
    assert score(fitted(ROWS, recipe), NEW) == 1


def test_a_learner_that_would_not_is_refused():
    with pytest.raises(dj.UserError, match="paragraph_vectors"):
        fitted(ROWS, "paragraph_vectors")


@pytest.mark.parametrize(("trees", "has_relations"), [("parsed", True), ("chain", False)])
def test_a_tree_control_holds_for_the_path(trees, has_relations):
    rows = [(PAIR.replace(words=[*PAIR.words[:-1], thing]), thing[0] < "f") for thing in THINGS]
    model = fitted(rows, parser="given", **{"model.trees": trees}).model_
    [bag] = model.linear[0].features.bags_of_kind("path")
    assert ("=- (nsubj)" in bag.terms) == has_relations
    assert ("from" in bag.terms) != has_relations


def test_a_class_that_a_fold_lacks_is_unlikely_and_not_impossible():
    features = np.array([[1, 0], [1, 0.1], [0, 1], [0.1, 1]], np.float32)
    rows = Rows(features, np.array([0, 0, 1, 1]), np.ones(4), 3, CLASSES)
    logits = dense_logistic(rows)(10).logits(features)
    assert logits.argmax(1).tolist() == [0, 0, 1, 1]
    assert_allclose(logits[:, 2], -3, atol=0.01)


def test_the_rows_of_one_sentence_do_not_make_its_words_common(aspects, tmp_path):
    stored = folder_content(saved(aspects, tmp_path / "model"))
    assert b"one: soup" in stored
    assert not [part for part in (b"sarco", b"rsol", b"mbez", b"struck") if part in stored]
    words = recovered(tmp_path / "model", ROWS + PRIVATE)
    assert words == {"familiarity.npz:centres": set(), "linear-regions": set()}
    assert score(aspects, PRIVATE) == 1


def test_the_method_would_solve_regions_that_kept_those_words(monkeypatch, tmp_path):
    monkeypatch.setattr(linear_components, "without_rare_words", lambda texts, _: texts)
    rows = [*PAIRS, ("the <e1>soup</e1> gave me <e2>leukemia</e2>", "causes")]
    saved(fitted(rows), tmp_path / "model")
    assert "leukemia" in recovered(tmp_path / "model", rows)["linear-regions"]


def test_other_rows_of_a_sentence_do_not_make_it_a_stock_message(aspects):
    known, model = aspects.model_.familiarity, aspects.model_
    assert not len(known.repeats)
    assert len(known.extended(read(model, NEW[0][0], NEW[0][0])).repeats) == 1
    usual, stray = model.predict([ROWS[0][0], "quarterly <e1>mortgage</e1> rates fell in Peru"])
    assert stray["familiarity"] < 0.05 < usual["familiarity"]


def test_a_correction_changes_one_row_of_a_sentence_and_a_new_class_is_learnt(aspects, tmp_path):
    corrections = [(NEW[0][0], "good"), ("the <e1>leukemia</e1> of Ingrid", "awful")]
    corrected = fitted(corrections, init_from=saved(aspects, tmp_path / "first"))
    assert score(corrected, [*corrections, NEW[1]]) == 1 and score(corrected, ROWS) > 0.95

    rows = [(f"we ordered some <e1>{thing}</e1> for lunch", "neutral") for thing in THINGS]
    grown = fitted(rows[:4], init_from=saved(corrected, tmp_path / "second"))
    assert score(grown, [rows[4], *corrections]) == 1 and score(grown, ROWS) > 0.95
    stored = folder_content(saved(grown, tmp_path / "third"))
    assert b"leuke" not in stored and b"ingrid" not in stored
    assert not any(recovered(tmp_path / "third", ROWS + PRIVATE + corrections + rows[:4]).values())


def test_a_network_is_continued_or_given_a_new_head(tmp_path):
    small = {"model.filters": 8, "train.learning_rate": 0.02}
    first = fitted(ROWS, "best", **small, **{"train.epochs": 20})
    start = {"init_from": saved(first, tmp_path / "first"), "train.epochs": 3, **small}
    assert score(first, ROWS) == score(fitted(ROWS, "best", **start), ROWS) == 1
    renamed = [(text, {"good": "yes", "awful": "no"}[label]) for text, label in ROWS]
    start |= {"train.new_head": True, "train.freeze_encoder": True, "train.epochs": 20}
    assert score(fitted(renamed, "best", **start), renamed) > 0.9


def test_init_from_needs_as_many_spans(relations, tmp_path):
    with pytest.raises(dj.UserError, match="reads 2 marked spans in a text, and these rows have 1"):
        fitted(ROWS, init_from=saved(relations, tmp_path / "model"))


def test_the_estimator_is_cross_validated_and_pickled(aspects):
    texts, labels = zip(*PAIRS, strict=True)
    assert cross_val_score(dj.TextClassifier("svm"), texts, labels, cv=2).tolist() == [1, 1]
    texts = [text for text, _ in NEW]
    copy = pickle.loads(pickle.dumps(aspects))
    assert_allclose(copy.predict_proba(texts), aspects.predict_proba(texts), atol=1e-6)


def test_the_estimator_passes_over_no_wrong_marks(aspects):
    with pytest.raises(dj.UserError, match="text 2: the text marks no span"):
        aspects.predict([NEW[0][0], "the soup was good"])
    with pytest.raises(dj.UserError, match="marked spans take one class each"):
        dj.TextRegressor().fit([text for text, _ in NEW], [1.0, 2.0])
    plain = fitted([(thing, thing[0] < "f") for thing in THINGS], "svm")
    with pytest.warns(UserWarning, match="reads the tags as words"):
        plain.predict([NEW[0][0]])


def test_a_run_is_held_against_a_baseline_that_reads_the_marks(tmp_path):
    config = dj.load_config("classify_spans:naive_bayes")
    config.data.train = write_csv(tmp_path / "train.csv", ["text", "label"], ROWS)
    config.data.test = write_csv(tmp_path / "test.csv", ["text", "label"], NEW)
    inputs = Inputs(run_settings(config))
    assert list(baseline_outcomes(inputs, *inputs.encode(inputs.splits()))) == [1, 1]
