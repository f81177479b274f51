import numpy as np
import pytest
from helpers import dependency_tree, random_parents

from depcnn_jax import Corpus, Tree, Vocabulary
from depcnn_jax.inputs.example import Example
from depcnn_jax.inputs.splits import Splits, Splitter
from depcnn_jax.inputs.text.brackets import read_brackets
from depcnn_jax.trees.batch import Size
from depcnn_jax.trees.dataset import Dataset, shuffled_batches


def encode(trees, max_length=None):
    return Corpus.encode(trees, Vocabulary.fit(trees, dim=2), max_length)


def test_packing_by_hand():
    trees = [
        Tree(["b", "a", "b"], [1, -1, 1], ["x", "root", "y"]),
        Tree(["c", "a"], [-1, 0], ["root", "y"]),
    ]
    batch = encode(trees).batch([1, -1, 0], Size(6, 4))
    assert batch.words[batch.index][:5].tolist() == [3, 1, 2, 1, 2]  # c a, b a b
    assert batch.words.tolist() == [2, 1, 3, 0]
    assert batch.parents.tolist() == [-1, 0, 3, -1, 3, -1]
    assert batch.relations.tolist() == [0, 1, 2, 0, 1, 0]  # y is the commoner
    assert batch.depths.tolist() == [1, 2, 2, 1, 2, -1]
    assert batch.segments.tolist() == [0, 0, 2, 2, 2, -1]
    assert batch.positions.tolist() == [0, 1, 0, 1, 2, 0]
    assert batch.lengths.tolist() == [2, 0, 3]


def test_a_cut_text_keeps_the_depths_of_its_whole_tree():
    corpus = encode([Tree("abcd", [1, 3, 3, -1]), Tree("ab", [-1, 0])], max_length=2)
    assert corpus.depths.tolist() == [3, 2, 1, 2]
    assert corpus.parents.tolist() == [1, -1, -1, 0]
    assert corpus.cut == 1


def test_a_constituency_tree_is_cut_by_words():
    tree = read_brackets("(x (x a b) c)")
    assert (encode([tree], 3).cut, encode([tree], 2).parents.tolist()) == (0, [1, -1, 1])


def test_the_commonest_training_relations_have_ids_and_the_rest_share_one():
    seen = Tree("abcde", [-1, 0, 0, 0, 0], ["root", "rare", "obj", "obj", "det"])
    vocabulary = Vocabulary.fit([seen], relations=2)
    new = Tree("abcde", [-1, 0, 0, 0, 0], ["root", "obj", "det", "rare", "unseen"])
    assert Corpus.encode([new], vocabulary).relations.tolist() == [0, 1, 2, 0, 0]


@pytest.mark.parametrize(("examples", "batch_size"), [(1, 1), (100, 10), (101, 10), (51, 50)])
def test_an_epoch_has_each_example_once_in_the_same_batches_on_any_devices(examples, batch_size):
    lengths = np.random.default_rng(0).integers(1, 30, examples)

    def batches(devices):
        picks = shuffled_batches(lengths, batch_size, devices, np.random.default_rng(1))
        return [sorted(step[step >= 0]) for step in picks.transpose(1, 0, 2)]

    assert sorted(np.concatenate(batches(1))) == list(range(examples))
    assert all(1 <= len(batch) <= batch_size for batch in batches(1))
    assert batches(1) == batches(3) == batches(16)


@pytest.fixture(scope="module")
def varied():
    rng = np.random.default_rng(0)
    return encode([dependency_tree(rng, random_parents(rng, n)) for n in rng.integers(1, 50, 2000)])


def test_batches_change_every_epoch_but_fit_one_size_with_little_padding(varied):
    [size] = Dataset.of(varied).usual_capacity(50, 1).sizes
    epochs = [
        shuffled_batches(varied.lengths, 50, 1, np.random.default_rng(n)) for n in range(1, 6)
    ]
    assert len({frozenset(step) for picks in epochs for step in picks[0]}) == 5 * 40
    for picks in epochs:
        batches = varied.batch(picks, size)
        assert batches.index.shape[-1] == size.nodes
        assert (batches.segments >= 0).mean() > 0.9


def test_prediction_batches_cover_the_corpus_in_order_in_two_sizes(varied):
    batches = [
        (packed.batches[0], count) for packed, count in Dataset.of(varied).batches_in_order()
    ]
    lengths = np.concatenate([batch.lengths[:count] for batch, count in batches])
    assert lengths.tolist() == varied.lengths.tolist()
    assert len({batch.index.shape for batch, _ in batches}) == 2


