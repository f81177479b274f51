"""After rows of mostly one label, a text that joins several messages gets the labels of all."""

import numpy as np
import pytest
from traffic import Traffic, write_rows

import depcnn_jax as dj
from depcnn_jax.experiments.config.checks import run_settings
from depcnn_jax.experiments.fitting.inputs import Inputs
from depcnn_jax.experiments.fitting.joins import with_joined_rows, with_joined_texts
from depcnn_jax.experiments.jobs import released
from depcnn_jax.inference.linear.classifiers import Rows
from depcnn_jax.inputs.parsers import get_parser
from depcnn_jax.inputs.text.brackets import read_brackets
from depcnn_jax.inputs.text.excerpts import excerpt_size, excerpts
from depcnn_jax.tasks.multilabel import MultiLabel

TOPICS = ["card", "refund", "delivery", "login", "fraud", "address"]


def config_for(path, rows, recipe="blend", **keys):
    config = dj.load_config(f"multilabel:{recipe}")
    keys = {"data.train": str(write_rows(path, rows)), "review.errors": 0, **keys}
    config.update_from_flattened_dict(keys)
    return config


def right(model, rows):
    results = model.predict([text for text, _ in rows])
    pairs = zip(results, rows, strict=True)
    return np.mean([";".join(result["prediction"]) == label for result, (_, label) in pairs])


def joins(model, traffic, each, joiner=". "):
    """Joins messages that the model gets right alone."""
    rows = []
    for text, label in traffic.several_topics(50, TOPICS, each):
        alone = [result["prediction"] for result in model.predict(text.split(". "))]
        if sorted(alone) == [[name] for name in label.split(";")]:
            rows.append((text.replace(". ", joiner), label))
    assert len(rows) >= 25
    return rows


@pytest.fixture(scope="module", params=["blend", "svm_chars"])
def trained(request, tmp_path_factory):
    """The rows have a stock message, repeats and a label with one row."""
    folder, traffic = tmp_path_factory.mktemp("topics"), Traffic()
    rows = traffic.messages(**dict.fromkeys(TOPICS, 22)) + traffic.several_topics(5, TOPICS, 2)
    rows += [*traffic.stock(30), *rows[:10], ("please close my savings plan", "closing")]
    config = config_for(folder / "train.csv", rows, request.param)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("depcnn_jax.experiments.fitting.networks.MIN_DEV_IN_A_BLEND", 1000)
        dj.train_and_evaluate(config, folder / "run")
    return folder / "run", traffic


@pytest.mark.parametrize("joiner", [". ", " and ", ", ", "? Also, ", " "])
@pytest.mark.parametrize("each", [2, 3])
def test_joined_messages_get_the_union(trained, each, joiner):
    model = dj.load(trained[0])
    assert right(model, joins(model, trained[1], each, joiner)) >= 0.8


def test_one_message_keeps_its_one_label_even_in_small_talk(trained):
    model, traffic = dj.load(trained[0]), trained[1]
    rows = traffic.messages(**dict.fromkeys(TOPICS, 8)) + traffic.stock(5)
    whole = model.replace(fitted_task=model.fitted_task.replace(excerpt_size=None))
    rows = [row for row in rows if right(whole, [row])]
    assert len(rows) > 40 and right(model, rows) >= 0.95
    assert right(model, traffic.buried(rows, 120)) >= 0.85
    texts = ["", joins(model, traffic, 3)[0][0], "hi", rows[0][0]]
    for text, together in zip(texts, model.predict(texts), strict=True):
        [alone] = model.predict([text])
        assert alone["probabilities"] == pytest.approx(together["probabilities"], abs=1e-5)


def test_an_explanation_has_the_words_of_every_topic(trained):
    text = "my parcel is late. The weather was lovely in spring. My password has expired"
    explanation, empty = dj.load(trained[0]).explain([text, ""])
    assert explanation.prediction == ["delivery", "login"] and not empty.texts
    [shown] = explanation.texts
    by_word = dict(zip(shown.words, shown.contributions, strict=True))
    assert min(by_word["parcel"], by_word["password"]) > 0.3 and by_word["lovely"] == 0


