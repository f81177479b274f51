import functools
import importlib.metadata
import json
import shutil
import sys
import zipfile
from pathlib import Path

import pytest
from helpers import questions, small_config

import depcnn_jax as dj
from depcnn_jax import Tree, UserError, migrations, parse
from depcnn_jax.experiments.config.checks import run_settings
from depcnn_jax.experiments.fitting.inputs import Inputs
from depcnn_jax.inputs.parsers import get_parser
from depcnn_jax.inputs.parsers.spacy_parser import SpacyParser
from depcnn_jax.inputs.parsers.stanza_parser import StanzaParser
from depcnn_jax.inputs.text.brackets import read_brackets
from depcnn_jax.support.storage import files_digest


def test_chain_splits_words_as_treebanks_do():
    [tree] = parse(["Don't, it's 你好🙂 हिन्दी"], "chain")
    assert tree.words == ("Do", "n't", ",", "it", "'s", "你", "好", "🙂", "हिन्दी")
    assert tree.depths == tuple(range(1, 10))


def test_given_trees_are_kept_and_their_words_normalised():
    [tree] = parse([Tree(["cafe\u0301", "a\u00a0b"], [1, -1], ["x", "y"])], "given")
    assert tree == Tree(["café", "a b"], [1, -1], ["x", "y"])
    [tree] = parse(["(S a b)"], "given", "constituency")
    assert (tree.words, tree.parents) == (("a", "", "b"), (1, -1, 1))


@pytest.mark.parametrize(
    ("text", "parser", "kind", "message"),
    [
        ("plain", "given", "dependency", "has no tree; use a CoNLL-U file"),
        ("plain", "given", "constituency", "has no tree; .*stanza:en.*bracketed"),
        (Tree("ab", [-1, 0]), "given", "constituency", "another kind of tree"),
        (Tree(["", "a", "b"], [-1, 0, 0]), "given", "constituency", "another kind of tree"),
        (Tree(["a", "", "b"], [1, -1, 1]), "given", "dependency", "another kind of tree"),
        ("plain", "chain", "constituency", "no constituency trees.*stanza:en.*given"),
        ("plain", "stanza", "dependency", "unknown parser"),
        ("plain", "spacy:xx_none", "dependency", "-m spacy download xx_none"),
        ("plain", "stanza:/no/such/en", "dependency", "holds no Stanza pipeline"),
    ],
)
def test_a_parser_that_cannot_serve_names_the_alternatives(text, parser, kind, message):
    with pytest.raises(UserError, match=message):
        parse([text], parser, kind)


def test_spacy_gives_the_known_tree(spacy_model):
    one, two = parse(["The cat sat.", "The cat sat. The dog barked."], spacy_model)
    assert (one.parents, one.relations) == ((1, 2, -1, 2), ("det", "nsubj", "ROOT", "punct"))
    assert two.parents == (1, 2, -1, 2, 5, 6, -1, 6)


@pytest.mark.parametrize("fixture", ["spacy_model", "stanza_model"])
def test_given_words_stay_one_sentence_and_rows_stay_aligned(request, fixture):
    words = ["It's", "1 000", ".", "Who", "knows", "?"]
    texts = ["", words, "Why do cats purr?", " ", "Why do\n\ncats purr?", ["word"]]
    trees = parse(texts, request.getfixturevalue(fixture))
    assert list(trees[1].words) == words and trees[1].parents.count(-1) == 1
    assert ["".join(tree.words) for tree in trees[2:]] == [
        "Whydocatspurr?",
        "",
        "Whydocatspurr?",
        "word",
    ]
    assert trees[0].words == ()


