import gzip
import hashlib
import logging
import shutil

import numpy as np
import pytest
from helpers import needs_package, small_config, write_zip

import depcnn_jax as dj
from depcnn_jax import Tree, UserError, Vocabulary, parse
from depcnn_jax.inputs.embedders import catalog, static_sources
from depcnn_jax.inputs.embedders.base import Embedder
from depcnn_jax.inputs.embedders.catalog import open_embedder
from depcnn_jax.support.downloads import Download

GLOVE = "cat 1 2\nnew york 3 4\n2\u00a01/2 5 6e-1\n7 8 9\ncat 0 0\n"
EXPECTED = {"cat": [1, 2], "new york": [3, 4], "2 1/2": [5, pytest.approx(0.6)], "7": [8, 9]}


def binary(vectors, count=None):
    rows = [
        word.encode() + b" " + np.array(v, "<f4").tobytes() + b"\n" for word, v in vectors.items()
    ]
    return f"{count or len(rows)} 2\n".encode() + b"".join(rows)


def lookup(name, words):
    return {word: v.tolist() for word, v in open_embedder(str(name)).as_written(words).items()}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("glove.txt", GLOVE.encode()),
        ("fasttext.vec", ("5 2\n" + GLOVE.replace("\n", " \n")).encode()),
        ("windows.txt", ("\ufeff" + GLOVE.replace("\n", "\r\n") + "\r\n").encode()),
        ("glove.txt.gz", gzip.compress(GLOVE.encode(), mtime=0)),
    ],
)
def test_text_files(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert lookup(tmp_path / name, [*EXPECTED, "dog"]) == EXPECTED


def test_word2vec_binary_files(tmp_path):
    vectors = {"café": [1.0, np.frombuffer(b" \n \n", "<f4").item()], "dog": [3.0, 4.0]}
    (tmp_path / "v.bin.gz").write_bytes(gzip.compress(binary(vectors)))
    assert lookup(tmp_path / "v.bin.gz", vectors) == vectors


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("v.txt", b"a 1 2\nb 1\n", "line 2: expected a word and 2"),
        ("v.txt", b"a 1 2\n\nb 1 2 3\n", "line 3: expected a word and 2"),
        ("v.txt", b"2 3\na 1 2\n", "line 2: expected a word and 3"),
        ("v.txt", b"a 1 2\nb 1 nan\n", "line 2: .* finite"),
        ("v.txt", b"only words\n", "line 1: expected a word"),
        ("v.txt", b"3 2\na 1 2\n", "has 1 vectors, but its first line promises 3"),
        ("v.txt", b"a 1 2\n\xe9 1 2\n", "line 2: the text is not utf-8"),
        ("v.txt", b"", "holds no word vectors"),
        ("v.bin", binary({"a": [1, 2]}, count=2), "vector 2 of 2 is cut short"),
        ("v.zip", b"PK", "unzip it"),
        ("v.bin", b"\xba\x16\x4f\x2f\x0c", "use the .vec file"),
    ],
)
def test_a_bad_file_is_refused_and_not_cached(tmp_path, cache, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=f"{name}.*{message}"):
        open_embedder(str(tmp_path / name))
    assert not list(cache.glob("vectors/*"))


def test_a_changed_file_is_read_again(tmp_path):
    for number in (1, 22):
        (tmp_path / "v.txt").write_text(f"a {number} 0\n")
        assert lookup(tmp_path / "v.txt", ["a"]) == {"a": [number, 0]}


def test_a_word_is_looked_up_as_written_and_then_lower_cased(tmp_path, caplog):
    caplog.set_level(logging.INFO, "depcnn_jax")
    (tmp_path / "v.txt").write_text("Apple 1 1\napple 2 2\nthe 3 3\nunseen 4 4\n")
    tree = Tree(["The", "The", "Apple", "apple", "zzz"], [-1] * 5)
    vocabulary = Vocabulary.fit([tree], str(tmp_path / "v.txt"))
    assert "75.0% of the distinct training words and 80.0% of all" in caplog.text
    ids, vectors = vocabulary.lookup(["Apple", "APPLE", "the", "Unseen", ""])
    assert [vocabulary.words[i] for i in ids] == ["Apple", "apple", "the", "", ""]
    assert vectors[:, 0].tolist() == [1, 2, 3, 4, 0]


def test_other_words_get_uniform_vectors_that_the_word_and_seed_fix():
    _, (a, b, upper) = Vocabulary.fit([], dim=20_000).lookup(["a", "b", "A"])
    _, [reseeded] = Vocabulary.fit([], dim=20_000, seed=1).lookup(["a"])
    assert np.array_equal(a, upper) and np.abs(a).max() < 0.25
    assert np.quantile(a, [0, 0.25, 0.5, 1]) == pytest.approx([-0.25, -0.125, 0, 0.25], abs=0.01)
    assert np.abs(np.corrcoef([a, b, reseeded])[0, 1:]).max() < 0.05


