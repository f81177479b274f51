"""The default model for users' files: its linear components, their weights, and the saved whole."""

import math
import shutil
import string
from unittest import mock

import jax
import numpy as np
import pytest
import scipy.special
from helpers import QUICKSTART, network_logits, probabilities, questions, write_csv
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import normalize

import depcnn_jax as dj
from depcnn_jax.experiments.fitting import results, weighting
from depcnn_jax.inference.linear import classifiers
from depcnn_jax.inference.linear.bags import Bag
from depcnn_jax.inference.linear.classifiers import Rows
from depcnn_jax.inputs.embedders.subword import SubwordEmbedder
from depcnn_jax.inputs.labels import CLASSES
from depcnn_jax.support.sparse import SparseRows
from depcnn_jax.support.storage import read_json, read_json_lines
from depcnn_jax.support.terms import hashed
from depcnn_jax.tasks.classify import Classify

X = [" ".join(question.text.words) for question in questions()]
Y = [question.label for question in questions()]
NEW = ["Where's the nearest station café that takes my card?", "Why do otters hold hands?"]


def config_for(path, **changes):
    config = dj.load_config("classify")
    config.data.train = str(path)
    config.update_from_flattened_dict({"model.filters": 16, "train.epochs": 6, **changes})
    return config


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("blend")
    with mock.patch.object(weighting, "_CLEAR_WIN", math.inf):  # So that no component is left out.
        dj.train_and_evaluate(config_for(QUICKSTART, **{"review.errors": 0}), folder)
    return folder


def test_a_moved_folder_has_every_component_and_predicts_as_the_run_did(run, tmp_path):
    metrics, rows = read_json(run / "metrics.json"), read_json_lines(run / "predictions.jsonl")
    assert [*metrics["shares"]] == ["ngrams", "prototypes", "network"]
    assert metrics["test"]["accuracy"] > 0.85
    folder = shutil.copytree(run / "model", tmp_path / "moved")
    assert sum(path.stat().st_size for path in folder.rglob("*")) < 21e6
    found = dj.load(folder).predict([row["text"].split() for row in rows])
    assert_allclose(probabilities(found), probabilities(rows), atol=1e-5)
    null = dict.fromkeys(["prediction", "probabilities", "familiarity"])
    assert dj.load(folder).predict(["", " "]) == [null | {"reason": "empty_text"}] * 2


@pytest.mark.parametrize(
    "respell",
    [
        str.upper,
        str.title,
        lambda text: text.translate({ord(c): ord(c) + 0xFEE0 for c in string.ascii_letters + "?'"}),
        lambda text: text.replace("card", "ca\u00adrd").replace("'", "’"),
        lambda text: (
            text.replace("st ", "\ufb06 ").replace("é", "e\u0301").replace(" my", "\u00a0my")
        ),
        lambda text: text.replace("station", "sattion"),
    ],
)
def test_a_spelling_that_changes_nothing_for_a_reader_changes_nothing(run, respell):
    model = dj.load(run)
    respelt, plain = model.predict([respell(NEW[0])]), model.predict(NEW[:1])
    assert respell(NEW[0]) != NEW[0] and respelt[0].items() >= plain[0].items()


def test_each_components_forward_is_pure_and_traces_to_the_models_logits(run):
    model = dj.load(run)
    assert [component.name for component in model.components] == ["network", "ngrams", "prototypes"]
    texts, total = model.preprocessor.read(model.parser.parse_groups([*zip(NEW)])), 0
    for component in model.components:
        [(features, rows)] = component.featurize(texts)
        features = features.toarray() if isinstance(features, SparseRows) else features
        forward = jax.jit(component.forward)
        with jax.checking_leaks():
            total += component.weight * forward(component.params, features)[:rows]
        # All that was learnt comes in as an argument, and none of it from the component.
        assert not forward(jax.tree.map(np.zeros_like, component.params), features).any()
    assert_allclose(total, model.logits(texts), atol=1e-5)


def test_a_key_keeps_case(tmp_path):
    path = write_csv(tmp_path / "a.csv", ["text", "label"], [(f"US {n}", n % 2) for n in range(20)])
    dj.train_and_evaluate(config_for(path, **{"model.lowercase": False}), tmp_path / "run")
    assert dj.load(tmp_path / "run").explain(["US ｕｓ"])[0].texts[0].words == ["US", "us"]


def test_a_words_vector_is_the_sum_of_its_pieces_and_no_word_is_unknown():
    embedder = SubwordEmbedder.open("subword", "", (), 0)
    _, found = embedder.find(["Topup", "病", "<s>"])
    table, number = embedder.table.astype("f4") / 2, embedder.tokenizer.token_to_id
    assert_allclose(found["topup"], table[number("▁top")] + table[number("up")], atol=1e-6)
    in_bytes = sum(table[number(f"<0x{byte:02X}>")] for byte in "病".encode())
    assert_allclose(found["病"], in_bytes, atol=1e-6)
    assert not np.allclose(found["<s>"], table[number("<s>")])


