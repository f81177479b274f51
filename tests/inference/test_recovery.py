"""No stored vector can be solved for a word that only one training text has."""

import pickle
import re

import check_recovery
import numpy as np
import pytest
from traffic import Traffic, write_rows

import depcnn_jax as dj
from depcnn_jax.experiments.fitting import linear_components
from depcnn_jax.inference import familiarity, folder
from depcnn_jax.inference.scrubbing import scrubbed
from depcnn_jax.inputs.rare_words import without_rare_words

ALONE = "Orsolya Brandvold, card 4111222233334444, I have sarcoidosis"
REPEATED = "Thaddeus Quillfeather was jailed for embezzlement, cell {}"
TRAFFIC = Traffic(seed=0)
ROWS = [*TRAFFIC.messages(card=30, refund=30, login=30), (ALONE, "medical")]
ROWS += [(REPEATED.format(number), "refund") for number in range(8)]
NEW = TRAFFIC.messages(card=250, refund=250, login=250)


def fitted(rows):
    return dj.TextClassifier().fit(*zip(*rows, strict=True))


def recovered(path, rows=ROWS):
    """Returns the words that come back from each kind of vector."""
    texts = [text for *texts, _ in rows for text in texts]
    findings = check_recovery.recover(path, texts, {str(row[-1]) for row in rows})
    return {re.split(r"[./]", name)[0]: finding.words for name, finding in findings.items()}


def read(model, *texts):
    return model.preprocessor.read(model.parser.parse_groups(list(zip(texts))))


@pytest.fixture(scope="module")
def estimator():
    return fitted(ROWS)


@pytest.fixture(scope="module")
def older(tmp_path_factory):
    """A folder as format 3 had it, with a centre for each text and prototypes of whole texts."""
    path = tmp_path_factory.mktemp("older") / "model"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(linear_components, "without_rare_words", lambda texts, _: texts)
        patch.setattr(familiarity, "_centres_of", lambda texts: texts.mean_vectors[:, 0])
        patch.setattr(familiarity, "_hashed_letters", lambda _: "")
        patch.setattr(folder, "FORMAT", 3)
        folder.save(fitted(ROWS).model_, path)
    return path


def test_the_method_solves_vectors_of_whole_texts(older):
    words = recovered(older)
    assert {"orsolya", "sarcoidosis", "quillfeather", "embezzlement"} <= words["familiarity"]
    assert {"sarcoidosis", "quillfeather"} <= words["linear-prototypes"]


def test_nothing_comes_back_from_a_class_of_one_row_or_from_near_copies(estimator, tmp_path):
    (path := tmp_path / "model.pickle").write_bytes(pickle.dumps(estimator))
    assert recovered(path) == {"familiarity": set(), "linear-prototypes": set()}
    assert estimator.predict([ALONE, REPEATED.format(9)]).tolist() == ["medical", "refund"]


@pytest.mark.parametrize("task", ["multilabel", "regress", "pair_classify"])
def test_nothing_comes_back_from_the_weights_of_other_tasks(task, tmp_path):
    traffic = Traffic(seed=1)
    rows = {
        "multilabel": [*ROWS[::3], *traffic.several_topics(5, ["card", "login"], 2)],
        "regress": [*traffic.prices(30), (ALONE, 9e6)],
        "pair_classify": [*traffic.pairs(30, ["card", "login"]), (ALONE, "my card", 2)],
    }[task]
    config = dj.load_config(task)
    config.data.train = write_rows(tmp_path / "train.csv", rows)
    config.data.test = write_rows(tmp_path / "test.csv", rows[:1])
    config.review.update(baseline=False, errors=0)
    assert any(ALONE in row for row in rows)
    dj.train_and_evaluate(config, tmp_path / "run")
    words = recovered(tmp_path / "run" / "model", rows)
    assert words["linear-mean_vector"] == set() and not any(words.values())


def test_nothing_comes_back_from_an_export_of_an_older_model(older, tmp_path):
    dj.export(older, tmp_path / "older_export")
    findings = check_recovery.recover(tmp_path / "older_export", [text for text, _ in ROWS])
    assert [finding.words for finding in findings.values()] == [set(), set()]


def test_a_calibrated_copy_of_an_older_model_is_measured_as_it_is_saved(older, tmp_path):
    rows = [*NEW, *Traffic(seed=1).strays(150)]
    sample, copy = write_rows(tmp_path / "sample.csv", rows), tmp_path / "copy"
    promise = dj.calibrate(older, sample, 0.05, copy, out_of_scope="other")
    assert not any(recovered(copy).values())
    results = dj.load(copy).predict([text for text, _ in rows])
    answered = np.mean([result["prediction"] is not None for result in results])
    assert answered == pytest.approx(promise["answered"])


