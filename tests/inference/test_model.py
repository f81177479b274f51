"""A saved model, on the texts that break sentence classifiers, through every parser."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import check_faults
import numpy as np
import pytest
from helpers import probabilities, questions, small_config
from numpy.testing import assert_allclose

import depcnn_jax as dj
from depcnn_jax.support.storage import read_json_lines, write_checksums

ODD = [
    "Why",
    "?",
    "zzqx qqzv",
    "Where is it? Who knows. Tell me!",
    "🙂 👩‍👩‍👧 你好吗",
    "a\tb\x00c\x07\x1b[0m\x85d",
    "\x00",
    "half an emoji \ud83d",
    "(unbalanced",
    "very " * 300 + "long",
]


@pytest.fixture(scope="module", params=["chain", "spacy_model", "stanza_model"])
def model(request, workdir):
    parser = request.param if request.param == "chain" else request.getfixturevalue(request.param)
    return dj.load(workdir / "model", parser)


def test_odd_texts_get_the_same_normal_prediction_alone_and_together(model):
    together = probabilities(model.predict(ODD * 30))
    assert_allclose(together.sum(1), 1, atol=1e-5)
    alone = np.concatenate([probabilities(model.predict([text])) for text in ODD])
    assert_allclose(together, np.tile(alone, (30, 1)), atol=1e-5)


def test_an_empty_text_gets_null_and_leaves_its_neighbours_alone(model):
    first, *empty, last = model.predict(["Who is it?", "", " \t\n", "\u00a0\u200b", [], "Why?"])
    null = {"prediction": None, "probabilities": None, "familiarity": None, "reason": "empty_text"}
    assert empty == [null] * 4
    expected = probabilities(model.predict(["Who is it?", "Why?"]))
    assert_allclose(probabilities([first, last]), expected, atol=1e-5)
    assert model.predict([]) == [] and model.predict([""]) == empty[:1]


def test_accents_and_spaces_of_any_kind_give_the_same(model):
    assert model.predict(["Where is the cafe\u0301\u00a0now ?"]) == model.predict(
        ["Where is the café now ?"]
    )


def test_unknown_words_are_not_padding(model):
    rows = probabilities(model.predict([["zzqx"], ["qqzv"], ["zzqx", "zzqx"]]))
    assert min(np.abs(rows[a] - rows[b]).max() for a, b in [(0, 1), (0, 2)]) > 1e-4


def test_every_sentence_is_used(model):
    rows = probabilities(model.predict(["I am lost. Where is it?", "I am lost. When is it?"]))
    assert np.abs(rows[0] - rows[1]).max() > 0.01


def test_long_texts_are_cut_and_counted(workdir, caplog):
    words = ["word"] * 50
    rows = probabilities(dj.load(workdir).predict([words, [*words, "why"], [*words, "who"]]))
    assert_allclose(rows[1:], rows[[0, 0]], atol=1e-6)
    assert "cut to the model's 50 words: 2" in caplog.text


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ("one string", "put it in a list"),
        (["fine", None], "text 2: expected a string, not None"),
        (["fine", "a" * 100_001], "text 2: .* the limit is 100,000"),
    ],
)
def test_bad_arguments(workdir, texts, message):
    with pytest.raises(dj.UserError, match=message):
        dj.load(workdir).predict(texts)


@pytest.mark.parametrize("mode", ["static", "non_static", "multi"])
def test_a_moved_model_gives_new_words_their_pretrained_vectors(mode, tmp_path, cache):
    rng = np.random.default_rng(0)
    words = sorted({word.lower() for question in questions() for word in question.text.words})
    table = {word: rng.normal(size=8) for word in [*words, "novel1", "other"]}
    table["novel2"] = table["novel1"]
    path = tmp_path / "vectors.txt"
    path.write_text("".join(f"{word} {' '.join(map(str, v))}\n" for word, v in table.items()))
    config = small_config({"parser": "chain", "vectors": str(path), "model.embedding": mode})
    dj.train_and_evaluate(config, tmp_path / "run")
    saved = read_json_lines(tmp_path / "run" / "predictions.jsonl")

    folder = shutil.copytree(tmp_path / "run" / "model", tmp_path / "another place #1?")
    path.unlink()
    for gone in (cache, tmp_path / "run"):
        shutil.rmtree(gone)
    model = dj.load(folder)
    again = model.predict([row["text"].split() for row in saved])
    assert_allclose(probabilities(again), probabilities(saved), atol=1e-5)
    one, twin, other = probabilities(model.predict(["novel1", "NOVEL2", "other"]))
    assert np.allclose(one, twin, atol=1e-6) and not np.allclose(one, other, atol=1e-3)


def edit(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))
    (path.parent / "checksums.json").unlink()
    write_checksums(path.parent)


def test_a_flipped_byte_in_any_file_is_refused(workdir, tmp_path):
    refused, harmless = check_faults.flipped_bytes(workdir / "model", tmp_path / "copy", 3)
    assert (refused, harmless) == (3 * sum(p.is_file() for p in workdir.glob("model/**/*")), 0)


def test_threads_get_what_one_call_gives(model):
    texts = [f"Why is word{n} so very{n} new?" for n in range(48)]
    with ThreadPoolExecutor(8) as pool:
        found = [*pool.map(lambda text: model.predict([text])[0], texts)]
        vectors = [*pool.map(lambda text: model.embed([text + "!"])[0], texts[:16])]
    assert_allclose(probabilities(found), probabilities(model.predict(texts)), atol=1e-5)
    assert_allclose(vectors, model.embed([text + "!" for text in texts[:16]]), atol=1e-5)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: (f / "model.json").unlink(), "holds no saved model"),
        (lambda f: (f / "vocabulary.json").write_text("{"), "incomplete or damaged"),
        (lambda f: shutil.rmtree(f / "weights"), "incomplete or damaged"),
        (
            lambda f: [p.write_bytes(b"x") for p in f.glob("weights/**/d/*")],
            "incomplete or damaged",
        ),
        (lambda f: edit(f / "vocabulary.json", lambda v: v.update(pretrained=True)), "incomplete"),
        (lambda f: edit(f / "vocabulary.json", lambda v: v["words"].pop()), "weights do not fit"),
        (lambda f: edit(f / "model.json", lambda m: m.update(format=99)), "upgrade depcnn_jax"),
        (lambda f: edit(f / "model.json", lambda m: m.update(parser="spacy:/gone")), "--parser"),
        (lambda f: edit(f / "model.json", lambda m: m["settings"].update(encoder="x")), "--plugin"),
    ],
)
def test_a_folder_that_cannot_be_used_says_why(workdir, tmp_path, damage, message):
    folder = shutil.copytree(workdir / "model", tmp_path / "copy")
    damage(folder)
    with pytest.raises(dj.UserError, match=message):
        dj.load(folder)
