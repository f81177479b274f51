import pytest

from depcnn_jax import Tree, UserError
from depcnn_jax.inputs.augmentation import with_phrases
from depcnn_jax.inputs.example import Example
from depcnn_jax.inputs.files.reader import Layout, read_examples
from depcnn_jax.inputs.text.brackets import read_brackets, spans
from depcnn_jax.inputs.text.conllu_format import read_conllu


def conllu(*rows):
    return [f"{i}\t{word}\t_\tX\t_\t_\t{head}\tdep\t_\t_\n" for i, word, head in rows]


def read(lines):
    return [tree for _, _, tree in read_conllu(lines, "f.conllu")]


def test_multiword_tokens_and_empty_nodes_are_not_words():
    lines = conllu(
        ("1-2", "don't", "_"), (1, "do", 3), (2, "n't", 3), ("2.1", "x", "_"), (3, "1 000", 0)
    )
    assert read(lines) == [Tree(["do", "n't", "1 000"], [2, 2, -1], ["dep"] * 3, ["X"] * 3)]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([(1, "cats", 2), (2, "nap", 1)], "'cats nap' has a cycle"),
        ([(1, "cats", 0), (2, "nap", 2)], "heads itself, beside a root"),
        ([(1, "cats", 0), (2, "nap", 3)], "'cats nap' has a head that is out of range"),
        ([(1, "cats", 0), (2, "nap", -1)], "'cats nap' has a head that is out of range"),
        ([(1, "cats", "_"), (2, "nap", 0)], "no head"),
        ([(1, "cats", "x")], "not CoNLL-U"),
        ([(1, "cats", 0), (1, "nap", 0)], "blank line"),
    ],
)
def test_a_broken_sentence_is_named(rows, message):
    with pytest.raises(UserError, match=f"f.conllu, line 3: .*{message}"):
        read([*conllu((1, "fine", 0)), "\n", *conllu(*rows)])


def test_a_sentence_without_heads_gives_its_words():
    assert read(conllu((1, "cats", "_"), (2, "nap", "_"))) == [("cats", "nap")]


def test_a_chain_of_5000_words_is_read():
    [tree] = read(conllu(*((i, "w", (i + 1) % 5001) for i in range(1, 5001))))
    assert tree.depths == tuple(range(5000, 0, -1))


def test_brackets_5000_deep_are_read():
    tree = read_brackets("(x " * 5000 + "w" + " w)" * 5000)
    assert max(tree.depths) == 5001
    assert max(span.stop - span.start for _, span in spans(tree)) == 10_001


def test_the_english_treebank(data_dir):
    path = data_dir / "ud_english_ewt" / "en_ewt-ud-dev.conllu"
    trees = [e.text for e in read_examples(str(path), Layout(), need_labels=False)]
    assert (len(trees), sum(len(tree.words) for tree in trees)) == (2001, 25_149)


def test_the_valid_cases_of_universal_dependencies(data_dir):
    paths = sorted((data_dir / "ud_tools_valid").glob("*.conllu"))
    assert len(paths) == 9
    for path in paths:
        rows = [line.split("\t") for line in path.read_text(encoding="utf-8").split("\n")]
        examples = read_examples(str(path), Layout(), need_labels=False)
        words = [word for example in examples for word in example.text.words]
        assert words == [row[1] for row in rows if row[0].isdigit()]


def test_brackets_become_binary_and_lose_their_escapes():
    tree = read_brackets("( (S (A -LRB-) (B (C 1\\/2\u00a0x)) (D a b)) )")
    assert tree.words == ("(", "", "1/2\u00a0x", "", "a", "", "b")
    assert tree.parents == (1, -1, 3, 1, 5, 3, 5)
    assert tree.relations == ("left", "", "left", "right", "left", "right", "right")
    assert tree.tags == ("A", "S", "B", "", "", "D", "")
    assert tree.is_a("constituency") and not tree.is_a("dependency")


def test_several_bracketed_sentences_are_one_forest():
    assert read_brackets("(x a b) (x c) (x d e)").parents == (1, -1, 1, -1, 5, -1, 5)


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        ("(1 (1 cats) (1 nap)", "never closed"),
        ("(1 (1 cats) (1 nap)))", "too many"),
        ("(1 (1 cats) (1))", "no word"),
        ("(1 (1 cats)) nap", "outside"),
    ],
)
def test_unbalanced_brackets_name_the_sentence(tmp_path, line, fault):
    path = tmp_path / "f.trees"
    path.write_text(f"(0 fine)\n{line}\n(0 (0 fine) (0 too)))\n")
    with pytest.raises(UserError, match=rf"f.trees, line 2: .*1 cats.*{fault}"):
        list(read_examples(str(path), Layout(), need_labels=True))


def test_a_tree_may_span_indented_lines(tmp_path):
    path = tmp_path / "f.ptb"
    path.write_text("(good\n  (NP cats)\n  (VP nap)\n)\n\n  (bad dogs)\n  (bad bark)")
    found = [(e.text.tokens, e.label) for e in read_examples(str(path), Layout(), need_labels=True)]
    assert found == [(("cats", "nap"), "good"), (("dogs",), "bad"), (("bark",), "bad")]


def test_phrases_are_distinct_and_labelled_with_a_class():
    strings = ["(0 (0 not) (1 (2 very) (1 good)))", "(1 (1 good) (2 !))"]
    sentences = [Example((read_brackets(s),), s[1], "f", "line 1") for s in strings]
    examples = with_phrases(sentences, ["0", "1"])
    assert sorted((" ".join(e.text.tokens), e.label) for e in examples) == [
        ("good", "1"),
        ("good !", "1"),
        ("not", "0"),
        ("not very good", "0"),
        ("very good", "1"),
    ]
    assert [e.text.parents for e in examples if e.text.tokens[0] == "very"] == [(1, -1, 1)]


def test_a_word_that_heads_itself_is_a_root():
    tree = Tree(["cats", "nap", "dogs", "bark"], [1, 1, 3, 3])
    assert (tree.parents, tree.depths) == ((1, -1, 3, -1), (2, 1, 2, 1))
    assert read(conllu((1, "cats", 2), (2, "nap", 2)))[0].parents == (1, -1)
