"""What training says of files that are shaped like real traffic, in its summary and its report."""

import html
from pathlib import Path

import numpy as np
import pytest
from traffic import Traffic, relabelled, write_rows

import depcnn_jax as dj
from depcnn_jax.experiments.config.checks import run_settings
from depcnn_jax.experiments.config.loading import changed_config
from depcnn_jax.experiments.fitting.baseline import baseline_outcomes
from depcnn_jax.experiments.fitting.inputs import Inputs
from depcnn_jax.experiments.reporting.notes import notes
from depcnn_jax.experiments.reporting.report import conclusions
from depcnn_jax.support.storage import read_json, read_json_lines
from depcnn_jax.tasks import TASKS
from depcnn_jax.tasks.evaluation.clusters import clustered_interval
from depcnn_jax.tasks.evaluation.error_analysis import PerExampleResults, by_class, seldom_predicted
from depcnn_jax.tasks.evaluation.significance import PROPORTION, UNBOUNDED, wilson_interval

TOPICS = ["card", "refund", "delivery", "login", "lost_card", "refund_amount"]


@pytest.fixture
def train(cli):
    """Returns a run's metrics and its summary, once it has seen that the report has the notes."""

    def run(config, *flags, workdir="run", **parts):
        files = [f"--config.data.{p}={write_rows(f'{p}.csv', rows)}" for p, rows in parts.items()]
        quick = ["--config.review.errors=0", "--noconfig.job.keep_weights", f"--workdir={workdir}"]
        status, out, log = cli(f"--config={config}", *files, *quick, *flags)
        assert status == 0, log
        page = html.unescape(Path(workdir, "report.html").read_text(encoding="utf-8"))
        for line in out.split("\n\n")[0].splitlines():
            assert line.startswith(("dev ", "test ", "Means of")) or line in page
        return read_json(Path(workdir, "metrics.json")), out

    return run


def test_the_same_rows_give_one_baseline_under_every_recipe(train):
    traffic = Traffic()
    rows = traffic.messages(**dict.fromkeys(TOPICS[:2], 8), **dict.fromkeys(TOPICS[2:], 2))
    test = traffic.messages(**dict.fromkeys(TOPICS, 20))
    # Capitals, full-width letters and a typo, which the recipes read in different ways.
    test = [(t.upper().replace("A", "\uff21").replace("REFUND", "REFNUD"), y) for t, y in test]
    metrics, _ = train("classify:svm_chars", train=rows, test=test)
    wanted = read_json(Path("run/evidence.json"))["baseline"]
    assert 0.5 < metrics["test"]["accuracy"] == np.mean(wanted) < 1
    assert metrics["yardstick"]["verdict"] == "This model and the baseline are level."

    as_typed = {"model.lowercase": False, "model.plain_spelling": False, "data.refit": False}
    for recipe, keys in [("blend", {"train.class_weights": True}), ("best", as_typed), ("svm", {})]:
        keys |= {"data.train": "train.csv", "data.test": "test.csv"}
        inputs = Inputs(run_settings(changed_config(f"classify:{recipe}", keys)))
        assert baseline_outcomes(inputs, *inputs.encode(inputs.splits())) == wanted


def test_the_baseline_learns_the_names_of_the_classes(train):
    rows = [("it never came", "parcel"), ("too much was taken", "charge")]
    test = [("my parcel", "parcel"), ("that charge", "charge")]
    metrics, _ = train("classify:svm", train=rows, test=test)
    assert (metrics["yardstick"]["baseline"]["value"], metrics["test"]["accuracy"]) == (1, 0.5)


def test_leaving_out_a_stock_message_hides_no_error_and_a_key_keeps_it(train):
    traffic = Traffic()
    rows = traffic.messages(card=30, refund=30) + traffic.stock(5, "refund")
    test = traffic.shuffled(traffic.messages(card=40, refund=40) + traffic.stock(20, "card"))
    dev = [*traffic.messages(card=4, refund=4), rows[0]]

    metrics, out = train("classify", train=rows, dev=dev, test=test)
    assert metrics["left_out"] == {"dev": 1, "test": 20} and metrics["test"]["accuracy"] == 1
    assert "has their texts: 1." in out
    assert "left out, whose texts the model has learnt: 20. With them, the test file's" in out
    assert "accuracy is 80.0%. --config.data.whole_test keeps them." in out

    whole, out = train("classify", "--config.data.whole_test", workdir="all", train=rows, test=test)
    scored = [row["text"] for row in read_json_lines(Path("all/predictions.jsonl"))]
    assert scored == [text for text, _ in test] and whole["left_out"]["test"] == 0
    assert whole["test"]["accuracy"] == 0.8
    assert "learnt: 20. Without them, the test file's accuracy is 100.0%." in out
    assert "only 81 distinct texts, and one stands on 20. Counting each text once, " in out
    assert whole["copies"]["value"] == pytest.approx(80 / 81)


