"""From typed text to packed pieces: alignment, windows, pairs and packing."""

import itertools
import os

import numpy as np
import pytest
import transformers as hf
from helpers import questions
from numpy.testing import assert_allclose
from tiny_transformers import FAMILIES, WINDOW, _tokenizer, save_tiny
from tokenizers import Tokenizer

import depcnn_jax as dj
from depcnn_jax.inputs.parsers import parser_for
from depcnn_jax.inputs.text.alignment import spans_in
from depcnn_jax.inputs.text.passages import passage
from depcnn_jax.settings import ModelSettings
from depcnn_jax.transformer.pieces import Shape
from depcnn_jax.transformer.tokenizing import Passage, PieceTokenizer


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_tiny(tmp_path_factory.mktemp("tiny"), num_hidden_layers=1)


@pytest.fixture(scope="module")
def tiny(folder):
    return dj.load_transformer(str(folder))


def id_lists(sequences):
    ids = sequences.ids[sequences.vector_rows].tolist()
    return [ids[start:end] for start, end in itertools.pairwise(sequences.bounds)]


def typed_words(text, words):
    return [text[start:end] for start, end in spans_in(text, words)]


@pytest.mark.parametrize(
    ("text", "words", "wanted"),
    [
        ("ISN'T it?", "is n't it ?", "IS N'T it ?"),
        ("İyi Straße, ok", "i̇yi strasse , ok", "İyi Straße , ok"),
        ("my crad si lost", "my card is lost", "my crad si lost"),
        ("Vou ao mercado do Rio", "Vou a o mercado de o Rio", "Vou a o mercado do do Rio"),
        (
            "Il va au marché du port",
            "Il va à le marché de le port",
            "Il va au au marché du du port",
        ),
        ("Er ist im Haus", "Er ist in dem Haus", "Er ist im im Haus"),
        ("Ich gehe zum", "Ich gehe zu dem", "Ich gehe zu m"),
        ("我的卡", "我 的 卡", "我 的 卡"),
    ],
)
def test_each_word_is_found_where_it_was_typed(text, words, wanted):
    assert typed_words(text, words.split()) == wanted.split()


def test_the_text_keeps_its_case_and_spacing_where_the_words_do_not():
    parser = parser_for("chain", "dependency", ModelSettings(plain_spelling=True, lowercase=True))
    typed, listed = parser.parse(
        ["  Why  isn’t (my) Card OK?", ["Why", "is", "n't", "(", "it", ")"]]
    )
    assert typed.words == ("why", "is", "n't", "(", "my", ")", "card", "ok", "?")
    assert (passage(typed).text, passage(listed).text) == (
        "Why isn't (my) Card OK?",
        "Why isn't (it)",
    )
    assert passage(typed, max_words=2) == Passage("Why is", [(0, 3), (4, 6)])
    binary = dj.Tree(["Go", "", "home"], [1, -1, 1])
    assert passage(binary) == Passage("Go home", [(0, 2), (0, 0), (3, 7)])


@pytest.mark.parametrize("name", ["FacebookAI/roberta-base", "FacebookAI/xlm-roberta-base"])
def test_real_tokenizers_read_the_running_text_and_every_word_has_its_pieces(name):
    if not os.environ.get("DEPCNN_TEST_ALL"):
        pytest.skip("it downloads a tokenizer; set DEPCNN_TEST_ALL")
    theirs, text = Tokenizer.from_pretrained(name), "Why isn't the naïve 猫狗 here? 🙂"
    [tree] = dj.parse([text], "chain")
    wanted = theirs.encode(text, "No.")
    examples = [[passage(tree), Passage("No.")]]
    ours = PieceTokenizer(theirs, 64).sequences(examples, np.zeros((300_000, 0)), joint=True)
    assert id_lists(ours) == [wanted.ids]
    for number, word in enumerate(tree.words):
        pieces = ours.links[ours.links[:, 2] == number, 0]
        spelt = theirs.decode([wanted.ids[piece] for piece in pieces]).strip()
        assert word in spelt and len(spelt) <= len(word) + 2


def test_a_text_that_names_a_special_piece_is_only_text(tiny, folder):
    tokenizer = hf.AutoTokenizer.from_pretrained(folder)
    [ids] = id_lists(tiny.tokenizer.sequences([[Passage("who [SEP] is")]], tiny.table))
    assert ids.count(tokenizer.sep_token_id) == 1 and len(ids) > 5


