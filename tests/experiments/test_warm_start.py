"""`init_from`: what is taken over, what is trained, and what is kept."""

import jax
import numpy as np
import pytest
from helpers import made_up, probabilities, questions, small_config, write_csv, write_question_trees
from numpy.testing import assert_allclose, assert_array_equal

import depcnn_jax as dj
from depcnn_jax.experiments.config.checks import run_settings
from depcnn_jax.experiments.config.loading import changed_config
from depcnn_jax.experiments.fitting.inputs import Inputs
from depcnn_jax.support.storage import read_json_lines
from depcnn_jax.tasks.multilabel import MultiLabel

ROWS = [(" ".join(question.text.words), question.label) for question in questions()]
PETS = [
    (f"my {pet} {verb} {n} times", "pets")
    for pet in ("cat", "dog")
    for verb in ("purred", "barked")
    for n in range(8)
]
LEAN = {"review.baseline": False, "review.errors": 0}


def tuned(source, folder, rows, changes=None):
    keys = {"init_from": str(source), "parser": "chain", "model.filters": 99}
    keys["data.train"] = write_csv(folder.with_suffix(".csv"), ["text", "label"], rows)
    dj.train_and_evaluate(small_config(keys | (changes or {})), folder)
    return dj.load(folder)


def same(first, second):
    return jax.tree.all(jax.tree.map(np.array_equal, first, second))


def test_with_no_learning_it_is_the_model_that_it_began_as(workdir, tmp_path):
    """The rows have new words, and the config has another width."""
    rows = [(f"{text} zebra", label) for text, label in ROWS]
    model = tuned(workdir, tmp_path / "run", rows, {"train.learning_rate": 0.0})
    texts, source = ["When do owls sleep?", "Who hid my zebra?"], dj.load(workdir)
    assert model.classes == source.classes and model.preprocessor.vocabulary.words[-1] == "zebra"
    assert_allclose(
        probabilities(model.predict(texts)), probabilities(source.predict(texts)), atol=1e-6
    )


def test_a_new_class_is_learnt_on_a_frozen_encoder_and_the_run_resumes(workdir, tmp_path):
    keys = {"train.freeze_encoder": True, "train.warmup_epochs": 0.1, "train.learning_rate": 0.05}
    keys |= {"train.goal": "likelihood", "train.epochs": 6}
    model, source = tuned(workdir, tmp_path / "whole", ROWS + PETS, keys), dj.load(workdir)
    assert model.classes == [*source.classes, "pets"]
    assert same(model.networks.members[0]["encoder"], source.networks.members[0]["encoder"])
    assert [row["prediction"] for row in model.predict([PETS[0][0], "Where is it?"])] == [
        "pets",
        "place",
    ]

    tuned(workdir, tmp_path / "halves", ROWS + PETS, keys | {"train.epochs": 2})
    assert same(
        tuned(workdir, tmp_path / "halves", ROWS + PETS, keys).networks.members,
        model.networks.members,
    )


def test_a_new_head_drops_the_old_classes_and_another_task_gets_one(workdir, tmp_path):
    source = dj.load(workdir).networks.members[0]
    keys = {"train.new_head": True, "train.learning_rate": 0.0, "train.epochs": 1}
    rows = [(text, "yes" if label == "time" else "no") for text, label in ROWS]
    assert tuned(workdir, tmp_path / "a", rows, keys).classes == ["no", "yes"]

    pairs = write_csv(
        tmp_path / "pairs.csv",
        ["query", "candidate", "label"],
        [(a, b, int(n > 0)) for a, b, n in made_up("pair_regress")],
    )
    keys = LEAN | {
        "init_from": workdir,
        "data.train": pairs,
        "train.learning_rate": 0.0,
        "train.epochs": 1,
    }
    dj.train_and_evaluate(changed_config("rank", keys), tmp_path / "b")
    [params] = dj.load(tmp_path / "b").networks.members
    assert same(params["encoder"], source["encoder"]) and same(
        params["query_encoder"], source["encoder"]
    )


def test_ctbcnn_keeps_its_pretrained_part_frozen(tmp_path):
    keys = {"data.train": write_question_trees(tmp_path / "a.trees"), "train.epochs": 1}
    dj.train_and_evaluate(
        small_config(keys | {"train.pretrain_epochs": 1}, "ctbcnn"), tmp_path / "a"
    )
    keys |= {"init_from": str(tmp_path / "a")}
    dj.train_and_evaluate(small_config(keys | {"parser": "auto"}, "ctbcnn"), tmp_path / "b")
    before, after = (dj.load(tmp_path / name).networks.members[0]["encoder"] for name in "ab")
    assert same(before.pop("composition"), after.pop("composition")) and not same(before, after)
    assert not (tmp_path / "b" / "pretraining.jsonl").exists()