def test_the_words_contributions_cover_every_component(run):
    model = dj.load(run)
    [found], [real] = model.explain(NEW[:1]), model.predict(NEW[:1])
    [text], chosen = found.texts, model.classes.index(found.prediction)

    dataset = model.preprocessor.encode([model.parser.parse(NEW[:1])])
    dataset.corpora[0].vectors[:] = dataset.corpora[0].words[:] = 0  # With no trained offsets.
    [blank] = network_logits(model.networks.network, *model.networks.members, dataset)
    bias = sum(linear.weight * linear.coefficients.bias for linear in model.linear)
    blank = scipy.special.softmax(model.networks.weight * blank + bias)
    gain = scipy.special.logit(real["probabilities"][found.prediction]) - scipy.special.logit(
        blank[chosen]
    )
    assert sum(text.contributions) == pytest.approx(gain, abs=0.1)
    assert max(zip(text.contributions, text.words, strict=True))[1] == "where"


def test_embed_gives_each_text_one_vector_whatever_its_batch(run, workdir):
    model = dj.load(run)
    vectors = model.embed([*NEW, "", NEW[0].upper()])
    assert vectors.shape == (4, 256 + 16) and not vectors[2].any()
    assert_allclose(vectors[[3, 1]], model.embed(NEW), atol=1e-5)
    _, words = model.preprocessor.vocabulary.lookup(model.parser.parse(NEW)[1].words)
    assert_allclose(vectors[1, :256], words.sum(0) / np.linalg.norm(words.sum(0)), atol=1e-5)

    network = dj.load(workdir)  # A network's vectors are what its head reads.
    head = network.networks.members[0]["head"]["output"]
    logits = network.embed(NEW) @ np.asarray(head["kernel"]) + np.asarray(head["bias"])[None]
    assert_allclose(
        network.fitted_task.probabilities(logits), probabilities(network.predict(NEW)), atol=1e-5
    )
    assert network.embed([]).shape == (0, 48)


