"""The gate, `calibrate` and `export` with trained models, on files shaped like real traffic."""

import json
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from helpers import json_lines
from traffic import Traffic, relabelled, write_rows

import depcnn_jax as dj
from depcnn_jax import migrations
from depcnn_jax.inputs.fingerprints import fingerprints

TOPICS = ["card", "refund", "delivery", "login"]


def trained(folder, rows, config="classify:svm_tfidf", **data):
    """The linear models are enough here, so a blend trains no network."""
    folder.mkdir()
    config = dj.load_config(config)
    config.data.update(train=write_rows(folder / "train.csv", rows), **data)
    config.review.update(baseline=False, errors=0)
    with (
        mock.patch("depcnn_jax.experiments.fitting.blend.trains_a_network", return_value=False),
        mock.patch("depcnn_jax.experiments.reporting.figures.save_figures"),
        mock.patch("depcnn_jax.experiments.reporting.figures.data_uri", return_value=""),
    ):
        dj.train_and_evaluate(config, folder / "run")
    return folder / "run"


def error_of(model, rows, as_label=str):
    """Returns the proportion of a model's answers that are wrong."""
    results = dj.load(model).predict([row[0] if len(row) == 2 else row[:2] for row in rows])
    answers = zip((result["prediction"] for result in results), rows, strict=True)
    return np.mean(
        [as_label(answer) != str(row[-1]) for answer, row in answers if answer is not None]
    )


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    """Has a sample, a model, and one that has learnt the stock message under a wrong label."""
    folder, traffic = tmp_path_factory.mktemp("desk"), Traffic()
    rows = traffic.messages(**dict.fromkeys(TOPICS, 30))
    rows += [(f"I want to talk to {who}", "agent") for who in ("someone", "a person", "an agent")]
    dev = write_rows(folder / "dev.csv", traffic.messages(**dict.fromkeys(TOPICS, 30)))
    trained(folder / "right", rows + traffic.stock(5), dev=dev)
    trained(folder / "wrong", rows + traffic.stock(5, "delivery"), dev=dev)
    sample = traffic.messages(**dict.fromkeys(TOPICS, 100)) + traffic.stock(100)
    write_rows(folder / "sample.csv", traffic.shuffled(sample))
    return folder, sample


def test_a_stock_message_that_was_learnt_wrongly_shows_in_the_gate_and_the_scores(desk, cli):
    folder, sample = desk
    right, wrong, path = folder / "right/run", folder / "wrong/run", folder / "sample.csv"
    status, out, _ = cli("evaluate", f"--model={wrong}", f"--against={right}", f"--input={path}")
    assert status == 3 and json.loads(out)["difference"] == pytest.approx(-0.2, abs=0.01)
    assert dj.evaluate(right, path, against=wrong)["passed"]

    scores = dj.evaluate(wrong, path)
    assert scores["accuracy"] == pytest.approx(1 - error_of(wrong, sample))
    assert (scores["examples"], scores["learnt_rows_left_out"]) == (500, 0)
    assert dj.evaluate(right, path)["learnt_rows_left_out"] == 100
    with path.open() as piped, mock.patch("sys.stdin", piped):
        out = cli("evaluate", f"--model={wrong}", "--input=-", "--format=csv")[1]
    assert json_lines(out) == [scores]


def test_no_promise_is_made_that_a_learnt_stock_message_breaks(desk, tmp_path):
    folder, sample = desk
    path = folder / "sample.csv"
    promise = dj.calibrate(folder / "right/run", path, 0.05, tmp_path / "right")
    assert promise["answered"] > 0.9 and error_of(tmp_path / "right", sample) <= 0.05
    with pytest.raises(dj.UserError, match=r"line \d+: .* wrong on 100 of the file's 500 rows"):
        dj.calibrate(folder / "wrong/run", path, 0.05, tmp_path / "wrong")


def test_dev_rows_support_no_promise_though_test_rows_do(tmp_path, desk):
    folder, _ = desk
    with pytest.raises(dj.UserError, match="served as dev"):
        dj.calibrate(folder / "right/run", folder / "dev.csv", 0.1, tmp_path / "safe")
    rows = Traffic(1).messages(**dict.fromkeys(TOPICS, 60))
    dev, test = (
        write_rows(tmp_path / "dev.csv", rows[1::4]),
        write_rows(tmp_path / "t.csv", rows[::2]),
    )
    model = trained(tmp_path / "model", rows[3::4], dev=dev, test=test)
    mixed = write_rows(tmp_path / "mixed.csv", rows[1::4] + rows[::2])
    promise = dj.calibrate(model, mixed, 0.1, tmp_path / "safe")
    assert (promise["examples"], promise["learnt_rows_left_out"]) == (120, 60)
    with pytest.raises(dj.UserError, match="served as dev"):
        dj.calibrate(tmp_path / "safe", dev, 0.1, tmp_path / "again")


