"""Nothing that only one training text has can be read in a saved model."""

import io
import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
import write_stored
from helpers import ROOT, write_csv

import depcnn_jax as dj
from depcnn_jax.inference.folder import save
from depcnn_jax.inference.linear.bags import Bag
from depcnn_jax.inference.linear.baselines.questions import QuestionFeatures
from depcnn_jax.inputs.embedders.catalog import open_embedder
from depcnn_jax.inputs.pair_features import Overlap
from depcnn_jax.inputs.preprocessor import Texts
from depcnn_jax.inputs.text.copies import rare_words
from depcnn_jax.inputs.text.ngrams import character_ngrams
from depcnn_jax.support.storage import read_json
from depcnn_jax.support.terms import HASHED, TermTable, hashed
from depcnn_jax.tasks import TASKS

CARD = "4111222233334444"
PRIVATE = f"Orsolya Brandvold, card {CARD}, I have sarcoidosis"
SECRETS = ["orsolya", "brandvold", "sarcoidosis", "ndvol", "rcoid", CARD, "11222", "23333"]
PUBLIC_FILES = ("tokenizer.json", "table.safetensors")  # Copies of the installed ones.
FORMS = ["my {} is late", "where is the {}", "I have no {}", "send a new {}", "{} is broken"]
ROWS = [(form.format(thing), thing) for thing in ("card", "parcel") for form in FORMS]
COPIES = [(f"{PRIVATE} ref {ref}", "card") for ref in ("77001", "77002", "j@x.org")]


def parse(*texts):
    return dj.parse(texts, "chain")


def content(name, data):
    """Returns a file's lower-cased bytes, and those of all that it holds if it is an archive."""
    if name.endswith(PUBLIC_FILES):
        return b""
    if not zipfile.is_zipfile(io.BytesIO(data)):
        return data.replace(b"\0", b"").lower()  # NumPy's strings have four bytes a letter.
    archive = zipfile.ZipFile(io.BytesIO(data))
    members = (member for member in archive.namelist() if not member.endswith("/"))
    return b"\n".join(content(member, archive.read(member)) for member in members)