def test_a_network_learns_joins_of_its_training_part_alone(tmp_path):
    rows = [(f"word{n} thing{n}", f"l{n % 3}") for n in range(100)]
    config = config_for(tmp_path / "a.csv", rows, "best", **{"data.check_labels": False})
    inputs = Inputs(run_settings(config))
    train, dev, test = inputs.encode(inputs.splits())
    label_of = {e.text.split()[0]: e.label[0] for e in train.examples}
    extended = with_joined_texts(inputs.fit_task(train.examples), train)
    added = extended.examples[len(train.examples) :]
    assert dev.examples and test.examples and len(added) == len(train.examples) // 2
    for example in added:
        assert example.label == sorted({label_of[word] for word in example.text.words[::2]})
        assert [example.text] == inputs.parser.parse([example.text.text])
    assert "word0" not in extended.texts.preprocessor.vocabulary.words


def test_a_join_knows_no_more_of_a_label_than_its_parts():
    truth = np.array([[1, 0, np.nan], [0, 1, 0], [0, 0, 1]] * 4)
    features, task = np.eye(12), MultiLabel(several_topics=True)
    joined = with_joined_rows(task, Rows(features, truth, np.ones(12), 3, "sets"))
    assert len(joined.labels) == 24 and np.allclose(np.linalg.norm(joined.features, axis=1), 1)
    for row, labels in zip(joined.features[12:], joined.labels[12:], strict=True):
        kinds = {*np.flatnonzero(row) % 3}
        third = 1 if 2 in kinds else np.nan if 0 in kinds else 0
        np.testing.assert_equal(labels, [0 in kinds, 1 in kinds, third])
    mostly_several = Rows(features, np.ones((12, 3)), np.ones(12), 3, "sets")
    assert with_joined_rows(task, mostly_several) is mostly_several


def test_excerpts_are_as_long_as_the_training_texts():
    traffic, parser = Traffic(), get_parser("chain")
    messages = traffic.messages(card=40)
    assert excerpt_size([text for text, _ in messages])[0] == 1
    letters = [text for text, _ in traffic.buried(messages, 60)]
    size = excerpt_size(letters)
    assert size[0] == 11 and excerpts(parser.parse(letters[:1])[0], *size) == []

    [tree] = parser.parse(["Hi, it costs 3.50 now. 我的卡丢了。My card broke and I want one"])
    parts = excerpts(tree, 1, 8)
    texts = ["it costs 3.50 now.", "我的卡丢了。", "My card broke", "I want one"]
    assert [part.tree.text for part in parts] == texts
    assert [part.tree for part in parts] == parser.parse(texts)
    assert [tree.words[part.start] for part in parts] == ["it", "我", "My", "I"]


def test_an_excerpt_of_brackets_is_a_binary_tree_again():
    tree = read_brackets("(S (S (NP my card) (VP broke (X and I))) (VP want one))")
    first, second = (part.tree for part in excerpts(tree, 1, 8))
    assert first.parents == read_brackets("(S (NP my card) broke)").parents
    wanted = read_brackets("(S I (VP want one))")
    assert (second.words, second.parents) == (wanted.words, wanted.parents)
    assert second.relations == wanted.relations


@pytest.mark.parametrize("trained", ["blend"], indirect=True)
def test_a_continued_model_still_finds_every_topic(trained, tmp_path):
    run, traffic = trained
    rows = traffic.messages(card=20, refund=20) + traffic.several_topics(2, TOPICS[:2], 2)
    dj.train_and_evaluate(config_for(tmp_path / "a.csv", rows, init_from=str(run)), tmp_path / "b")
    model = dj.load(tmp_path / "b")
    assert right(model, joins(model, traffic, 3)) >= 0.8


@pytest.mark.parametrize("trained", ["blend"], indirect=True)
def test_a_correction_takes_away_a_label_that_an_excerpt_gave(trained, tmp_path):
    run, _ = trained
    rows = [("Last year my parcel was delayed. Today my password has expired", "login")]
    assert dj.load(run).predict([rows[0][0]])[0]["prediction"] == ["delivery", "login"]
    dj.train_and_evaluate(config_for(tmp_path / "a.csv", rows, init_from=str(run)), tmp_path / "b")
    assert right(dj.load(tmp_path / "b"), [*rows, ("my parcel is late", "delivery")]) == 1


def test_labels_that_mostly_come_together_are_read_from_the_whole_text():
    examples = [dj.Example(("some text here",), label) for label in (["a"], ["a", "b"], ["a", "c"])]
    assert not MultiLabel(several_topics=True).fit(examples).excerpt_size


def test_stored_runs_and_their_models_read_a_text_whole():
    assert not released.defaults(3, "multilabel:")["model.several_topics"]
    earlier = MultiLabel(classes=["a"], thresholds=[0.5])
    task = earlier.replace(several_topics=True).fit([dj.Example(("some text here",), ["a"])])
    assert task.excerpt_size and not task.warm_start(earlier).excerpt_size
