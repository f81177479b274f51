"""A task from a plugin gets every command, and the package knows no task by its name."""

import ast
import csv
import re
from pathlib import Path

import flax.linen as nn
import numpy as np
import pytest
from helpers import ROOT, blocks, json_lines, small_config, topic_pairs, write_csv

import depcnn_jax as dj
from depcnn_jax.support.storage import read_json, read_json_lines
from depcnn_jax.tasks import TASKS

pytestmark = pytest.mark.usefixtures("registries")

PLUGIN = blocks("own-training.md", "python")[1]
TRAIN = ["--plugin=counts.py", "--config=count:average", "--config.data.train=pets.csv"]
TRAIN += ["--config.parser=chain", "--config.model.embedding=rand", "--config.model.dim=16"]
TRAIN += ["--config.train.epochs=8"]


@pytest.fixture
def pets(cli):
    texts = np.random.default_rng(0).choice(["cat", "tree", "<b>"], (300, 6))
    rows = [(" ".join(words), int(sum(words == "cat"))) for words in texts]
    write_csv("pets.csv", ["text", "label"], rows)
    Path("counts.py").write_text(PLUGIN)
    return rows


def test_a_plugins_task_trains_predicts_evaluates_and_explains(cli, pets):
    assert cli(*TRAIN, "--workdir=run")[0] == 0
    metrics, rows = (
        read_json(Path("run/metrics.json")),
        read_json_lines(Path("run/predictions.jsonl")),
    )
    labels, guesses = (np.array([row[key] for row in rows]) for key in ("label", "prediction"))
    assert metrics["test"]["mae"] == pytest.approx(np.abs(labels - guesses).mean())
    assert metrics["test"]["r2"] > 0.7
    report = Path("run/report.html").read_text()
    assert f"<td>2</td><td>{guesses[labels == 2].mean():.4g}</td>" in report
    assert report.count("<article>") == 10

    write_csv("test.csv", ["text", "label"], [(row["text"], row["label"]) for row in rows])
    using = ["--plugin=counts.py", "--model=run", "--input=test.csv"]
    assert json_lines(cli("evaluate", *using)[1]) == [
        pytest.approx(
            metrics["test"] | {"examples": len(rows), "learnt_rows_left_out": 0}, abs=1e-5
        )
    ]
    write_csv("test.csv", ["text", "label"], [(rows[0]["text"], 0), ("", "many")])
    first, empty = json_lines(cli("predict", *using)[1])
    assert first == pytest.approx({key: rows[0][key] for key in first} | {"label": 0}, abs=1e-3)
    null = {"prediction": None, "familiarity": None, "reason": "empty_text"}
    assert empty == {"text": "", "label": "many"} | null
    table = list(csv.reader(cli("predict", *using, "--output_format=csv")[1].splitlines()))
    assert [row[2] for row in table] == ["prediction", str(first["prediction"]), ""]
    assert cli("explain", *using, "--output=why.html")[0] == 0
    assert "but the label is <b>0</b>" in Path("why.html").read_text()
    assert "gives no confidence" in cli("predict", *using, "--min_confidence=0.5")[2]

    model = dj.load("run")
    [text] = model.explain(["cat tree"])[0].texts
    assert (model.task, model.classes) == ("count", []) and text.contributions[0] > 0
    del TASKS["count"]
    assert "--plugin" in cli("predict", *using[1:])[2]


def test_it_is_fitted_on_each_folds_training_part_and_can_be_compared(cli, pets):
    folds = [*TRAIN, "--config.data.folds=2", "--config.review.errors=0", "--workdir=cv"]
    assert cli(*folds)[0] == 0
    tested = read_json_lines(Path("cv/fold0/predictions.jsonl"))
    rest = sum(label for _, label in pets) - sum(row["label"] for row in tested)
    mean = read_json(Path("cv/fold0/model/model.json"))["task_fields"]["mean"]
    assert mean == pytest.approx(rest / (len(pets) - len(tested)), abs=0.1)
    assert mean != read_json(Path("cv/fold1/model/model.json"))["task_fields"]["mean"]

    status, out, _ = cli("compare", *TRAIN, "--vary=train.learning_rate=0,0.01", "--seeds=3")
    assert status == 0 and "better than 0" in out and "The score is r2" in out
    Path("counts.py").write_text(PLUGIN + "# Edited.")
    assert "differs in inputs.task" in cli(*folds)[2]


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--config.data.train=bad.csv", "bad.csv, line 3: the label is '2.5'; give a whole number"),
        (
            "--config.train.class_weights",
            "only for the task classify or pair_classify or classify_nodes or duplicates",
        ),
        ("--config.learner=svm", "svm is only for the task classify or"),
        ("--config.train.goal=accuracy", "choose from r2"),
    ],
)
def test_what_does_not_suit_it_is_refused(cli, pets, flag, message):
    write_csv("bad.csv", ["text", "label"], [("a", "1"), ("b", "2.5")])
    status, _, log = cli(*TRAIN, flag)
    assert status == 1 and message in log