@pytest.mark.parametrize("lengths", [(70,), (3, 70), (70, 3), (40, 70), (10, 11), (10, 12)])
def test_no_piece_of_a_long_text_or_pair_is_dropped(tiny, lengths):
    texts = [" ".join(["who"] * length) for length in lengths]
    trees = dj.parse(texts, "chain")
    sequences = tiny.tokenizer.sequences([list(map(passage, trees))], tiny.table, joint=True)
    sizes = np.diff(sequences.bounds)
    assert sizes.max() == WINDOW and (len(sizes) == 1) == (lengths == (10, 11))
    read = {(side, word) for _, side, word in sequences.links.tolist()}
    assert read == {(side, word) for side, length in enumerate(lengths) for word in range(length)}
    if 3 in lengths:  # The short text stands whole beside each window.
        assert (sequences.links[:, 1] == lengths.index(3)).sum() == 3 * len(sizes)


def test_a_word_and_a_text_get_the_mean_over_all_their_windows(tiny, folder):
    words = [word for question in questions()[:6] for word in question.text.words]
    [tree] = dj.parse([" ".join(words)], "chain")
    tokenizer, model = (
        hf.AutoTokenizer.from_pretrained(folder),
        hf.AutoModel.from_pretrained(folder),
    )
    encoded = tokenizer(tree.text, add_special_tokens=False, return_offsets_mapping=True)
    ids, room = encoded["input_ids"], WINDOW - 2
    everything, by_word = [], [[] for _ in tree.words]
    for start in [*range(0, len(ids) - room, room - room // 4), len(ids) - room]:
        window = [tokenizer.cls_token_id, *ids[start : start + room], tokenizer.sep_token_id]
        states = model(model.dummy_inputs["input_ids"].new([window]))[0][0].detach().numpy()
        everything += list(states)
        for state, (first, last) in zip(
            states[1:-1], encoded["offset_mapping"][start:], strict=False
        ):
            for found, (begin, end) in zip(by_word, passage(tree).spans, strict=True):
                found += [state] * (first < end and begin < last)
    assert len(everything) > 2 * WINDOW
    short = dj.Tree(["Why"], [-1])
    _, states = tiny.word_states([passage(short), passage(tree)])
    assert_allclose(states, [np.mean(found, 0) for found in by_word], atol=1e-5)
    assert_allclose(tiny.embed(["Why", tree.text])[1], np.mean(everything, 0), atol=1e-5)


def test_packing_keeps_every_sequence_whole_and_wastes_little(tiny):
    rng, texts = np.random.default_rng(0), [" ".join(q.text.words) for q in questions()]
    examples = [[Passage(text)] for text in [*texts, "", " ".join(texts[:150])]]
    sequences = tiny.tokenizer.sequences(examples, tiny.table)
    wanted, seen, room = id_lists(sequences), [], 0
    for picks, shape in sequences.in_order():
        pieces = sequences.batch(picks, [shape])
        room += pieces.segments.size
        for segment in range(pieces.segments.max() + 1):
            [row], is_its = (
                np.flatnonzero((pieces.segments == segment).any(1)),
                pieces.segments == segment,
            )
            assert pieces.positions[row, is_its[row]].tolist() == list(range(is_its.sum()))
            [text] = set(pieces.texts[is_its])
            seen.append((picks[text], sequences.ids[pieces.vector_rows[is_its]].tolist()))
    owners = np.repeat(range(len(examples)), np.diff(sequences.example_bounds))
    assert seen == list(zip(owners, wanted, strict=True))
    assert room < 1.4 * sequences.lengths.sum()  # The last calls are nearly empty.

    picks = rng.permutation(len(texts)).reshape(-1, 36)
    shape = sequences.least_shape(picks)
    assert sequences.batch(picks, [Shape(1, 8), shape]).segments.shape == (10, *shape)
    assert shape.pieces < 1.08 * sequences.lengths[picks].sum(1).max()


@pytest.mark.parametrize("family", ["bert", "roberta", "xlm-roberta", "camembert"])
def test_a_tiny_tokenizer_is_the_same_each_time(family):
    first, second = (_tokenizer.__wrapped__(FAMILIES[family][0]) for _ in range(2))
    assert first.backend_tokenizer.to_str() == second.backend_tokenizer.to_str()
    assert len(first.tokenize(" Where is")) == 2 < len(first.tokenize(" unheardof"))
