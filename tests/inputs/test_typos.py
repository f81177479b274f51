"""Which words are read as typed, and which as the training word that was meant."""

import math

import pytest

import depcnn_jax as dj
from depcnn_jax.inputs.embedders.catalog import open_embedder
from depcnn_jax.inputs.preprocessor import Preprocessor
from depcnn_jax.inputs.text.spelling import Spelling
from depcnn_jax.settings import ModelSettings

NEIGHBOURS = {
    "English": "shopping shipping, spending sending, filed failed, charging changing, "
    "untied united, causal casual, trial trail, throughput throughout, addressees addresses",
    "medical": "dysphasia dysphagia, adduction abduction, infarction infraction, ileum ilium",
    "names": "Christian Christina, Christiaan Christian, Kirsten Kristen, Fatih Faith, "
    "Andersson Anderson, Brian Brain",
    "German": "Kirche Kirsche, leider Lieder, beschreiben beschrieben, starrt Start",
    "Spanish": "alergia alegria, cuatro cuarto, cuerpo cuervo, correo coreo",
    "Turkish": "kayısı kıyası, kalem kelam, çalındı çalıştı",
    "Russian": "чисел числе, карта карат, стороны вороны",
}


def trees_of(*texts):
    return [(dj.Tree.chain(tuple(text.split())),) for text in texts]


@pytest.fixture(scope="module")
def reader():
    embedder = open_embedder("subword")

    def trained_on(text):
        vocabulary = dj.Vocabulary.blank(embedder, 0).extended(trees_of(text)[0], 0)
        return Preprocessor(ModelSettings(correct_typos=True), vocabulary)

    return trained_on


@pytest.mark.parametrize("language", NEIGHBOURS)
def test_a_word_is_never_read_as_its_neighbour(reader, language):
    sides = list(zip(*map(str.split, NEIGHBOURS[language].split(", ")), strict=True))
    for learnt, typed in (sides, sides[::-1]):
        examples = trees_of(*typed, *map(str.lower, typed))
        texts = reader(" ".join(set(learnt) - set(typed))).read(examples)
        assert (texts.trees, texts.corrections) == (examples, ())


def test_sure_typos_are_corrected_and_shown(reader):
    preprocessor = reader("my payment transfer account exchange")
    examples = trees_of("my paymnet and Trasnfer", "my account", "accouunt accoutn paymnt")
    texts = preprocessor.read(examples)
    assert texts.trees == trees_of(
        "my payment and transfer", "my account", "account accoutn paymnt"
    )
    wanted = [{"paymnet": "payment", "Trasnfer": "transfer"}, {}, {"accouunt": "account"}]
    assert texts.corrections == wanted
    alone = [preprocessor.read([example]) for example in examples]
    assert [each.trees[0] for each in alone] == texts.trees
    assert [each.corrections for each in alone] == [wanted[:1], (), wanted[2:]]


def test_a_training_word_is_no_typo_and_only_a_training_word_is_meant(reader):
    assert reader("payment paymnet").read(trees_of("paymnet trasnfer")).corrections == ()


def test_other_vectors_get_the_same_corrections():
    vocabulary = dj.Vocabulary.fit(trees_of("payment shipping")[0], dim=2)
    preprocessor = Preprocessor(ModelSettings(correct_typos=True), vocabulary)
    assert preprocessor.read(trees_of("paymnet shopping")).corrections == [{"paymnet": "payment"}]


def test_surprisal_by_hand():
    class Pieces:
        def get_vocab(self):
            return ["▁ab", "▁Ab", "b", "7"]

    # The pieces "▁ab" and "b" have four signs, of which one is "a". Only "a" follows the mark.
    alone = (1 + 10 / 100) / (4 + 10)
    after_mark = (1 + 10 * alone) / (1 + 10)
    assert Spelling(Pieces()).surprisal("a") == pytest.approx(-math.log(after_mark))
