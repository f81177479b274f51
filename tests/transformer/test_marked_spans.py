"""A transformer that reads marked spans: its markers, its window, its head, and what it learns."""

import jax
import numpy as np
import pytest
from helpers import probabilities, write_csv
from numpy.testing import assert_allclose
from tiny_transformers import DIM, FAMILIES, save_tiny
from tokenizers import Tokenizer

import depcnn_jax as dj
from depcnn_jax.inputs.parsers import parser_for
from depcnn_jax.inputs.text.passages import passage
from depcnn_jax.settings import ModelSettings
from depcnn_jax.transformer.markers import Tokenized, with_markers

KINDS = {"fruit": ["apple", "pear", "plum"], "tool": ["saw", "drill", "nail"]}
KINDS |= {"pet": ["cat", "dog", "bird"]}
WINDOW = 24


def rows_of(spans, sentences, seed):
    """Each sentence has a word of each kind, and a row for each, so only the marks tell labels."""
    rng, rows = np.random.default_rng(seed), []
    for _ in range(sentences):
        kinds = rng.permutation(list(KINDS)).tolist()
        words = [rng.choice(KINDS[kind]) for kind in kinds]
        joins = rng.choice(["and", "or", "by", "with"], 2)
        for first, kind in enumerate(kinds):
            tagged, second = list(words), (first + rng.integers(1, 3)) % 3
            for number, place in enumerate([first, second][:spans], 1):
                tagged[place] = f"<e{number}>{words[place]}</e{number}>"
            text = f"the {tagged[0]} {joins[0]} {tagged[1]} {joins[1]} {tagged[2]}"
            rows.append((text, kind if spans == 1 else f"{kind} to {kinds[second]}"))
    return rows


def tiny(folder, family="bert", symbols="@ # $"):
    words = " ".join(word for words in KINDS.values() for word in words)
    texts = [f"the the {words} and or by with {symbols}"] * 4
    return f"hf:{save_tiny(folder, family, WINDOW, noise=0.02, texts=texts, num_hidden_layers=1)}"


def parsed(text, spans):
    [[tree]] = parser_for("chain", "dependency", ModelSettings(), spans).parse_groups([[text]])
    return tree


def spelt(pretrained, read):
    """Spells the sequence with no spaces, and by word, the pieces that are linked to it."""
    sequences = pretrained.tokenizer.sequences([[read]], pretrained.table, by_window=True)
    assert len(sequences.sides) == 1 and not sequences.least_window
    tokenizer = Tokenizer.from_file(str(pretrained.path / "tokenizer.json"))
    ids = sequences.ids[sequences.vector_rows].tolist()
    pieces = [tokenizer.id_to_token(id).lstrip("Ġ▁") for id in ids]
    by_word = {}
    for piece, _, word in sequences.links.tolist():
        by_word[word] = by_word.get(word, "") + pieces[piece].removeprefix("##")
    return "".join(piece.removeprefix("##") for piece in pieces[1:-1]), by_word


@pytest.mark.parametrize("family", [name for name in FAMILIES if name != "gpt2"])
def test_every_family_reads_markers_that_belong_to_no_word(family, tmp_path):
    pretrained = dj.load_transformer(tiny(tmp_path, family))
    tree = parsed("the <e2>cat</e2> <e1>and dog</e1> saw", 2)
    pieces, by_word = spelt(pretrained, passage(tree, marked_spans=2))
    assert pieces == "the#cat#@anddog@saw"
    assert by_word == dict(enumerate(tree.words))
    assert spelt(pretrained, passage(tree))[0] == "thecatanddogsaw"  # For a model of whole texts.


def test_a_marker_is_never_the_unknown_piece(tmp_path):
    pretrained = dj.load_transformer(tiny(tmp_path, symbols="$ ?"))
    pieces, _ = spelt(pretrained, passage(parsed("<e1>cat</e1> or <e2>dog</e2>", 2), None, 2))
    assert pieces == "$cat$or?dog?"