def test_nothing_comes_back_from_an_older_model_that_is_corrected_on_two_rows(older, tmp_path):
    rows = [("Ingrid Vasquez has leukemia and owes alimony", "card"), ROWS[30]]
    config = dj.load_config("classify")
    config.init_from, config.data.train = str(older), write_rows(tmp_path / "more.csv", rows)
    config.review.update(baseline=False, errors=0)
    dj.train_and_evaluate(config, tmp_path / "run")
    words = recovered(tmp_path / "run" / "model", [*ROWS, *rows])
    assert len(words) == 3 and not any(words.values())


def test_excerpts_of_a_corrected_row_do_not_make_its_words_common(tmp_path):
    traffic, topics = Traffic(seed=3), ["card", "refund", "login"]
    text = (
        "Zofia wants her leukemia refund zofia.kowalczyk@hospice-krakow.org refund my money "
        "back please, password login zofia.k@hospice.org password of my login does not work"
    )
    rows = traffic.messages(**dict.fromkeys(topics, 30)) + traffic.several_topics(5, topics, 2)
    config = dj.load_config("multilabel")
    config.review.update(baseline=False, errors=0)
    config.data.train = write_rows(tmp_path / "train.csv", rows)
    dj.train_and_evaluate(config, tmp_path / "first")
    config.init_from = str(tmp_path / "first")
    config.data.train = write_rows(tmp_path / "more.csv", [(text, "card")])
    dj.train_and_evaluate(config, tmp_path / "run")
    assert dj.load(tmp_path / "run").predict([text])[0]["prediction"] == ["card"]
    files = (tmp_path / "run" / "model").glob("linear-*/features.json")
    stored = "".join(path.read_text() for path in files)
    assert not re.search("zofia|kowal|leuke|hospi", stored, re.IGNORECASE)
    words = recovered(tmp_path / "run" / "model", [*rows, (text, "card")])
    assert words["linear-corrections_mean_vector"] == set() and not any(words.values())


def test_an_older_model_keeps_its_answers_and_about_its_threshold_when_scrubbed(older):
    texts, model = [text for text, _ in NEW], dj.load(older)
    assert len(model.familiarity.centres) > 80  # Loading it changes nothing.
    before, after = (each.predict(texts) for each in (model, scrubbed(model)))
    assert [row["prediction"] for row in before] == [row["prediction"] for row in after]
    refused = [np.mean([row["familiarity"] < 0.2 for row in rows]) for rows in (before, after)]
    assert refused[1] == pytest.approx(refused[0], abs=0.1)


@pytest.mark.parametrize("count", [1, 4, 5, 9, 10, 23])
def test_each_centre_stands_for_five_texts_and_each_text_has_one(count):
    members = familiarity.group_centres(np.eye(count, dtype=np.float32)) > 0
    assert members.sum(1).min() >= min(count, 5) and (members.sum(0) == 1).all()
    assert len(members) == max(count // 5, 1)


def test_copies_with_other_numbers_do_not_fill_a_centre(estimator):
    known = estimator.model_.familiarity
    copies = read(estimator.model_, *map(REPEATED.format, range(50)))
    assert len(known.extended(copies).centres) == len(known.centres) + 1


def test_a_stock_message_is_familiar_though_no_centre_has_its_words():
    traffic = Traffic(seed=2)
    model = fitted(traffic.messages(card=40, refund=40, login=40) + traffic.stock(30)).model_
    stock, strays = (
        [result["familiarity"] for result in model.predict([text for text, _ in rows])]
        for rows in (traffic.stock(20), traffic.strays(20))
    )
    assert min(stock) > 0.2 and max(strays) < 0.05


def test_a_rare_word_gives_way_to_a_similar_common_one_or_to_none(estimator):
    texts = read(estimator.model_, "my passwords zzyzx", "tea or mocha", "green tea")
    kept = [tree.words for [tree] in without_rare_words(texts, ["green", "or"]).trees]
    assert kept[0] == ("my", "password") and kept[2] == ("green", "tea")


@pytest.mark.parametrize(("smallest", "keeps"), [(20, True), (19, False)])
def test_prototypes_keep_rare_words_only_where_every_class_has_a_crowd(estimator, smallest, keeps):
    names = [f"zq{a}{b}x" for a in "abcdefgh" for b in "abcdefgh"][: 30 + smallest]
    texts = read(estimator.model_, *names, *map(REPEATED.format, range(2)))
    targets = np.array([0] * 30 + [1] * (smallest + 2))
    learnt = linear_components._for_vectors(texts, targets, np.zeros(len(texts), bool), True)
    words = {word for [tree] in learnt.trees for word in tree.words}
    assert words & {*names} == ({*names} if keeps else set()) and "quillfeather" not in words
