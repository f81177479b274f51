"""Contextual vectors, from tiny transformers with random weights and real kinds of tokenizer."""

import os
import pickle
import shutil
import sys
import types

import numpy as np
import pytest
import torch
import transformers
from helpers import awkward_trees, probabilities, questions, small_config
from numpy.testing import assert_allclose
from tiny_transformers import DIM, WINDOW, as_sentence_encoder, save_tiny

import depcnn_jax as dj
from depcnn_jax.inputs.embedders import torch_transformer
from depcnn_jax.inputs.embedders.catalog import open_embedder
from depcnn_jax.inputs.rare_words import without_rare_words
from depcnn_jax.settings import ModelSettings, TransformerSettings
from depcnn_jax.support.storage import read_json, read_json_lines, write_json
from depcnn_jax.tasks import TASKS

ODD = ("Where", "unbelievably", "[SEP]", "</s>", "café", "🙂", "\ufffd", "猫狗", "n't", "?")


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    kinds = {"wordpiece": "bert", "byte_level": "roberta", "byte_level_decoder": "gpt2"}
    return {
        name: save_tiny(tmp_path_factory.mktemp(name), family, noise=0.02, num_hidden_layers=1)
        for name, family in kinds.items()
    }


def opened(folder, reads="words", **options):
    return open_embedder(f"hf:{folder}", transformer=TransformerSettings(reads=reads, **options))


def states_of(embedder, *texts):
    found = embedder.states([dj.Tree.chain(text) for text in texts])
    return found if len(texts) > 1 else found[0]