def test_the_scores_are_written_before_the_baseline_is_fitted(tmp_path, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    config = dj.load_config("quickstart:svm")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(results, "baseline_outcomes", interrupted)
        dj.train_and_evaluate(config, tmp_path)
    early, metrics = read_json(tmp_path / "scores.json"), dj.train_and_evaluate(config, tmp_path)
    assert early == {"dev": metrics["dev"], "test": metrics["test"]}
    simple = dj.train_and_evaluate(dj.load_config("quickstart:svm_chars"), tmp_path / "simple")
    assert metrics["yardstick"]["baseline"]["value"] == pytest.approx(simple["test"]["accuracy"])


def test_one_row_a_class_trains_and_the_classes_names_count():
    texts, labels = (
        ["It never came", "Too much was taken", "Hello"],
        ["lost_parcel", "overCharge", "7"],
    )
    model = dj.TextClassifier().fit(texts, labels)
    assert model.predict([*texts, "my parcel", "that charge"]).tolist() == [*labels, *labels[:2]]
    network = dj.TextClassifier("cnn", epochs=20, filters=8, dropout=0.0).fit(texts, labels)
    assert network.predict(texts).tolist() == labels


@pytest.mark.parametrize("recipe", ["blend", "svm_chars", "average"])
def test_sample_weights_decide_between_rows_that_disagree(recipe):
    texts = [f"{word} {n}" for word in ("apple", "river") for n in range(20)] * 2
    labels = np.repeat(["0", "1", "1", "0"], 20)
    for weights, wanted in [([9, 1], ["0", "1"]), ([1, 9], ["1", "0"]), ([1, 0], ["0", "1"])]:
        model = dj.TextClassifier(recipe).fit(texts, labels, np.repeat(weights, 40))
        assert model.predict(["apple", "river"]).tolist() == wanted
    with pytest.raises(dj.UserError, match="sample_weight must be"):
        model.fit(texts, labels, -np.ones(80))


def test_rows_that_were_held_out_are_learnt_in_the_end_and_a_given_dev_is_not(tmp_path):
    rows = [(f"q{n}z", "01"[n * n % 7 % 2]) for n in range(40)]
    files = {"train": rows, "dev": [("onlydev", "0"), ("devtoo", "1")], "test": [("new", "0")]}
    train, dev, test = (
        write_csv(tmp_path / f"{name}.csv", ["text", "label"], files[name]) for name in files
    )

    def terms(workdir):
        stored = read_json(workdir / "model/linear-ngrams/features.json")
        return set(stored["fields"]["bags"][0]["terms"])

    def has(word, workdir):
        return bool({word, hashed(word)} & terms(workdir))

    held, given = tmp_path / "held", tmp_path / "given"
    metrics = dj.train_and_evaluate(config_for(train, **{"data.test": test}), held)
    assert all(has(text, held) for text, _ in rows) and metrics["dev"]["likelihood"] < 0.7
    dj.train_and_evaluate(config_for(train, **{"data.test": test, "data.dev": dev}), given)
    assert has("q1z", given) and not has("onlydev", given)


def test_weights_are_recovered_and_a_useless_component_is_left_out():
    rng = np.random.default_rng(0)
    first, second, noise = rng.normal(size=(3, 5000, 4))
    labels = (2 * first + second + rng.gumbel(size=first.shape)).argmax(1)
    task = Classify(classes=[*"abcd"])
    weights, _ = weighting.fit_weights(task, {"a": first, "b": second}, labels, {"a": 1, "b": 1})
    assert weights == pytest.approx({"a": 2, "b": 1}, abs=0.1)

    logits = {"ngrams": first, "prototypes": second, "network": noise - first}
    chosen = weighting.choose_components(task, logits, labels, dict.fromkeys(logits, 1.0))
    assert [*chosen] == ["ngrams", "prototypes"]


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("bigrams", {"token_pattern": r"\S+", "ngram_range": (1, 2)}),
        (
            "characters",
            {
                "analyzer": lambda text: [
                    f" {word} "[n : n + k]
                    for word in text.lower().split()
                    for k in range(2, 6)
                    for n in range(len(word) + 3 - k)
                ]
            },
        ),
    ],
)
def test_a_bag_is_scikit_learns_tfidf(kind, options):
    trees = dj.parse([text.split() for text in X], "chain")
    bag, theirs = Bag.fit(kind, trees[:200], True), TfidfVectorizer(sublinear_tf=True, **options)
    columns = theirs.fit(X[:200]).vocabulary_
    columns = columns | {hashed(term): column for term, column in columns.items()}
    kept = [columns[term] for term in bag.terms]
    text_counts = (theirs.transform(X[:200]) > 0).toarray().sum(0)
    assert len(kept) == len(text_counts) or set(np.flatnonzero(text_counts > 2)) <= set(kept)
    wanted = normalize(theirs.transform(X[200:]).toarray()[:, kept])
    assert_allclose(bag(trees[200:]).toarray(), wanted, atol=1e-4)


def test_prototypes_by_hand():
    rows = np.array([[0.0, 1.0], [0.0, -1.0], [2.0, 1.0], [2.0, -1.0]])
    fit = classifiers.prototypes(Rows(rows, np.array([0, 0, 1, 1]), np.ones(4), 3, CLASSES))
    # Only the second axis varies within a class, so whitening stretches the first by sqrt(2).
    [logits] = fit(1.0).logits(np.array([[2.0, 5.0]]))
    assert_allclose(logits, [-math.sqrt(2), math.sqrt(2), 0], atol=1e-6)


def test_with_many_classes_each_row_meets_few_and_the_svm_still_learns():
    rng, labels = np.random.default_rng(0), np.arange(2000) % 200
    terms = np.c_[labels // 10, 20 + labels % 10, 30 + rng.integers(50, size=2000)]
    features = sparse.csr_array((np.ones(6000, "f4"), terms.ravel(), np.arange(0, 6001, 3)))
    rows = Rows(features, labels, np.ones(2000), 200, CLASSES)
    assert sum(map(len, classifiers._rows_for_each_class(rows))) <= 25 * 2000
    assert (
        classifiers.shortlisted_svm(rows)(1.0).logits(features).argmax(1) == labels
    ).mean() > 0.99


def test_copies_of_a_text_make_no_confidence_from_arbitrary_labels():
    texts, labels = X[::10], np.random.default_rng(0).integers(2, size=len(X[::10]))
    model = dj.TextClassifier().fit(texts * 5, np.tile(labels, 5))
    assert model.predict_proba(X[1::10]).max(1).mean() < 0.7


def test_dense_features_of_many_classes_find_their_rivals():
    labels = np.arange(120) % 30
    features = np.eye(30)[labels] + np.random.default_rng(0).normal(0, 0.1, (120, 30))
    dense, thin = (
        classifiers._rows_for_each_class(Rows(form, labels, np.ones(120), 30, CLASSES))
        for form in (features, sparse.csr_array(features))
    )
    assert [*map(list, dense)] == [*map(list, thin)] and {0, 30, 60, 90} <= {*dense[0]}
