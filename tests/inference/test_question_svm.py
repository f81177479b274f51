"""The SVM on a question's wh-word, head word, hypernyms and rules."""

import re
import shutil

import pytest
import write_stored
from helpers import small_config

import depcnn_jax as dj
from depcnn_jax.inference.linear.baselines.question_rules import RULES
from depcnn_jax.inference.linear.baselines.questions import QuestionFeatures, head_word, read_nouns

TAGS = {"N": "NOUN", "x": "X"}


@pytest.fixture
def wordnet(tmp_path, monkeypatch):
    write_stored.write_wordnet(tmp_path / "dict")
    monkeypatch.setenv("WNSEARCHDIR", str(tmp_path / "dict"))
    return tmp_path / "dict"


def tree(text, parents, tags):
    return dj.Tree(text.split(), parents, tags=[TAGS[tag] for tag in tags])


@pytest.mark.parametrize(
    ("text", "parents", "tags", "head"),
    [
        ("What toy company won", [2, 2, 3, -1], "xNNx", "company"),
        ("What is the cat 's name", [1, -1, 3, 5, 3, 1], "xxxNxN", "name"),
        ("What country 's capital is it", [1, 3, 1, 4, -1, 4], "xNxNxx", "country"),
        ("What kind of sea bird flies", [1, 5, 1, 4, 2, -1], "xNxNNx", "bird"),
        ("What do cats eat", [3, 3, 3, -1], "xxNx", None),
        ("Who owns cats", [1, -1, 1], "xxN", None),
    ],
)
def test_head_words(text, parents, tags, head):
    found = head_word(tree(text, parents, tags), 0)
    assert (found and text.split()[found]) == head


def test_a_plural_head_gets_the_hypernyms_of_its_first_sense(wordnet):
    terms = QuestionFeatures(*read_nouns()).terms_at(tree("Which cats purr", [1, 2, -1], "xNx"))
    found = [(node, term) for node, term in terms if term.startswith(("wh", "head", "sense"))]
    assert found == [(0, "wh which"), (1, "head cats"), (1, "sense 02"), (1, "sense 01")]


@pytest.mark.parametrize(
    ("question", "kinds"),
    [
        ("What is BPH ?", {"ABBR", "DESC"}),
        ("What is ethology ?", {"DESC"}),
        ("What Russian composer wrote it ?", {"HUM"}),
        ("In what South American city is it ?", {"LOC"}),
        ("How far is it ?", {"NUM"}),
    ],
)
def test_the_sixty_rules(question, kinds):
    assert len(RULES) == 60 and {kind for kind, rule in RULES if re.search(rule, question)} == kinds


def test_its_saved_model_needs_no_wordnet_and_its_words_add_up(wordnet, tmp_path):
    config = small_config({}, "svm_questions")
    assert dj.train_and_evaluate(config, tmp_path / "run")["test"]["accuracy"] > 0.8
    shutil.rmtree(wordnet)
    model, asked = dj.load(tmp_path / "run"), tree("Where do cats sleep", [3, 3, 3, -1], "xxNx")
    assert model.predict([asked])[0]["prediction"] == "place"
    texts, [linear] = model.preprocessor.read([[asked]]), model.linear
    total = linear.node_logits(texts, 0).sum(0) + linear.coefficients.bias
    assert total == pytest.approx(model.logits(texts)[0], abs=1e-5)
    with pytest.raises(dj.UserError, match="needs WordNet"):
        dj.train_and_evaluate(config, tmp_path / "other")