def test_a_stock_message_that_is_too_common_to_hold_out_has_its_errors_counted(train):
    traffic = Traffic()
    rows = traffic.stock(25, "card") + traffic.stock(15, "refund")
    metrics, out = train("classify", train=rows + traffic.messages(card=80, refund=80))
    assert metrics["test"]["accuracy"] == 1 and metrics["stock_message"]["rows"] == 40
    assert "stands on 40 rows, too many to hold out" in out
    assert f"gets {metrics['stock_message']['wrong']} wrong" in out
    assert metrics["stock_message"]["wrong"] == 15


def test_a_test_file_that_training_has_whole_is_still_scored(train):
    rows = Traffic().messages(card=20, refund=20)
    metrics, out = train("classify:svm", train=rows, test=relabelled(rows[:20], "refund"))
    assert metrics["test"]["accuracy"] == 1 and metrics["learnt_test_rows"]["without"] == {}
    assert "learnt: 20. With them, the test file's accuracy is 0.0%." in out


def test_a_lead_on_one_stock_message_could_be_chance():
    def verdict(text_ids):
        fields = dict.fromkeys(PerExampleResults.__dataclass_fields__, ())
        fields |= {"labels": ["a"] * 500, "guesses": ["a"] * 500, "confidence": [1.0] * 500}
        fields |= {"outcomes": [1.0] * 500, "baseline": [1.0] * 400 + [0.0] * 100}
        results = PerExampleResults(**fields | {"text_ids": text_ids, "cluster_ids": text_ids})
        return conclusions(TASKS["classify"](), results)["yardstick"]

    distinct, stock = verdict([*range(500)]), verdict([*range(400), *[400] * 100])
    assert distinct["p_value"] < 1e-9 and stock["p_value"] == 1
    assert distinct["baseline"]["interval"][1] < 0.84 < 0.95 < stock["baseline"]["interval"][1]


def test_repeating_every_row_narrows_no_interval():
    right, ids = np.array([1.0] * 30 + [0.0] * 10), [*range(40)]
    assert clustered_interval(right, ids, PROPORTION) == wilson_interval(30, 40)
    for values, score_range in [(right, PROPORTION), (right * 0, PROPORTION), (right, UNBOUNDED)]:
        once = clustered_interval(values, ids, score_range)
        assert clustered_interval(np.tile(values, 5), ids * 5, score_range) == pytest.approx(once)


def test_copies_junk_and_a_class_of_one_row_flatter_no_cross_validation(train):
    """The labels of the repeated sentences are random, so they can only be learnt by heart."""
    traffic = Traffic()
    noise = [(text, "ab"[n % 2]) for n, (text, _) in enumerate(traffic.strays(40))]
    rows = traffic.repeated(noise, 4) + traffic.stock(45) + traffic.junk(19)
    rows += traffic.messages(fraud=1)
    metrics, _ = train("classify:svm_chars", "--config.data.folds=2", train=rows)
    results = read_json_lines(Path("run/predictions.jsonl"))
    assert np.mean([r["prediction"] == r["label"] for r in results if r["label"] in "ab"]) < 0.7
    assert (metrics["copies"]["rows"], metrics["copies"]["commonest"]) == (225, 45)
    assert "agent" in [row["name"] for row in metrics["seldom_predicted"]]


def with_a_rare_class(task, share, traffic, count):
    """The rare class is a fifth of the messages about cards, and nothing tells which."""
    rare = round(count * share)
    cards, others = traffic.messages(card=5 * rare), traffic.messages(refund=count - 5 * rare)
    urgent = "usual;urgent" if task == "multilabel" else "urgent"
    rows = relabelled(cards[:rare], urgent) + relabelled(cards[rare:] + others, "usual")
    if task == "pair_classify":
        rows = [(text, " ".join(reversed(text.split()))[:-1], label) for text, label in rows]
    return traffic.shuffled(rows)