def test_prediction_batches_do_not_grow_when_no_word_recurs():
    corpus = encode([Tree([f"{n} {k}" for k in range(9)], range(-1, 8)) for n in range(1500)])
    batches = [
        (packed.batches[0], count) for packed, count in Dataset.of(corpus).batches_in_order()
    ]
    rooms = [(len(batch.words), count) for batch, count in batches]
    assert rooms == [(4096, 4096 // 9)] * 2 + [(1024, 1024 // 9)] * 5 + [(1024, 25)]


def test_without_bulk_only_a_long_text_gets_the_largest_prediction_batch():
    short, long = (Tree.chain(("a",) * size) for size in (16, 3000))
    batches = Dataset.of(encode([short] * 640 + [long])).batches_in_order(in_bulk=False)
    found = [(len(packed.batches[0].index), count) for packed, count in batches]
    assert found == [(2048, 128)] * 5 + [(16384, 1)]


def test_a_batch_carries_parts_of_speech_and_never_a_brackets_label():
    seen = Tree(["a", "b", "c"], [-1, 0, 0], tags=["VERB", "NOUN", "NOUN"])
    vocabulary = Vocabulary.fit([seen], dim=2)
    batch = Corpus.encode([Tree(["d"], [-1], tags=["X"]), seen], vocabulary).batch([0, 1])
    assert vocabulary.tags == ("", "NOUN", "VERB") and batch.tags[:5].tolist() == [0, 2, 1, 1, 0]

    labelled = [read_brackets("(4 (3 good) (2 film))"), read_brackets("(1 dull)")]
    assert not Corpus.encode(labelled, Vocabulary.fit(labelled, dim=2)).batch([0, 1]).tags.any()


def test_folds_share_no_example_and_spread_each_class():
    examples = [Example((f"text {n}",), "rare" if n < 20 else "common") for n in range(200)]
    folds = [Splitter(0).fill(Splits(examples, [], []), 10, n) for n in range(10)]
    assert sorted(e.text for fold in folds for e in fold.test) == sorted(e.text for e in examples)
    for train, dev, test in folds:
        assert (len(train), len(dev), len(test), len({*train, *dev, *test})) == (162, 18, 20, 200)
        assert sum(example.label == "rare" for example in test) == 2


@pytest.mark.parametrize("unit", ["text", "component"])
def test_a_split_keeps_a_query_or_a_component_together(unit):
    links = np.random.default_rng(0).integers(1000, size=(300, 2))
    # Equal texts need not be spaced alike.
    examples = [Example((f"q {a}" + " " * (b % 2), f"q {b}"), str(a % 2)) for a, b in links]
    parts = Splitter(seed=0, unit=unit).fill(Splits(examples, [], []))
    assert list(map(len, parts)) == [243, 27, 30]

    def leaks(sides):
        texts = [{text.strip() for e in part for text in e.texts[sides]} for part in parts]
        return sum(map(len, texts)) > len(set.union(*texts))

    assert (leaks(slice(1)), leaks(slice(2))) == (False, unit == "text")


def labelled(rows):
    return [Example((text,), label, "a.csv", f"line {n}") for n, (text, label) in enumerate(rows)]


@pytest.mark.parametrize("seed", range(5))
def test_repeats_stay_on_one_side_and_every_class_stays_in_training(seed):
    rows = [(spell(f"text {n}"), "ab"[n % 2]) for n in range(40) for spell in (str, str.upper)]
    rows += [(f"rare {n}", f"rare {n // 2}") for n in range(15)]
    parts = Splitter(seed, unit="text").fill(Splits(labelled(rows), [], []))
    train, dev, test = ({example.text.lower() for example in part} for part in parts)
    assert dev and test and len(train | dev | test) == len(train) + len(dev) + len(test) == 55
    assert {example.label for example in parts.train} == {label for _, label in rows}


def test_the_fewest_rows_that_can_be_split():
    parts = Splitter(seed=0).fill(Splits(labelled(zip("1234", "aaab", strict=True)), [], []))
    assert [sorted(e.label for e in part) for part in parts] == [["a", "b"], ["a"], ["a"]]
    parts = Splitter(seed=0).fill(Splits(labelled(zip("123", "aab", strict=True)), [], []))
    assert [sorted(e.label for e in part) for part in parts] == [["a", "b"], [], ["a"]]


def test_a_pair_stays_with_its_mirror():
    pairs = [Example((f"a{n}", f"b{n}")[::way], "01"[n % 2]) for n in range(50) for way in (1, -1)]
    for part in Splitter(seed=0, unit="text").fill(Splits(pairs, [], [])):
        assert {pair.texts for pair in part} == {pair.texts[::-1] for pair in part}