def test_what_would_take_quadratic_time_is_parsed_in_pieces(spacy_model, stanza_model):
    [run] = parse(["a" * 700], spacy_model)
    assert list(map(len, run.words)) == [300, 300, 100]
    [sentence] = parse([["word"] * 450], stanza_model)
    assert [node // 200 for node, head in enumerate(sentence.parents) if head < 0] == [0, 1, 2]


def test_stanzas_trees_are_those_of_stanza_itself(stanza_model):
    import stanza

    root = str(Path(stanza_model.removeprefix("stanza:")).parent)
    pipeline = stanza.Pipeline("en", root, download_method=None, logging_level="ERROR")
    text = "Who painted the mural? Where is the nearest pharmacy?"
    first, second = pipeline(text).sentences
    heads = [word.head - 1 for word in first.words]
    heads += [word.head - 1 + len(first.words) if word.head else -1 for word in second.words]
    [tree] = parse([text], stanza_model)
    assert list(tree.parents) == heads
    assert list(tree.relations) == [word.deprel for word in [*first.words, *second.words]]

    [binary] = parse([text], stanza_model, "constituency")
    assert binary.is_a("constituency")
    assert (binary.tokens, binary.parents.count(-1)) == (tree.words, 2)


def test_stanzas_constituency_trees_keep_given_words(stanza_model):
    words = ("8 1/2", "(", "-LRB-", "a\\/b")
    assert parse([words], stanza_model, "constituency")[0].tokens == words


def test_a_stanza_pipeline_without_constituency_is_refused_unloaded(tmp_path):
    (tmp_path / "en" / "tokenize").mkdir(parents=True)
    (tmp_path / "resources.json").write_text('{"en": {"depparse": {}}}')
    with pytest.raises(UserError, match=r"gives no constituency trees; .*bracketed trees"):
        dj.prepare(small_config({"parser": f"stanza:{tmp_path}/en"}, "ctbcnn"))
    (tmp_path / "resources.json").write_text("<html>")
    with pytest.raises(UserError, match=r"resources\.json is damaged"):
        dj.prepare(small_config({"parser": f"stanza:{tmp_path}/en"}))


def test_cached_parses_outlive_a_prepared_parsers_folder(
    stanza_model, cache, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(Path(stanza_model.removeprefix("stanza:")).parent, "models")
    trees = parse(["Why not?"], "stanza:models/en")
    dj.prepare(small_config({"parser": "stanza:models/en"}))
    shutil.rmtree("models")
    assert parse(["Why not?"], "stanza:models/en") == trees
    with pytest.raises(UserError, match="holds no Stanza pipeline"):
        parse(["A new text"], "stanza:models/en")


def test_ctbcnn_trains_on_stanzas_trees_and_predicts_raw_text(stanza_model, tmp_path):
    changes = {"parser": stanza_model, "train.epochs": 8, "model.embedding_dropout": 0.0}
    dj.train_and_evaluate(small_config(changes, "ctbcnn"), tmp_path)
    why, empty = dj.load(tmp_path).predict(["Why do owls (and bats) hunt at night?", ""])
    assert (why["prediction"], empty["prediction"]) == ("reason", None)


def serve_stanza(model, server, monkeypatch, without=""):
    """Has Stanza download from the server, which gets a pipeline but for one package."""
    import stanza
    from stanza.resources import common

    local = functools.partial(common.download_resources_json, resources_url=server.url)
    monkeypatch.setattr(common, "download_resources_json", local)
    folder = Path(model.removeprefix("stanza:"))
    shutil.copytree(folder, server.root / "en")
    resources = json.loads((folder.parent / "resources.json").read_text())
    resources["url"] = server.url + "/{lang}/{filename}"
    resources["en"]["packages"].pop(without, None)
    index = server.root / f"resources_{stanza.__resources_version__}.json"
    index.write_text(json.dumps(resources))
    return resources


def test_stanza_downloads_a_language_once_and_survives_a_broken_download(
    stanza_model, server, cache, monkeypatch
):
    def parse_afresh(*parser):
        shutil.rmtree(cache / "parses", ignore_errors=True)
        return parse(["Why do cats purr?"], *parser)

    wanted = parse_afresh(stanza_model)
    serve_stanza(stanza_model, server, monkeypatch)
    server.cut.add("/en/pos/small.pt")
    with pytest.raises(UserError, match="cannot load stanza:en"):
        parse_afresh()
    server.cut.clear()
    assert parse_afresh() == wanted and "/en/pos/small.pt" in server.requests
    server.requests.clear()
    assert parse_afresh() == wanted and server.requests == []


def test_a_stale_index_is_refreshed_for_a_language_with_no_fast_package(
    stanza_model, server, cache, monkeypatch
):
    resources = serve_stanza(stanza_model, server, monkeypatch, without="default_fast")
    monkeypatch.setenv("STANZA_RESOURCES_DIR", str(cache))
    cache.mkdir()
    resources["en"]["pos"]["small"]["md5"] = "that of a model which has been replaced"
    (cache / "resources.json").write_text(stale := json.dumps(resources))
    assert parse(["Who knows?"], "stanza:en") == parse(["Who knows?"], stanza_model)
    assert (cache / "resources.json").read_text() == stale  # Other languages keep their models.


def test_runs_of_the_first_release_know_stanza_as_they_did(stanza_model, cache, monkeypatch):
    folder = Path(stanza_model.removeprefix("stanza:"))
    files = files_digest([folder.parent / "resources.json", *folder.glob("*/*.pt")])
    today = Inputs(run_settings(small_config({"parser": stanza_model}))).identities
    first = f"stanza {importlib.metadata.version('stanza')} en {files}"
    assert first != today["parser"]

    get_parser(stanza_model).record()
    monkeypatch.setitem(sys.modules, "stanza", None)
    assert get_parser(stanza_model).identity == today["parser"]  # As on a node without Stanza.
    assert migrations.input_identities(today, stanza_model, 1) == today | {"parser": first}
    assert migrations.input_identities(today, stanza_model, 2) == today


@pytest.fixture
def parsed(monkeypatch, cache):
    """Collects the batches that Stanza is given; adding None interrupts the next but one."""
    batches, original = [], StanzaParser._parse_batch

    def spy(self, sentences):
        if batches[:1] == [None] and len(batches) == 2:
            raise KeyboardInterrupt
        batches.append(list(sentences))
        return original(self, sentences)

    monkeypatch.setattr(StanzaParser, "_parse_batch", spy)
    return batches


def test_an_interrupted_run_goes_on_and_a_second_parses_nothing(stanza_model, parsed, monkeypatch):
    monkeypatch.setattr("depcnn_jax.inputs.text.chunks.CHUNK_CHARACTERS", 300)
    texts = [" ".join(question.text.words) for question in questions()[:20]]
    parsed.append(None)
    with pytest.raises(KeyboardInterrupt):
        parse(texts, stanza_model)
    del parsed[0]
    trees = parse(texts + texts, stanza_model)
    assert len(parsed) > 2 and [text for batch in parsed for text in batch] == texts

    parsed.clear()
    assert parse(["New?", *texts[::-1]], stanza_model)[1:] == trees[:20][::-1]
    assert parsed == [["New?"]]


def test_a_damaged_cache_or_another_model_means_parsing_again(
    stanza_model, parsed, cache, tmp_path
):
    shutil.copytree(Path(stanza_model.removeprefix("stanza:")).parent, tmp_path / "copy")
    copy = f"stanza:{tmp_path / 'copy' / 'en'}"
    assert parse(["Why?"], stanza_model) == parse(["Why?"], copy) and len(parsed) == 1
    [shard] = cache.glob("parses/*/*.zip")
    shard.write_bytes(shard.read_bytes()[:40])
    parse(["Why?"], copy)
    assert len(parsed) == 2
    index = json.loads((tmp_path / "copy" / "resources.json").read_text())
    (tmp_path / "copy" / "resources.json").write_text(json.dumps(index | {"fr": {}}))
    (tmp_path / "copy" / "en" / "constituency" / "small.pt").write_text("not used")
    parse(["Why?"], copy)
    assert len(parsed) == 2
    with zipfile.ZipFile(tmp_path / "copy" / "en" / "pos" / "small.pt", "a") as model:
        model.comment = b"retrained"
    parse(["Why?"], copy)
    assert len(parsed) == 3


def test_after_prepare_training_needs_neither_parser_nor_vectors(
    spacy_model, tmp_path, monkeypatch
):
    config = small_config(
        {"parser": spacy_model, "vectors": spacy_model, "model.embedding": "static"}
    )
    assert dj.prepare(config) == {"train": 360, "dev": 0, "test": 0}

    def uninstalled(*_):
        raise UserError("spacy is not installed")

    monkeypatch.setattr("depcnn_jax.inputs.parsers.spacy_parser.require", uninstalled)
    monkeypatch.setattr(SpacyParser, "_parse_batch", uninstalled)
    assert dj.train_and_evaluate(config, tmp_path)["test"]["accuracy"] > 0.7


def test_spacy_gives_binary_trees_in_the_order_of_the_texts(spacy_model):
    long, short = parse(["The old cat sleeps.", "Hi"], spacy_model, "constituency")
    assert long.parents == read_brackets("(x (x (x The (x old cat)) sleeps) .)").parents
    assert short.words == ("Hi",)
