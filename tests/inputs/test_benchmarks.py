import collections
import dataclasses
import gzip
import hashlib
import io
import sys
import tarfile
from urllib.parse import urlsplit

import pytest
from helpers import write_zip

from depcnn_jax import Tree, UserError, load_config
from depcnn_jax.experiments.config.checks import run_settings
from depcnn_jax.experiments.fitting.inputs import Inputs
from depcnn_jax.inputs.augmentation import with_phrases
from depcnn_jax.inputs.benchmarks.catalog import BENCHMARKS
from depcnn_jax.inputs.files.reader import Layout
from depcnn_jax.inputs.sources import load_examples
from depcnn_jax.support.downloads import Download


def load(name, part="train", roles=("text",)):
    return load_examples(f"tfds:{name}", part, Layout(roles))


@pytest.mark.parametrize(
    ("name", "sizes", "classes"),
    [
        ("sst5", (8544, 1101, 2210), 5),
        ("sst2", (6920, 872, 1821), 2),
        ("trec", (4907, 545, 500), 6),
        ("mr", (8637, 959, 1066), 2),
        ("cr", (3055, 339, 377), 2),
        ("mpqa", (8589, 954, 1060), 2),
        ("trecqa", (4718, 1148, 1517), 2),
        ("semeval2010", (7200, 800, 2717), 19),
        ("mams", (11_186, 1332, 1336), 3),
        ("kuake_qic", (6238, 693, 1955), 11),
        ("covid_pairs", (7872, 875, 2002), 2),
    ],
)
def test_each_config_has_the_papers_splits(data_dir, name, sizes, classes):
    config = load_config(name)
    config.parser, config.model.embedding = "chain", "rand"
    inputs = Inputs(run_settings(config))
    assert (tuple(map(len, inputs.splits())), len(inputs.task.classes)) == (sizes, classes)


def test_without_the_reader_of_tfds_a_benchmark_gives_the_same(data_dir, monkeypatch):
    parts = [("trec", "test"), ("sst2", "dev"), ("sick_relatedness", "dev", ("text1", "text2"))]
    through_tfds = [load(*part) for part in parts]
    monkeypatch.setitem(sys.modules, "array_record", None)  # As on macOS and Windows.
    monkeypatch.setitem(sys.modules, "depcnn_jax.inputs.benchmarks.builders", None)
    assert [load(*part) for part in parts] == through_tfds
    with pytest.raises(UserError, match="has no validation split"):
        load("trec", "dev")
    with pytest.raises(UserError, match="only on Linux"):
        load("imdb_reviews")


def test_the_files_quirks(data_dir):
    assert collections.Counter(e.label for e in load("mr")) == {"negative": 5331, "positive": 5331}
    assert any("…" in word for example in load("mr") for word in example.text)
    assert any("ð" in word for word in load("trec")[65].text)
    words = [word for example in load("sst5") for word in example.text.tokens]
    assert sum("\u00a0" in word for word in words) == 3
    assert "(" in words and not any("\\" in word or "-LRB-" in word for word in words)


def test_sst_has_its_published_number_of_phrases(data_dir):
    phrases = with_phrases(load("sst5"), list("01234"))
    assert len({example.text.tokens for example in phrases}) == 159_274


def serve(server, monkeypatch, name, download, lines):
    """Points a benchmark at the loopback server, where each of its files has `lines` lines."""
    splits = {
        split: tuple(dataclasses.replace(file, download=download, lines=lines) for file in files)
        for split, files in BENCHMARKS[name].splits.items()
    }
    monkeypatch.setitem(BENCHMARKS, name, dataclasses.replace(BENCHMARKS[name], splits=splits))


def test_sst_is_downloaded_once_and_keeps_its_order(server, cache, monkeypatch):
    trees = "(4 (2 a) (3 joy))\n(2 (2 a) (2 film))\n(1 (2 a) (0 bore))\n"
    path = write_zip(
        server.root / "sst.zip", {f"trees/{n}.txt": trees for n in ("train", "dev", "test")}
    )
    download = Download(f"{server.url}/sst.zip", hashlib.sha256(path.read_bytes()).hexdigest())
    for name in ("sst5", "sst2"):
        serve(server, monkeypatch, name, download, 3)
    assert [example.label for example in load("sst5", "dev")] == ["4", "2", "1"]
    assert [(e.label, e.text.tags) for e in load("sst2", "test")] == [
        ("positive", ("neutral", "positive", "positive")),
        ("negative", ("neutral", "negative", "negative")),
    ]
    assert server.requests == ["/sst.zip"]


@pytest.mark.parametrize(("name", "split"), [("sst5", "test"), ("trec", "train"), ("trec", "test")])
def test_the_second_address_serves_when_the_first_fails(server, cache, name, split):
    [file] = BENCHMARKS[name].splits[split]
    [mirror] = file.download.mirrors
    assert (mirror.name, mirror.checksum) == (file.download.name, file.download.checksum)
    host, mirror_host = (urlsplit(copy.url).hostname for copy in (file.download, mirror))
    assert host != mirror_host

    # Each host becomes a folder of the loopback server, and only the second has the file.
    (server.root / mirror_host).mkdir()
    (server.root / mirror_host / mirror.name).write_bytes(b"data")
    paths = [f"/{folder}/{mirror.name}" for folder in (host, mirror_host)]
    download = Download(server.url + paths[0], hashlib.sha256(b"data").hexdigest())
    assert download.also_at(server.url + paths[1]).fetch("").read_bytes() == b"data"
    assert server.requests == paths