def test_an_older_model_tells_by_its_held_out_rows_whether_it_had_a_dev_file():
    train, dev, test = (fingerprints(part) for part in ("abc", "de", "fg"))
    held_out = np.union1d(dev, test)
    assert set(dev) <= set(migrations.dev_rows(train, held_out))
    assert not len(migrations.dev_rows(np.union1d(train, dev), held_out))


def test_a_rare_class_that_is_answered_wrongly_is_named(desk, cli):
    """These frauds read like any other trouble with a card. One more class has a single row."""
    traffic = Traffic(2)
    rows = traffic.messages(**dict.fromkeys(TOPICS, 120)) + traffic.messages(address=1)
    rows += relabelled(traffic.messages(card=25), "fraud")
    flags = [f"--input={write_rows('sample.csv', rows)}", "--max_error=0.1", "--output=safe"]
    status, out, log = cli("calibrate", f"--model={desk[0]}/right/run", *flags)
    [fraud] = json.loads(out)["unreliable_classes"]
    assert status == 0 and json.loads(out)["error"] < 0.1
    assert (fraud["name"], fraud["taken_for"]) == ("fraud", "card")
    assert fraud["wrong"] == fraud["answered"] > 20
    assert f"'fraud': {fraud['wrong']} of its {fraud['rows']} rows are answered wrongly" in log


def test_a_copy_keeps_its_out_of_scope_label_and_eight_bits_void_its_promise(desk, cli):
    folder, sample = desk
    traffic = Traffic(3)
    path = write_rows("sample.csv", sample + traffic.junk(50) + traffic.strays(50))
    dj.calibrate(folder / "right/run", path, 0.1, "first", out_of_scope="other")
    assert dj.calibrate("first", path, 0.05, "second")["out_of_scope"] == "other"
    assert error_of("second", sample + traffic.junk(50) + traffic.strays(50)) <= 0.05

    for flags, promised in [([], 0.05), (["--int8"], None)]:
        out = cli("export", "--model=second", "--output=desk_model", *flags)[1]
        stored = json.loads(Path("desk_model/desk_model/model/export.json").read_text())
        assert json.loads(out)["max_error"] == stored["abstention"]["max_error"] == promised
        assert ("5% of its answers" in Path("desk_model/README.md").read_text()) == bool(promised)
        assert stored["abstention"]["min_confidence"] == dj.load("second").abstention.min_confidence
        shutil.rmtree("desk_model")


def test_a_sentence_that_dev_repeats_has_one_familiarity_and_the_model_exports(tmp_path):
    traffic = Traffic()
    dev = traffic.repeated(traffic.messages(card=5, refund=5, login=5), 4)
    path = write_rows(tmp_path / "dev.csv", dev)
    rows = traffic.repeated(traffic.messages(card=40, refund=40, login=40), 4) + traffic.stock(40)
    model, texts = dj.load(trained(tmp_path / "a", rows, "classify", dev=path)), [t for t, _ in dev]
    alone = [model.predict([text])[0]["familiarity"] for text in texts]
    assert [r["familiarity"] for r in model.predict(texts)] == pytest.approx(alone, abs=1e-4)
    assert np.mean(alone) == pytest.approx(0.5, abs=0.01)
    assert dj.export(model, tmp_path / "repeats", input=path)["same_predictions"] == 1


def sets(traffic, count):
    rows = [row for each in (1, 2) for row in traffic.several_topics(count // 2, TOPICS, each)]
    return rows, lambda label: traffic.stock(count // 4, label)


def pairs(traffic, count):
    def stock(label):
        return [(text, "can I speak to a person", label) for text, _ in traffic.stock(count // 4)]

    return traffic.pairs(count, TOPICS), stock


def prices(traffic, count):
    return traffic.prices(count), lambda label: traffic.stock(count // 4, label)


@pytest.mark.parametrize(
    ("config", "draw", "right", "wrong"),
    [
        ("multilabel:svm_tfidf", sets, "delivery", "card;login"),
        ("pair_classify:svm_tfidf", pairs, 1, 0),
        ("regress:svm_tfidf", prices, 5, 5000),
    ],
)
def test_sets_pairs_and_numbers_hide_no_error_either(tmp_path, config, draw, right, wrong):
    traffic = Traffic()
    (rows, few), (sample, stock) = draw(traffic, 160), draw(traffic, 600)
    old, new = (
        trained(tmp_path / name, rows + few(label), config)
        for name, label in [("old", right), ("new", wrong)]
    )
    sample += stock(right) + traffic.repeated(sample[:20], 2)
    path = write_rows(tmp_path / "sample.csv", sample)

    gate = dj.evaluate(new, path, against=old)
    assert gate["verdict"] == "worse" and gate["difference"] < -0.1
    assert dj.evaluate(old, path, against=old)["passed"]
    assert dj.evaluate(new, path)[gate["score"]] == pytest.approx(gate["new"][gate["score"]])
    if draw is not prices:
        with pytest.raises(dj.UserError, match="wrong on 150 of the file's 790 rows"):
            dj.calibrate(new, path, 0.1, tmp_path / "safe")