class Gap(nn.Module):
    @nn.compact
    def __call__(self, texts, features, train=False):
        return nn.Dense(1, name="own")(abs(texts[0] - texts[1]))


def test_a_task_of_pairs_with_its_own_head_calibration_and_outcomes(tmp_path):
    @dj.register_task("near")
    class Near(dj.Task):
        cut: float = 0.0

        roles, goals, stratified = ("text1", "text2"), ("hits",), True

        def head(self, settings):
            return Gap()

        def targets(self, examples):
            return np.array([example.label == "1" for example in examples], "f4")

        def loss(self, logits, targets):
            return (logits[:, 0] - targets) ** 2

        def calibrate(self, examples, logits):
            return self.replace(cut=np.quantile(logits, 0.75))

        def decode(self, logits):
            return {"prediction": np.where(logits[:, 0] > self.cut, "1", "0"), "raw": logits}

        def outcomes(self, examples, logits):
            return (logits[:, 0] > self.cut) == self.targets(examples)

        def scores(self, examples, logits):
            return {"hits": np.mean(self.outcomes(examples, logits))}

    pairs = write_csv(tmp_path / "pairs.csv", ["text1", "text2", "label"], topic_pairs())
    config = small_config({"task": "near", "data.train": pairs, "parser": "chain", "ensemble": 2})
    metrics = dj.train_and_evaluate(config, tmp_path / "run")
    model, rows = dj.load(tmp_path / "run"), read_json_lines(tmp_path / "run/predictions.jsonl")
    assert [*model.networks.members[0]["head"]] == ["own"] and model.fitted_task.cut != 0
    found = model.predict([(row["text1"], row["text2"]) for row in rows])
    assert [row["prediction"] for row in found] == [row["prediction"] for row in rows]
    hits = np.mean([row["label"] == row["prediction"] for row in rows])
    assert metrics["test"]["hits"] == metrics["yardstick"]["model"]["value"] == pytest.approx(hits)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (("def loss", "def cost"), "has no method loss"),
        (('("r2",)', '"r2"'), "a tuple of goals"),
        (("goals =", 'roles = ("premise",)\n    goals ='), "the roles of Count must be"),
        (('"count"', '"rank"'), "belongs to Rank"),
        (("mean: float", "weights: tuple = ()\n    mean: float"), "Task has a member weights"),
        (("int(label)", "{label}"), "gives a set, which JSON cannot hold"),
        (('{"prediction": self', '{"guess": self'), 'must give a "prediction"'),
        (
            ("    def tables", "    outcomes = lambda *_: [0.5]\n    def tables"),
            "not its first goal",
        ),
        (('{"r2":', '{"r":'), "gives no 'r2', one of its goals"),
    ],
)
def test_a_task_that_breaks_the_contract_is_told_how(cli, pets, edit, message):
    Path("counts.py").write_text(PLUGIN.replace(*edit))
    status, _, log = cli(*TRAIN)
    assert status == 1 and message in log and "Epoch 1" not in log


def test_a_fault_in_the_reports_code_shows_before_training(cli, pets):
    Path("counts.py").write_text(PLUGIN.replace("np.unique", "np.uniq"))
    with pytest.raises(AttributeError, match="uniq"):
        cli(*TRAIN, "--workdir=run")
    assert not Path("run").exists()


def test_sets_of_labels_own_probabilities_and_a_score_of_nan(cli, pets):
    @dj.register_task("sets")
    class Sets(dj.Task):
        goals = ("undefined",)

        def read_label(self, label):
            return ("cats",) * (label != "0")

        def targets(self, examples):
            return np.zeros(len(examples), "f4")

        def loss(self, logits, targets):
            return logits[:, 0] ** 2

        def decode(self, logits):
            chances = [{"cats": row[0]} for row in logits]
            return {"prediction": [["cats"]] * len(logits), "probabilities": chances}

        def scores(self, examples, logits):
            return {"undefined": np.nan}

    flags = [
        "--config=sets:average",
        *TRAIN[2:-1],
        "--config.train.epochs=1",
        "--config.data.folds=2",
    ]
    assert cli(*flags, "--config.review.errors=99", "--workdir=run")[0] == 0
    report = Path("run/report.html").read_text()
    assert report.count("<article>") == sum(label == 0 for _, label in pets)
    assert "log-odds" not in report


def test_no_code_outside_tasks_compares_a_tasks_name():
    names = "|".join(TASKS)
    pattern = re.compile(rf"'({names})'|\btask(\.name)?\s*(==|!=|in\b(?! TASKS)|not in\b)")
    found = [
        f"{path.name}: {source}"
        for path in (ROOT / "depcnn_jax").rglob("*.py")
        if path.parent.name != "tasks"
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.Compare | ast.Match | ast.Dict)
        and pattern.search(source := ast.unparse(node))
    ]
    assert found == []