def test_train_all_comes_gzipped_from_trecqas_archive_with_its_trees(server, cache, monkeypatch):
    def sentence(tag, words):
        return f"<{tag}>\n{words}\nX\tY\nSUB\tROOT\n2\t0\n-\t-\n</{tag}>\n"

    sentences = {"question": "Who\twon", "positive": "Ann\twon", "negative": "-LRB-\t<b>"}
    content = "".join(sentence(*item) for item in sentences.items()).encode()
    with tarfile.open(server.root / "qa.tar.bz2", "w:bz2") as archive:
        for [file] in BENCHMARKS["trecqa_all"].splits.values():
            packed = gzip.compress(content) if file.name.endswith(".gz") else content
            member = tarfile.TarInfo(f"{file.inside}/{file.name}")
            member.size = len(packed)
            archive.addfile(member, io.BytesIO(packed))
    md5 = hashlib.md5((server.root / "qa.tar.bz2").read_bytes()).hexdigest()
    serve(server, monkeypatch, "trecqa_all", Download(f"{server.url}/qa.tar.bz2", md5, "md5"), 21)

    right, wrong = load("trecqa_all", roles=("query", "candidate"))
    assert right.text == wrong.text == Tree(["Who", "won"], [1, -1], ["SUB", "ROOT"], "XY")
    assert [(e.texts[1].words, e.label) for e in (right, wrong)] == [
        (("Ann", "won"), "1"),
        (("(", "<b>"), "0"),
    ]


def test_quoras_quoted_and_empty_questions(cache, monkeypatch, tmp_path):
    monkeypatch.setenv("DEPCNN_DATA_DIR", str(tmp_path))
    (tmp_path / "quora").mkdir()
    (tmp_path / "quora" / "quora_duplicate_questions.tsv").write_text(
        'id\tquestion1\tquestion2\tis_duplicate\n0\t"A ""b""\nc?"\tn/a\t1\n1\tWhy?\t\t0\n'
    )
    [example] = load("quora", roles=("text1", "text2"))
    assert (example.texts, example.label) == (('A "b"\nc?', "n/a"), "1")
    with pytest.raises(UserError, match="holds pairs"):
        load("quora")


def test_a_set_with_no_download_says_where_to_put_it(cache):
    with pytest.raises(UserError, match=r"by hand; put KUAKE-QIC_train\.json in \$DEPCNN_DATA_DIR"):
        load("kuake_qic")


@pytest.mark.parametrize("fault", ["interrupted", "flipped byte", "web page"])
def test_a_bad_download_without_a_published_hash_never_counts(server, cache, monkeypatch, fault):
    members = {"data/mpqa/mpqa.neg": "a loss\n", "data/mpqa/mpqa.pos": "a win\n"}
    path = write_zip(server.root / "all.zip", members)
    whole = path.read_bytes()
    serve(server, monkeypatch, "mpqa", Download(f"{server.url}/all.zip", None), 1)
    if fault == "interrupted":
        server.cut.add("/all.zip")
    else:
        path.write_bytes(whole.replace(b"win", b"sin") if fault == "flipped byte" else b"<html>")
    with pytest.raises(UserError, match=r"cannot download .*\$DEPCNN_DATA_DIR/mpqa"):
        load("mpqa")

    server.cut.clear()
    path.write_bytes(whole)
    found = [(example.text, example.label) for example in load("mpqa")]
    assert found == [(("a", "loss"), "negative"), (("a", "win"), "positive")]


def test_local_files_come_first_and_are_checked(server, cache, monkeypatch, tmp_path):
    serve(server, monkeypatch, "cr", Download(f"{server.url}/none.zip", None), 2)
    monkeypatch.setenv("DEPCNN_DATA_DIR", str(tmp_path))
    (tmp_path / "cr").mkdir()
    (tmp_path / "cr" / "custrev.neg").write_text("bad\n\n")
    (tmp_path / "cr" / "custrev.pos").write_text("good\nfine\n")
    assert [example.text for example in load("cr")] == [("bad",), ("good",), ("fine",)]
    (tmp_path / "cr" / "custrev.pos").write_text("good\n")
    with pytest.raises(UserError, match=r"has 1 lines of custrev\.pos, and the original has 2"):
        load("cr")


def test_another_tfds_data_set_is_read_by_its_columns(cache):
    import tensorflow_datasets as tfds

    class TinyTickets(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            features = {"body": tfds.features.Text(), "team": tfds.features.ClassLabel(names="ab")}
            features = tfds.features.FeaturesDict(features)
            return tfds.core.DatasetInfo(builder=self, features=features, disable_shuffling=True)

        def _split_generators(self, dl_manager):
            return {"train": self._generate_examples()}

        def _generate_examples(self):
            yield from enumerate([{"body": "café", "team": 1}, {"body": "hidden", "team": -1}])

    [example] = load_examples(
        "tfds:tiny_tickets", "train", Layout(renamed={"text": "body", "label": "team"})
    )
    assert (example.text, example.label) == ("café", "b")
    with pytest.raises(UserError, match="has the features"):
        load("tiny_tickets")
    with pytest.raises(UserError, match="has no validation split"):
        load("tiny_tickets", "dev")