@pytest.fixture
def glove(server, cache, monkeypatch):
    members = {"glove.6B.50d.txt": "cat 0 0\n", "glove.6B.300d.txt": GLOVE}
    path = write_zip(server.root / "glove.6B.zip", members)
    download = Download(f"{server.url}/glove.6B.zip", hashlib.sha256(path.read_bytes()).hexdigest())
    monkeypatch.setattr(static_sources, "GLOVE", download)
    return path


def test_glove_is_downloaded_once(glove, server):
    assert lookup("glove:6B.300d", EXPECTED) == EXPECTED
    assert lookup("glove:6B.50d", ["cat"]) == {"cat": [0, 0]}
    assert server.requests == ["/glove.6B.zip"]


def test_a_glove_that_was_fetched_by_hand_is_used(glove, server, tmp_path, monkeypatch):
    monkeypatch.setenv("DEPCNN_DATA_DIR", str(tmp_path))
    (tmp_path / "glove").mkdir()
    glove.rename(tmp_path / "glove" / "glove.6B.zip")
    assert lookup("glove:6B.300d", EXPECTED) == EXPECTED and server.requests == []
    (tmp_path / "glove" / "glove.6B.zip").write_text("<html>")
    with pytest.raises(UserError, match="download it again"):
        open_embedder("glove:6B.50d")


@pytest.mark.parametrize("fault", ["interrupted", "altered", "missing"])
def test_a_failed_glove_download_never_counts(glove, server, cache, fault):
    whole = glove.read_bytes()
    if fault == "interrupted":
        server.cut.add("/glove.6B.zip")
    elif fault == "altered":
        write_zip(glove, {"glove.6B.300d.txt": "cat 9 9\n"})
    else:
        glove.unlink()
    with pytest.raises(UserError, match=r"cannot download .*spacy:en_core_web_lg"):
        open_embedder("glove:6B.300d")
    assert not (cache / "downloads" / "glove.6B.zip").exists()

    server.cut.clear()
    glove.write_bytes(whole)
    assert lookup("glove:6B.300d", EXPECTED) == EXPECTED


def test_spacy_vectors_are_spacys_own(spacy_model):
    import spacy

    vocab = spacy.load(spacy_model.removeprefix("spacy:")).vocab
    words = ["the", "The", "café", "otters", "?"]
    expected = {word: vocab.get_vector(word).tolist() for word in words}
    assert lookup(spacy_model, [*words, "zzqxj"]) == expected


def test_skipgram_learns_from_the_training_texts_and_is_the_same_every_time(cache):
    needs_package("gensim")
    rng = np.random.default_rng(0)
    topics = [list("猫狗鸟鱼"), list("红黄蓝绿")]
    texts = [list(map(str, rng.choice(topics[n % 2], 6))) for n in range(1000)]
    trees = parse([*texts, ["罕见"]], "chain")

    def learn():
        return Vocabulary.fit(trees, "skipgram", dim=8).embedder.as_written([*"猫狗红", "罕见"])

    found = learn()
    assert list(found) == list("猫狗红")  # A word needs five uses.
    cat, dog, red = (vector / np.linalg.norm(vector) for vector in found.values())
    assert cat @ dog > cat @ red + 0.3
    shutil.rmtree(cache)
    assert np.array_equal(learn()["猫"], found["猫"])
    with pytest.raises(UserError, match="no word occurs 5 times"):
        Vocabulary.fit(trees[-1:], "skipgram")


def test_a_new_kind_of_vectors_is_one_class_and_one_table_entry(tmp_path, monkeypatch):
    class Lengths(Embedder):
        dim, stored_as = 2, "lengths"
        accepts = staticmethod("lengths".__eq__)
        identify = staticmethod(str)
        open = load = classmethod(lambda cls, *_: cls())

        def find(self, words):
            return list(words), {word: np.array([len(word), 1.0]) for word in words}

    monkeypatch.setattr(catalog, "EMBEDDERS", (Lengths, *catalog.EMBEDDERS))
    config = small_config({"vectors": "lengths", "model.embedding": "static", "parser": "chain"})
    dj.train_and_evaluate(config, tmp_path)
    short, alike, longer = dj.load(tmp_path).predict(["a cat", "I ran", "two cats"])
    assert short == alike != longer


def test_every_tag_is_kept_however_many_there_are():
    trees = [dj.Tree(["a", "b"], [-1, 0], tags=["V", f"N{number}"]) for number in range(152)]
    vocabulary = dj.Vocabulary.fit(trees[:100], dim=2).extended(trees[100:], 15)
    assert sorted(set(dj.Corpus.encode(trees, vocabulary).tags.tolist())) == [*range(1, 154)]


def test_relations_past_the_setting_are_counted_in_the_log(caplog):
    trees = [dj.Tree(["a", "b"], [-1, 0], ["root", f"r{number}"]) for number in range(20)]
    with caplog.at_level("INFO"):
        assert len(dj.Vocabulary.fit(trees, dim=2, relations=15).relations) == 16
    assert "The 5 rarest relations share one id" in caplog.text