@pytest.mark.parametrize(
    ("marks", "capacity", "wanted"),
    [
        ([{10}], 7, "8 9 @ 10 @ 11 12"),
        ([{0}], 5, "@ 0 @ 1 2"),
        ([{9}, {4}], 12, "3 # 4 # 5 6 7 8 @ 9 @ 10"),  # All between the spans, if it fits.
        ([{2}, {17}], 10, "1 @ 2 @ 3 16 # 17 # 18"),
        ([set(range(3, 12)), {18}], 7, "@ 3 11 @ # 18 #"),
        ([{3, 4, 5}, {4}], 7, "@ 3 # 4 # 5 @"),
        ([set()], 3, "0 1 2"),
    ],
)
def test_one_window_keeps_the_spans_and_what_is_nearest(marks, capacity, wanted):
    text = Tokenized(list(range(20)), [[word] for word in range(20)])
    ids, words = with_markers(text, marks, [-1, -2], capacity)
    assert " ".join({-1: "@", -2: "#"}.get(id, str(id)) for id in ids) == wanted
    assert words == [[id] if id >= 0 else [] for id in ids]


def trained(folder, spans, changes=None):
    config = dj.load_config("classify_spans:transformer")
    config.data.train = write_csv(folder / "train.csv", ["text", "label"], rows_of(spans, 150, 0))
    config.review.update(baseline=False, errors=0)
    own = {"vectors": tiny(folder / "tiny"), "data.refit": False, "data.check_labels": False}
    own |= {"train.epochs": 4, "train.average": 0.5, "transformer.learning_rate": 0.003}
    config.update_from_flattened_dict(own | (changes or {}))
    dj.train_and_evaluate(config, folder / "run")
    return dj.load(folder / "run")


def accuracy(model, rows):
    found = [row["prediction"] for row in model.predict([text for text, _ in rows])]
    return np.mean(np.array(found) == [label for _, label in rows])


@pytest.fixture(scope="module")
def of_pairs(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("pairs"), 2)


def test_it_learns_which_spans_are_marked_and_in_which_order(of_pairs):
    assert accuracy(of_pairs, rows_of(2, 20, 1)) > 0.9  # Without the marks, 1/6.


def test_the_spans_count_far_into_a_long_text(of_pairs):
    filler = "the and or by with " * 40
    rows = [(f"{filler}{text} {filler}", label) for text, label in rows_of(2, 10, 2)]
    assert accuracy(of_pairs, rows) > 0.6


def test_the_head_reads_the_text_and_the_mean_state_of_each_span(of_pairs):
    text = "the <e2>cat</e2> by <e1>plum or pear</e1> and saw"
    pretrained, [params] = of_pairs.preprocessor.pretrained, of_pairs.networks.members
    vectors, pieces = pretrained.pack(["the # cat # by @ plum or pear @ and saw"])
    states = pretrained.module.apply({"params": params["transformer"]}, vectors, pieces)
    means = [np.mean(states[part], 0) for part in (slice(0, 14), slice(7, 10), slice(3, 4))]
    joined = np.hstack([mean / np.linalg.norm(mean) * DIM**0.5 for mean in means])
    logits = joined @ params["head"]["output"]["kernel"] + params["head"]["output"]["bias"]
    wanted = jax.nn.softmax(logits / of_pairs.fitted_task.temperature)
    results = of_pairs.predict(["<e1>dog</e1> <e2>saw</e2>", text])
    assert_allclose(probabilities(results)[1], wanted, atol=1e-5)


def test_an_explanation_has_only_the_words_and_rests_on_the_marked_ones(of_pairs):
    [explanation] = of_pairs.explain(["the <e1>cat</e1> by plum and <e2>saw</e2>"])
    [text] = explanation.texts
    assert list(text.words) == ["the", "cat", "by", "plum", "and", "saw"]
    assert set(np.argsort(text.contributions)[-2:]) == {1, 5}


def test_the_linear_probe_alone_reads_one_span(tmp_path):
    still = {"train.epochs": 1, "transformer.tune": False, "transformer.learning_rate": 0.0}
    model = trained(tmp_path, 1, still | {"train.learning_rate": 1e-9})
    assert accuracy(model, rows_of(1, 20, 1)) > 0.9  # Without the marks, 1/3.


def test_an_encoder_on_a_tuned_transformer_gets_the_markers_and_the_marks(tmp_path):
    changes = {"model.encoder": "hybrid", "model.filters": 16, "model.layers": 1}
    model = trained(tmp_path, 1, changes | {"parser": "chain", "train.learning_rate": 0.01})
    assert accuracy(model, rows_of(1, 20, 1)) > 0.9
    sequences = model.preprocessor.encode([[parsed("cat or <e1>dog</e1>", 1)]]).sequences
    [wanted] = model.preprocessor.pretrained.tokenizer.ids(["cat or @ dog @"])
    assert sequences.ids[sequences.vector_rows][1:-1].tolist() == wanted
    assert "marks" in model.networks.members[0]
