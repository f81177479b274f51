"""Which words of a parse a span marks, with every parser."""

import itertools
import random

import pytest

from depcnn_jax import Tree, UserError
from depcnn_jax.inputs.parsers import parser_for
from depcnn_jax.inputs.text.brackets import read_brackets, subtree
from depcnn_jax.inputs.text.copies import rare_words
from depcnn_jax.inputs.text.marks import Marked
from depcnn_jax.settings import ModelSettings

FOLDING = ModelSettings(plain_spelling=True, lowercase=True)
CASES = {
    "The <e1>soup</e1> was <e2>cold</e2>": ("soup", "cold"),
    "The <e2>soup</e2> was <e1>far too cold</e1>": ("fartoocold", "soup"),
    "<e1>a <e2>b</e2> c</e1> d": ("abc", "b"),
    "hot <e1>pea </e1><e2>soup</e2> now": ("pea", "soup"),
    "the <e1>pea</e1><e2>nuts</e2> here": ("peanuts", "peanuts"),
    "We had <E1>soup</E1> . Then <e2>soup</e2> came": ("soup", "soup"),
    " \t cafe\u0301 \u00a0\n<e1> ﬁne </e1> \uff53oup <e2>ri\u00adce</e2> x": ("fine", "rice"),
    "STRAßE İİİ ΟΔΟΣ <e1>Maß</e1> und <e2>Bier</e2> da": ("mass", "bier"),
    "❤\ufe0f 👩\u200d🍳 <e1>😀</e1> … the <e2>cook</e2> !": ("😀", "cook"),
    "ßß 这 <e1>汤</e1> 很 <e2>好</e2> 吗": ("汤", "好"),
}


def marked_words(tree):
    names = (name for name in ("span1", "span2") if name in tree.features)
    return tuple("".join(itertools.compress(tree.words, tree.features[name])) for name in names)


def parsed(parser, *texts):
    for text in texts:
        parser.check_text(text)
    return [tree for [tree] in parser.parse_groups(list(zip(texts)))]


@pytest.fixture(params=["chain", "spacy", "spacy constituents", "stanza"])
def parser(request):
    family, _, constituents = request.param.partition(" ")
    name = family if family == "chain" else request.getfixturevalue(f"{family}_model")
    return parser_for(name, "constituency" if constituents else "dependency", FOLDING, 2)


def test_a_span_marks_the_words_that_it_overlaps(parser):
    trees = parsed(parser, *CASES)
    assert not any("<" in word for tree in trees for word in tree.words)
    for tree, expected in zip(trees, CASES.values(), strict=True):
        if not parser.name.startswith("stanza"):  # The tiny model's words are anything.
            assert marked_words(tree) == expected
        for name, words in zip(("span1", "span2"), expected, strict=True):
            marked = "".join(itertools.compress(tree.words, tree.features[name]))
            assert marked and (words in marked.replace(" ", "") or marked in words)


def test_a_given_tree_keeps_its_features_with_any_parser(parser):
    features = {"span1": [0, 0, 1, 0], "span2": [1, 0, 0, 0], "size": [3, 1, 4, 2]}
    [tree] = parsed(parser, Tree(["Hot", " ", "Soup", "OK"], [2, 2, -1, 2], features=features))
    assert marked_words(tree) == ("soup", "hot")
    assert list(itertools.compress(tree.features["size"], tree.words)) == [3, 4, 2]
    assert parsed(
        parser_for("given", "dependency", FOLDING, 2),
        Tree.chain(("A",)).with_features({"span1": [1], "span2": [1]}),
    )[0].features == {"span1": (1,), "span2": (1,)}


def test_random_spans_of_random_texts_mark_their_own_words():
    rng, parser = random.Random(0), parser_for("chain", "dependency", FOLDING, 2)
    pieces = ["a", "Maß", "e\u0301", "İ", "ﬁ", "汤", "😀", "…", "x\u00ady", "❤\ufe0f", "\uff21"]
    for _ in range(300):
        words = rng.choices(pieces, k=6)
        text, offsets = "", []
        for word in words:
            text += rng.choice([" ", "  ", "\n", "\u00a0", "\u200b"])
            offsets.append((len(text), len(text := text + word)))
        runs = [sorted(rng.choices(range(6), k=2)) for _ in range(2)]
        marked = Marked(text, tuple((offsets[a][0], offsets[b][1]) for a, b in runs))
        assert Marked.from_tags(marked.tagged) == marked
        expected = tuple("".join(map(parser.cleanup, words[a : b + 1])) for a, b in runs)
        assert marked_words(*parsed(parser, marked.tagged)) == expected


def test_chinese_needs_no_spaces():
    parser = parser_for("chain", "dependency", FOLDING, 2)
    [tree] = parsed(parser, "Maß这<e2>汤面</e2><e1>很</e1>好")
    assert marked_words(tree) == ("很", "汤面")


def test_a_sentence_is_parsed_once_and_is_one_text_for_privacy(monkeypatch):
    parser, seen = parser_for("chain", "dependency", FOLDING, 1), []
    parse = parser.parse
    monkeypatch.setattr(parser, "parse", lambda texts, cache: seen.extend(texts) or parse(texts))
    trees = parsed(parser, "<e1>Ann</e1> has flu", "Ann has <e1>flu</e1>", "<e1>Bo</e1> has")
    assert seen == ["Ann has flu", "Bo has"]
    assert list(map(marked_words, trees)) == [("ann",), ("flu",), ("bo",)]
    assert rare_words(trees) == {"ann", "flu", "bo"}


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("chain", ["hot", "<e1>", "soup", "</e1>"], "only in a string"),
        ("chain", ["hot", "<e1>soup</e1>"], "only in a string"),
        ("chain", "hot soup", "marks no span, and needs one"),
        ("chain", "<e1>hot</e1> <e2>soup</e2>", "marks two spans, and needs one"),
        ("chain", Tree(["a"], [-1], features={"span2": [1]}), "no span1"),
        ("given", "(S (A hot) (B <e1>soup</e1>))", "has no tree"),
    ],
)
def test_marks_that_would_be_lost_are_refused(name, text, cause):
    parser = parser_for(name, "constituency" if name == "given" else "dependency", FOLDING, 1)
    with pytest.raises(UserError, match=cause):
        parser.check_text(text)


def test_a_subtree_keeps_its_features():
    tree = read_brackets("(S cats (VP sleep !))").with_features({"size": range(5)})
    assert subtree(tree, slice(2, 5)).features == {"size": (2, 3, 4)}