@pytest.mark.parametrize(
    ("config", "share"),
    [
        ("classify", 0.1),
        ("classify:svm_chars", 0.02),
        ("multilabel:svm_chars", 0.1),
        ("pair_classify", 0.1),
    ],
)
def test_a_class_that_is_seldom_predicted_is_named_with_flags_that_find_it(train, config, share):
    traffic, task = Traffic(), config.partition(":")[0]
    parts = {"train": 400, "dev": 100 if "svm" in config else 19, "test": 300}  # So, no network.
    parts = {part: with_a_rare_class(task, share, traffic, n) for part, n in parts.items()}
    metrics, out = train(config, "--noconfig.review.baseline", **parts)
    [named] = metrics["seldom_predicted"]
    assert (named["name"], named["rows"]) == ("urgent", 300 * share)
    [line] = (line for line in out.splitlines() if "seldom predicted: 'urgent'" in line)

    flags = [word for word in line.split() if word.startswith("--")]
    metrics, out = train(config, "--noconfig.review.baseline", *flags, workdir="traded", **parts)
    results = read_json_lines(Path("traded/predictions.jsonl"))
    found = ["urgent" in row["prediction"] for row in results if "urgent" in row["label"]]
    assert np.mean(found) >= 0.4 and "seldom predicted" not in out
    others = (row for row in results if "card" not in row.get("text", row.get("text1")))
    assert np.mean(["urgent" in row["prediction"] for row in others]) < 0.25


def test_a_miss_among_many_small_classes_names_none():
    def named(labels, predictions):
        return [row["name"] for row in seldom_predicted(by_class(labels, predictions))]

    assert named([*"abcdef"], [*"aacdee"]) == []
    assert named([*"aaaabbbb"], [*"aaaaaaaa"]) == ["b"]
    assert named([*"a" * 49, "b"], [*"a" * 50]) == ["b"]


@pytest.mark.parametrize(
    ("config", "keys", "metrics", "says_so"),
    [
        ("classify:depcnn", {}, {}, True),
        ("duplicates", {}, {}, True),
        ("classify:dtbcnn", {"parser": "chain"}, {}, True),
        ("quickstart", {"model.trees": "chain"}, {}, True),
        ("pair_classify", {}, {"shares": {"ngrams": 1, "network": 1}}, True),
        ("pair_classify", {}, {"shares": {"ngrams": 1}}, False),
        ("classify:dtbcnn", {}, {}, False),
        ("classify:svm", {}, {}, False),
        ("quickstart", {}, {}, False),
    ],
)
def test_a_tree_model_that_read_chains_says_so(config, keys, metrics, says_so):
    settings = run_settings(changed_config(config, keys | {"data.train": "a.csv"}))
    lines = notes(metrics, settings, TASKS[settings.task]())
    assert ["read chains of words" in line for line in lines] == [True] * says_so


def test_a_stored_or_continued_tree_model_keeps_its_chains(cli, monkeypatch):
    keys = {"data.train": write_rows("a.csv", Traffic().messages(card=12, refund=12))}
    keys |= {"model.embedding": "rand", "model.dim": 4, "model.filters": 4, "model.hidden": 0}
    keys |= {"train.epochs": 1, "review.errors": 0, "review.baseline": False}
    command = ["--config=classify:dtbcnn", *(f"--config.{k}={v}" for k, v in keys.items())]
    with monkeypatch.context() as patch:
        patch.setattr("depcnn_jax.experiments.run.stored_defaults", lambda _: 3)
        assert "d-TBCNN read chains of words" in cli(*command)[1]
    [workdir] = Path("runs").iterdir()
    assert "holds this run, finished" in cli(*command)[2]
    assert dj.load(workdir).parser.name == "chain"

    assert run_settings(changed_config("classify:dtbcnn", keys)).parser == "stanza:en"
    continued = changed_config("classify:dtbcnn", keys | {"init_from": str(workdir)})
    assert run_settings(continued).parser == "chain"


def test_a_comparison_is_not_won_on_one_stock_message(tmp_path):
    """Only character n-grams tell that the stock message is about an order."""
    traffic = Traffic()
    rows = traffic.messages(card=20, refund=20) + [(f"reordered {n}", "agent") for n in range(10)]
    test = traffic.messages(card=40, refund=40)
    test += [(f"ordered {100_000 + n}", "agent") for n in range(20)]
    files = {"train": rows, "test": test}
    changes = {f"data.{p}": write_rows(tmp_path / f"{p}.csv", files[p]) for p in files}
    vary = {"recipe": ["svm_tfidf", "svm_chars"]}
    cells = dj.compare("classify", vary, tmp_path / "out", seeds=2, changes=changes)["cells"]
    difference = cells[1]["difference"]
    assert (difference["mean"], difference["verdict"]) == (pytest.approx(0.2), "could be chance")