def by_hand(folder, words):
    """Splits each word alone, slides the window, and averages each word's pieces."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModel.from_pretrained(folder).eval()
    plain = {"add_special_tokens": False, "split_special_tokens": True}
    pieces = [(n, p) for n, word in enumerate(words) for p in tokenizer.encode(" " + word, **plain)]
    ends = tokenizer.encode("")
    room, start, found = WINDOW - len(ends), 0, [[] for _ in words]
    while True:
        window = pieces[start : start + room]
        ids = torch.tensor([ends[:1] + [piece for _, piece in window] + ends[1:]])
        states = model(ids).last_hidden_state[0, len(ends[:1]) :].detach().numpy()
        for (word, _), state in zip(window, states, strict=False):
            found[word].append(state)
        if start + room >= len(pieces):
            return [np.mean(states, 0) if states else np.zeros(DIM) for states in found]
        start += room - WINDOW // 4


@pytest.mark.parametrize("kind", ["wordpiece", "byte_level", "byte_level_decoder"])
def test_a_word_gets_the_mean_of_its_pieces_however_long_the_text(folders, kind, cache):
    long = tuple(word for question in questions()[:20] for word in question.text.words)
    texts = [("Why",), ODD, long, ("x" * 70, "y"), ODD[::-1], ("\ufffd",)]
    assert len(long) > 4 * WINDOW
    for text, states in zip(texts, states_of(opened(folders[kind]), *texts), strict=True):
        assert_allclose(states, by_hand(folders[kind], text), atol=1e-5)


@pytest.mark.parametrize(
    "name",
    [
        "google-bert/bert-base-cased",
        "google-t5/t5-small",
        "openai-community/gpt2",
    ],
)
def test_words_get_the_pieces_of_running_text_from_real_tokenizers(name):
    if not os.environ.get("DEPCNN_TEST_ALL"):
        pytest.skip("it downloads a tokenizer; set DEPCNN_TEST_ALL")
    words = ["The", "naïve", "reviewer", "didn't", "mind", "3.5", "stars", "!"]
    split = transformers.AutoTokenizer.from_pretrained(name, add_prefix_space=True)
    space = torch_transformer._space_before_words(split)
    found = split([space + word for word in words], is_split_into_words=True)["input_ids"]
    assert found == transformers.AutoTokenizer.from_pretrained(name).encode(" " + " ".join(words))


def test_a_generic_tokenizer_gets_its_spaces_unless_it_is_to_get_bare_words(
    folders, cache, tmp_path
):
    folder = shutil.copytree(folders["byte_level"], tmp_path / "generic")
    options = read_json(folder / "tokenizer_config.json")  # As ModernBERT's has it.
    write_json(folder / "tokenizer_config.json", options | {"tokenizer_class": "TokenizersBackend"})
    write_json(folder / "config.json", read_json(folder / "config.json") | {"model_type": "bert"})
    text, embedder = ("Where", "is", "the", "cat"), opened(folder)
    old = states_of(opened(folder, "bare_words"), text)
    assert_allclose(new := states_of(embedder, text), by_hand(folder, text), atol=1e-5)
    assert np.abs(old - new).max() > 0.1

    embedder.save(tmp_path)
    assert_allclose(states_of(type(embedder).load(tmp_path, DIM), text), new, atol=1e-5)
    write_json(tmp_path / "transformer" / "sizes.json", {"dim": DIM, "window": WINDOW})  # Format 1.
    assert_allclose(states_of(type(embedder).load(tmp_path, DIM), text), old, atol=1e-5)


@pytest.mark.parametrize("prompt", ["auto", "query: ", "by_name"])
def test_it_reads_its_prompt_and_so_does_its_saved_model(folders, prompt, cache, tmp_path):
    folder, text = shutil.copytree(folders["wordpiece"], tmp_path / "my-e5-small"), ("Why", "not")
    if prompt == "auto":
        as_sentence_encoder(folder, {"pooling_mode": "mean"}, WINDOW)
        write_json(folder / "config_sentence_transformers.json", {"prompts": {"query": "query: "}})
    (embedder := opened(folder, prompt=prompt)).save(tmp_path)
    for each in (embedder, type(embedder).load(tmp_path, DIM)):
        assert_allclose(
            states_of(each, text), by_hand(folder, ("query", ":", *text))[2:], atol=1e-5
        )
    plain = opened(folder, prompt="" if prompt == "auto" else "auto")
    assert_allclose(states_of(plain, text), by_hand(folder, text), atol=1e-5)


def test_a_model_with_no_limit_on_its_length_takes_the_tokenizers(folders, cache, tmp_path):
    (tokenizer := transformers.AutoTokenizer.from_pretrained(folders["wordpiece"])).save_pretrained(
        tmp_path
    )
    config = transformers.XLNetConfig(
        vocab_size=len(tokenizer), d_model=DIM, n_layer=1, n_head=2, d_inner=8
    )
    assert config.max_position_embeddings == -1
    transformers.AutoModel.from_config(config).save_pretrained(tmp_path)
    text = tuple(word for question in questions()[:5] for word in question.text.words)
    assert_allclose(states_of(opened(tmp_path), text), by_hand(tmp_path, text), atol=1e-5)


@pytest.mark.parametrize("kind", ["dependency", "constituency"])
def test_each_node_gets_its_own_state_from_the_uncut_text(folders, kind):
    trees = [*awkward_trees(kind) * 2, dj.Tree((), ())]
    vocabulary = dj.Vocabulary.fit(trees, f"hf:{folders['wordpiece']}")
    corpus = dj.Corpus.encode(trees, vocabulary, max_length=4)
    assert len(corpus.vectors) == 1 + sum(min(len(t), 4) for t in {t.tokens for t in trees})
    states = vocabulary.embedder.states(trees)
    for number, tree in enumerate(trees):
        rows = corpus.vector_rows[corpus.bounds[number] : corpus.bounds[number + 1]]
        is_word = np.array([bool(word) for word in tree.words[: len(rows)]], bool)
        assert_allclose(corpus.vectors[rows[is_word]], states[number][:4])
        assert not corpus.vectors[rows[~is_word]].any()
        assert [vocabulary.words[i] for i in corpus.words[rows]] == [*tree.words[: len(rows)]]
    copy = pickle.loads(pickle.dumps(vocabulary))
    assert_allclose(copy.lookup(["w1"])[1], by_hand(folders["wordpiece"], ["w1"]), atol=1e-5)


def test_a_stored_mean_leaves_out_the_states_of_a_single_texts_words(folders):
    trees = [(dj.Tree.chain(tuple(text.split())),) for text in ("who is there", "who is that here")]
    vocabulary = dj.Vocabulary.blank(open_embedder(f"hf:{folders['byte_level_decoder']}"), 0)
    texts = TASKS["classify"]().preprocessor(ModelSettings(), vocabulary).read(trees)
    [corpus] = texts.dataset.corpora
    shared = corpus.vectors[corpus.vector_rows[np.array([[0, 1], [3, 4]])]].sum(1)
    wanted = shared / np.linalg.norm(shared, axis=1, keepdims=True)
    np.testing.assert_allclose(without_rare_words(texts).mean_vectors[:, 0], wanted, atol=1e-6)


@pytest.mark.parametrize("kind", ["byte_level", "byte_level_decoder"])
def test_a_prepared_run_needs_no_transformer_and_its_model_holds_one(
    kind, folders, cache, tmp_path, monkeypatch
):
    source = shutil.copytree(folders[kind], tmp_path / "source")
    changes = {"vectors": f"hf:{source}", "model.embedding": "static", "parser": "chain"}
    config = small_config(changes | {"train.epochs": 8}, "dtbcnn")
    config.model.update(embedding_dropout=0.0, dropout=0.0)
    dj.prepare(config)
    shutil.rmtree(source)
    with monkeypatch.context() as bare:
        bare.setitem(sys.modules, "transformers", None)
        metrics = dj.train_and_evaluate(config, tmp_path / "run")
        if kind == "byte_level":  # It runs in Flax.
            assert dj.load(tmp_path / "run").predict(["Why?"])[0]["prediction"]
        else:
            with pytest.raises(dj.UserError, match="pip install transformers torch"):
                dj.load(tmp_path / "run")
    assert metrics["test"]["accuracy"] > 0.33  # Chance is 1/6.

    shutil.rmtree(cache)
    model = dj.load(shutil.move(tmp_path / "run" / "model", tmp_path / "moved"))
    saved = read_json_lines(tmp_path / "run" / "predictions.jsonl")
    found = model.predict([row["text"].split() for row in saved] + [""])
    assert_allclose(probabilities(found[:-1]), probabilities(saved), atol=1e-5)
    assert found[-1]["prediction"] is None and not [*cache.glob("states/*/*")]

    next((tmp_path / "moved").glob("*transformer/*.safetensors")).unlink()
    with pytest.raises(dj.UserError, match="copy the whole folder again"):
        dj.load(tmp_path / "moved").predict(["Why?"])


def test_what_cannot_serve_is_refused(folders, cache, tmp_path, monkeypatch):
    with pytest.raises(dj.UserError, match=r"no config\.json in"):
        opened(tmp_path)
    with pytest.raises(dj.UserError, match="check the name"):
        open_embedder("hf:no/such/folder")
    (tmp_path / "config.json").write_text('{"model_type": "unheard_of"}')
    with pytest.raises(dj.UserError, match="cannot read hf:"):
        opened(tmp_path)

    small = types.SimpleNamespace(total=1000)
    monkeypatch.setattr("psutil.virtual_memory", lambda: small)
    with pytest.raises(dj.UserError, match="vectors of 10 words need"):
        states_of(opened(folders["wordpiece"]), ODD, ODD)