def test_a_blend_keeps_the_classes_that_new_rows_lack_and_gains_one(tmp_path):
    def trained(name, rows, **keys):
        keys["data.train"] = write_csv(tmp_path / f"{name}.csv", ["text", "label"], rows)
        dj.train_and_evaluate(changed_config("classify", LEAN | keys), tmp_path / name)
        return dj.load(tmp_path / name)

    def right(model, rows):
        found = model.predict(text for text, _ in rows)
        return np.mean(
            [row["prediction"] == label for row, (_, label) in zip(found, rows, strict=True)]
        )

    source, test = trained("a", ROWS[::2]), ROWS[1::4]
    more = [row for row in ROWS[3::4] if row[1] not in ("time", "place")]
    model = trained("b", more + PETS, init_from=tmp_path / "a")
    assert right(model, test) >= right(source, test) - 0.02 > 0.7
    assert right(model, [("my dog purred 99 times", "pets")]) == 1
    assert model.explain(["my dog purred"])[0].prediction == "pets"


def test_a_regressor_keeps_its_scale(tmp_path):
    rows, keys = made_up("regress"), {"task": "regress", "parser": "chain"}
    keys["data.train"] = write_csv(tmp_path / "a.csv", ["text", "label"], rows)
    dj.train_and_evaluate(small_config(keys), tmp_path / "a")
    high = [(text, number + 5) for text, number in rows]
    model = tuned(
        tmp_path / "a", tmp_path / "b", high, {"task": "regress", "train.learning_rate": 0.0}
    )
    found = (
        [r["prediction"] for r in m.predict(["cat tree"])] for m in (model, dj.load(tmp_path / "a"))
    )
    assert_array_equal(*found)
    assert model.fitted_task.limits == (10, 16.5)


def test_another_source_is_another_run(tmp_path):
    config = small_config({"parser": "chain", "train.epochs": 1})
    dj.train_and_evaluate(config, tmp_path / "a")
    tuned(tmp_path / "a", tmp_path / "b", ROWS)
    config.train.update(epochs=6)
    dj.train_and_evaluate(config, tmp_path / "a")
    assert len(read_json_lines(tmp_path / "a" / "history.jsonl")) == 6
    with pytest.raises(dj.UserError, match=r"differs in inputs\.init_from"):
        tuned(tmp_path / "a", tmp_path / "b", ROWS)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"init_from": "nowhere"}, "init_from: nowhere holds no saved model"),
        ({"init_from": "", "train.freeze_encoder": True}, "need init_from"),
        ({"learner": "svm"}, "linear baseline is not fine-tuned"),
    ],
)
def test_a_mistake_is_refused_at_once(workdir, keys, message):
    with pytest.raises(dj.UserError, match=message):
        run_settings(small_config({"init_from": str(workdir)} | keys))


@pytest.mark.parametrize(
    "vary", [{"model.trees": ["parsed", "random"]}, {"recipe": ["cnn", "lstm"]}]
)
def test_a_comparison_of_what_init_from_replaces_is_refused(workdir, tmp_path, vary):
    with pytest.raises(dj.UserError, match="comes from the model of init_from"):
        dj.compare("quickstart", vary, tmp_path, changes={"init_from": workdir})


def test_the_estimator_matches_spellings_and_keeps_the_other_classes(workdir):
    texts, labels = zip(*((t, x.title()) for t, x in ROWS if x in ("person", "place")), strict=True)
    fitted = dj.TextClassifier("depcnn", epochs=1, config={"init_from": str(workdir)})
    asked = ["Where is it?", "Why is it?"]
    assert fitted.fit(texts, labels).predict(asked).tolist() == ["Place", "reason"]
    assert_allclose(fitted.predict_proba(asked).sum(1), 1, atol=1e-6)


def test_new_labels_of_a_set_are_predicted_in_the_order_that_labels_are_shown_in():
    earlier = MultiLabel(classes=("b",), thresholds=(0.3,))
    task = MultiLabel(classes=("a", "B")).warm_start(earlier)
    assert (task.classes, task.thresholds) == (("b", "a"), (0.3, 0.5))
    assert task.results(np.ones((1, 2)))[0]["prediction"] == ["a", "b"]


def test_runs_that_keep_the_head_share_no_inputs_with_those_that_do_not(workdir):
    keys = ({"init_from": str(workdir), "train.new_head": new} for new in (False, True))
    kept, new = (run_settings(small_config(each)) for each in keys)
    assert Inputs.key(kept) != Inputs.key(new)