def folder_content(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return b"\n".join(content(path.name, path.read_bytes()) for path in files)


def secrets_in(data):
    assert b"parcel" in data  # So the scan does see words.
    return [secret for secret in SECRETS if secret.encode() in data]


def trained(folder, name, header, rows, **changes):
    config = dj.load_config(name)
    config.data.train = write_csv(folder / "train.csv", header, rows)
    config.data.test = write_csv(folder / "test.csv", header, rows[:1])
    config.update_from_flattened_dict({"review.baseline": False, "review.errors": 0, **changes})
    dj.train_and_evaluate(config, folder / "run")
    return folder / "run" / "model"


def test_copies_and_phrases_are_one_text_and_other_texts_are_not():
    copies = parse("Ann is ill, ref 12345", "ANN is ill, ref a@b.org", "ann is", "ill", "it is")
    assert {"ann", "ill", "ref", "it"} <= rare_words(copies) and "is" not in rare_words(copies)
    assert rare_words(parse("ann is ill", "ann is well")) == {"ill", "well"}


@pytest.mark.parametrize("recipe", ["blend", "svm_tfidf", "paragraph_vectors"])
def test_a_folder_shows_no_secret(recipe, tmp_path):
    if recipe == "paragraph_vectors":
        pytest.importorskip("gensim")
    folder = trained(tmp_path, f"classify:{recipe}", ["text", "label"], [*ROWS, *COPIES])
    assert hashed("brandvold")[1:].lower().encode() in folder_content(folder)
    assert secrets_in(folder_content(folder)) == []
    assert hashed(CARD)[1:].lower().encode() not in folder_content(folder)


def test_a_model_of_pairs_shows_no_secret_of_a_text_in_many_pairs(tmp_path):
    pairs = [(a, b, int(x == y)) for a, x in [*ROWS[::3], *COPIES] for b, y in ROWS[1::3]]
    header = [*TASKS["pair_classify"].roles, "label"]
    folder = trained(tmp_path, "pair_classify", header, pairs)
    assert (folder / "overlap.json").exists() and secrets_in(folder_content(folder)) == []


def test_question_features_show_no_secret(tmp_path, monkeypatch):
    write_stored.write_wordnet(tmp_path / "dict")
    monkeypatch.setenv("WNSEARCHDIR", str(tmp_path / "dict"))
    texts = Texts(list(zip(parse(PRIVATE, "my parcel", "a parcel"))), None)
    features = QuestionFeatures.fit(texts)
    assert secrets_in(json.dumps(features.terms).encode()) == []
    [column] = features(Texts([parse("Brandvold")], None)).indices[:1]
    assert features.terms[column] == hashed("word brandvold")


def test_a_pickle_shows_no_secret_and_predicts_the_same():
    texts, labels = zip(*ROWS, *COPIES, strict=True)
    fitted = dj.TextClassifier().fit(texts, labels)
    assert secrets_in(content("", fitted.__getstate__()["model_"])) == []
    again = pickle.loads(pickle.dumps(fitted))
    np.testing.assert_allclose(again.predict_proba(texts), fitted.predict_proba(texts), atol=1e-6)


def test_skipgram_omits_a_word_that_one_text_repeats():
    pytest.importorskip("gensim")
    trees = parse("brandvold " * 6, *(text for text, _ in ROWS))
    embedder = open_embedder("skipgram", trees, 4)
    assert embedder.has_whole("parcel") and secrets_in(embedder.path.read_bytes()) == []


def test_a_bag_finds_hidden_words_and_keeps_no_order_and_no_rare_ngram():
    trees = parse("zoe sent 1234", "al sent it")
    words = Bag.fit("unigrams", trees, tfidf=False)
    assert words.terms == sorted([hashed("zoe"), hashed("al"), hashed("it"), "sent"])
    assert {words.terms[n] for n in words(trees[:1]).indices} == {hashed("zoe"), "sent"}
    assert set(Bag.fit("characters", trees, tfidf=True).terms) == set(character_ngrams("sent"))
    assert Bag.fit("characters", trees[:1], tfidf=True)(trees).shape == (2, 0)


def test_a_vocabulary_keeps_its_rows_in_order_when_it_hides_and_is_extended():
    vocabulary = dj.Vocabulary.blank(open_embedder("", dim=2), 0)
    vocabulary = vocabulary.extended(parse("zoe sent 1234", "al sent"), 0)
    assert vocabulary.words == ("", HASHED, hashed("al"), "sent", hashed("zoe"))
    more = vocabulary.extended(parse("zoe came", "zoe sent"), 0)
    assert more.words == (*vocabulary.words, hashed("came"))
    assert more.lookup(["Zoe", "1234", "sent", "came", "bo"])[0].tolist() == [4, 0, 3, 5, 0]


def test_overlap_measures_hidden_words_as_it_would_readable_ones():
    pairs = [parse("ann sent it 12345", "ann sent it 67890"), parse("bo sent", "cy left")]
    overlap = Overlap.fit(pairs)
    assert overlap.counts == {hashed("ann"): 2, hashed("it"): 2, "sent": 3}
    stop_words = ["ann", "sent", "it", "bo", "cy", "left"]
    readable = Overlap(4, {"ann": 2, "it": 2, "sent": 3}, stop_words, overlap.mean, overlap.scale)
    new = [parse("ann sent dee", "ann met dee"), *pairs]
    np.testing.assert_array_equal(overlap.features(new), readable.features(new))


def test_a_pickled_table_forgets_what_was_looked_up():
    table = TermTable({hashed("brandvold"): 1})
    assert table.get("brandvold") == pickle.loads(pickle.dumps(table)).get("brandvold") == 1
    assert b"brandvold" not in pickle.dumps(table)


@pytest.mark.parametrize("name", ["svm_chars", "svm_questions", "pair_classify"])
def test_an_older_model_is_saved_again_without_its_words(name, tmp_path):
    with zipfile.ZipFile(ROOT / "tests" / "stored" / "format2.zip") as archive:
        archive.extractall(tmp_path, [n for n in archive.namelist() if f"models/{name}/" in n])
    save(dj.load(tmp_path / "models" / name, "chain"), tmp_path / "again")

    def terms(folder):
        fields = [read_json(path)["fields"] for path in folder.glob("*/features.json")]
        lists = [each.get("terms", []) for top in fields for each in top.get("bags", [top])]
        lists += [read_json(folder / "vocabulary.json")["words"]]
        for overlap in map(read_json, folder.glob("overlap.json")):
            lists += [overlap["counts"], overlap["stop_words"]]
        return {term for each in lists for term in each if term}

    before = terms(tmp_path / "models" / name)
    assert len(before) > 10 and terms(tmp_path / "again") == set(map(hashed, before))
