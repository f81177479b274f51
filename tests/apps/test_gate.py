"""`evaluate --against`: its statistics, and what it reports for each task."""

import csv
import json
import shutil
from pathlib import Path

import gate_cases
import numpy as np
import pytest
import scipy.stats
from helpers import ROOT, write_csv
from traffic import Traffic, relabelled

import depcnn_jax as dj
from depcnn_jax.inference.model import Model
from depcnn_jax.inputs.fingerprints import LearntRows
from depcnn_jax.inputs.parsers import get_parser
from depcnn_jax.tasks import TASKS
from depcnn_jax.tasks.evaluation.noninferiority import Gains, jackknife, significant_losses
from depcnn_jax.tasks.evaluation.significance import wilson_interval


def scripted(task, logits_by_text, learnt=()):
    """A model that looks its logits up by an example's last text."""

    class Scripted(Model):
        def stream_logits(self, examples):
            yield None, np.array([logits_by_text[texts[-1]] for texts in examples], np.float32)

    record = LearntRows().extended(dj.Example(texts, "") for texts in learnt)
    return Scripted(task, get_parser("chain"), None, learnt=record)


def classifier(classes, predictions, learnt=()):
    logits = {text: np.equal(classes, name) for text, name in predictions.items()}
    return scripted(TASKS["classify"](classes=classes), logits, [(text,) for text in learnt])


def labelled(folder, rows, header=("text", "label")):
    return write_csv(folder / "rows.csv", header, rows)


def right_and_wrong(fixed, broken, rows):
    return Gains(np.repeat([1.0, -1.0, 0.0], [fixed, broken, rows - fixed - broken]), 1.0)


@pytest.mark.parametrize("broken", [0, 3, 40])
def test_where_no_row_is_fixed_the_lower_end_is_wilsons(broken):
    low, _ = right_and_wrong(0, broken, 200).interval()
    assert low == pytest.approx(-wilson_interval(broken, 200)[1])


@pytest.mark.parametrize("rows", [20, 60, 150, 190, 260, 400])
def test_the_exact_chance_of_passing_at_the_margin_is_at_most_a_twentieth(rows):
    counts = [(f, b) for f in range(min(rows, 45)) for b in range(min(rows - f + 1, 45))]
    lows = np.array([right_and_wrong(*pair, rows).interval()[0] for pair in counts])
    tables = [(fixed, broken, rows - fixed - broken) for fixed, broken in counts]
    for margin in (0.005, 0.01, 0.02, 0.03):
        for fixed in (0, 0.003, 0.01, 0.03):
            rates = [fixed, fixed + margin, 1 - 2 * fixed - margin]
            chances = scipy.stats.multinomial.pmf(tables, rows, rates)
            assert 1 - chances[lows <= -margin].sum() <= 0.05


@pytest.mark.parametrize(("score", "rows"), [("map", 300), ("micro_f1", 200), ("r2", 600)])
def test_a_model_with_a_few_gross_errors_seldom_passes(score, rows, monkeypatch):
    """Files of these sizes often have none of those errors."""
    monkeypatch.setattr(gate_cases, "POPULATION", 20_000)
    case = gate_cases.CASES[score]
    new, old = gate_cases.population(case, "extreme")
    assert case.gains(new, old).mean == pytest.approx(-case.margin, abs=1e-3)
    assert gate_cases.pass_rate(case, new, old, rows, files=400) <= 0.05


def test_as_many_rows_as_it_asks_for_decide_four_times_in_five():
    rows, rng = right_and_wrong(3, 3, 100).units_to_decide(0.02), np.random.default_rng(0)
    files = rng.multinomial(rows, [0.03, 0.03, 0.94], 500)
    passed = [right_and_wrong(f, b, rows).interval()[0] > -0.02 for f, b, _ in files]
    assert np.mean(passed) == pytest.approx(0.8, abs=0.06)


def test_the_jackknife_of_a_mean_gives_back_the_values():
    values = np.array([3.0, 1.0, 4.0, 1.5])
    assert jackknife(lambda kept: values[kept].mean(), np.arange(4)) == pytest.approx(values)


def test_models_with_other_classes_are_compared_on_the_rows_that_neither_has_learnt(tmp_path):
    truth = {f"{name} {n}": name for name in ("fee", "card", "loan") for n in range(10)}
    path = labelled(tmp_path, truth.items())
    before = {text: label.replace("loan", "fee") for text, label in truth.items()}
    after = {text: "loan" if label == "loan" else "Fee" for text, label in truth.items()}
    old = classifier(["card", "fee"], before, learnt=["LOAN 0!"])
    new = classifier(["loan", "Fee"], after, learnt=["loan 1", "fee 0"])

    result = dj.evaluate(new, path, against=old, output=tmp_path / "changed.csv")
    assert (result["examples"], result["learnt_rows_left_out"]) == (27, 3)
    assert (result["old"]["accuracy"], result["new"]["accuracy"]) == (19 / 27, 17 / 27)
    assert result["difference"] == pytest.approx(-2 / 27)
    assert (result["added_classes"], result["dropped_classes"]) == (["loan"], ["card"])
    assert result["worse_classes"] == [
        {"name": "card", "rows": 10, "broken": 10, "fixed": 0, "significant": True}
    ]
    assert (result["broken_rows"], result["fixed_rows"]) == ([*range(12, 22)], [*range(24, 32)])
    header, first, *_, last = csv.reader((tmp_path / "changed.csv").read_text().splitlines())
    assert header == ["text", "label", "row", "change", "old_prediction", "new_prediction"]
    assert first == ["card 0", "card", "12", "broken", "card", "Fee"]
    assert last == ["loan 9", "loan", "31", "fixed", "fee", "loan"]


@pytest.mark.parametrize(
    ("rows", "broken", "verdict", "words"),
    [
        (189, 0, "pass", "It passes"),
        (188, 0, "undecided", "188 rows are too few"),
        (400, 9, "undecided", "It is worse, and it fails"),
        (400, 20, "worse", "worse by more than 0.02"),
    ],
)
def test_the_verdict(tmp_path, rows, broken, verdict, words):
    truth = {f"text {n}": "ab"[n % 2] for n in range(rows)}
    worse = truth | {f"text {2 * n}": "b" for n in range(broken)}
    new, old = classifier(["a", "b"], worse), classifier(["a", "b"], truth)
    result = dj.evaluate(new, labelled(tmp_path, truth.items()), against=old)
    assert (result["verdict"], result["passed"]) == (verdict, verdict == "pass")
    assert words in result["summary"]
    assert (result["rows_needed"] or 0) > rows or verdict != "undecided"


@pytest.mark.parametrize(("dev", "scored"), [(4, 16), (10, 20)])
def test_dev_rows_are_left_out_where_they_can_be_told_from_test_rows(tmp_path, dev, scored):
    truth = {f"text {n}": "ab"[n % 2] for n in range(20)}
    path, examples = labelled(tmp_path, truth.items()), [dj.Example((t,), "") for t in truth]
    held_out, dev_rows = (LearntRows().extended(examples[:count]) for count in (10, dev))
    old = classifier(["a", "b"], truth)
    new = old.replace(held_out=held_out, dev_rows=dev_rows)
    assert dj.evaluate(new, path)["examples"] == scored
    assert dj.evaluate(new, path, against=old)["examples"] == scored


def test_rows_that_were_pasted_again_are_no_more_evidence(tmp_path):
    truth = {f"text {n}": "ab"[n % 2] for n in range(50)}
    new, old = classifier(["a", "b"], truth), classifier(["a", "b"], truth | {"text 0": "b"})
    once, often = (
        dj.evaluate(new, labelled(tmp_path, [*truth.items()] * times), against=old)
        for times in (1, 10)
    )
    assert often["interval"] == pytest.approx(once["interval"]) and not often["passed"]


@pytest.mark.parametrize("learner", ["new", "old", "both", "neither"])
def test_a_stock_message_that_breaks_fails_whoever_has_learnt_it(tmp_path, learner):
    traffic = Traffic()
    messages, stock = traffic.messages(card=200, refund=200), traffic.stock(100)
    truth, classes = dict(messages + stock), ["agent", "card", "refund"]
    path, learnt = labelled(tmp_path, truth.items()), [traffic.stock(1)[0][0]]
    right = classifier(classes, truth, learnt * (learner in ("old", "both")))
    wrong = truth | dict(relabelled(stock, "card"))
    wrong = classifier(classes, wrong, learnt * (learner in ("new", "both")))

    result = dj.evaluate(wrong, path, against=right, accept_class="agent")
    assert (result["verdict"], result["examples"]) == ("worse", 500)
    assert result["difference"] == pytest.approx(-0.2) and len(result["broken_rows"]) == 100
    # The model that mends it, and one that leaves it alone, are no worse.
    assert dj.evaluate(right, path, against=wrong)["passed"]
    assert dj.evaluate(right, path, against=right)["passed"]


def test_rows_that_only_the_new_model_has_learnt_do_not_make_up_for_its_errors(tmp_path):
    traffic = Traffic()
    stock, hard = traffic.stock(30, "card"), traffic.messages(card=40)
    truth = dict(traffic.messages(card=200, refund=200) + stock + hard)
    old = classifier(["card", "refund"], truth | dict(relabelled(hard, "refund")))
    learnt = [text for text, _ in stock[:1] + hard]
    new = classifier(["card", "refund"], truth | dict(relabelled(stock, "refund")), learnt)
    result = dj.evaluate(new, labelled(tmp_path, truth.items()), against=old)
    assert (result["verdict"], result["learnt_rows_left_out"]) == ("worse", 40)
    assert result["difference"] == pytest.approx(-30 / 430)


@pytest.mark.parametrize(("rare", "fault"), [(0, "lacks"), (1, "lacks"), (8, "is worse on")])
def test_a_rare_class_that_is_lost_fails_unless_it_is_accepted(tmp_path, rare, fault):
    truth = dict(Traffic().messages(card=700, refund=700, fraud=rare))
    path, classes = labelled(tmp_path, truth.items()), ["card", "refund", "fraud"]
    missed = {text: label.replace("fraud", "card") for text, label in truth.items()}
    old, new = classifier(classes, truth), classifier(classes[: 3 - (fault == "lacks")], missed)
    result = dj.evaluate(new, path, against=old, accept_class=["card"])
    assert result["interval"][0] > -0.02 and not result["passed"]
    assert result["failed_classes"] == ["fraud"] and "It passes" not in result["summary"]
    assert fault in result["summary"] and "'fraud'" in result["summary"]
    assert dj.evaluate(new, path, against=old, accept_class="Fraud")["passed"]


def test_a_stock_message_that_is_fixed_does_not_hide_the_loss_of_its_class(tmp_path):
    traffic, classes = Traffic(), ["card", "refund", "fraud"]
    frauds, stock = traffic.messages(fraud=15), traffic.stock(30, "fraud")
    truth = dict(traffic.messages(card=400, refund=400) + frauds + stock)
    old = classifier(classes, truth | dict(relabelled(stock, "card")))
    new = classifier(classes, truth | dict(relabelled(frauds[1:], "card")))
    result = dj.evaluate(new, labelled(tmp_path, truth.items()), against=old, margin=0.05)
    assert (result["verdict"], result["failed_classes"]) == ("worse", ["fraud"])
    assert "14 rows broken and 1 fixed when copies count as one" in result["summary"]


def test_a_loss_in_one_class_counts_if_it_is_above_the_margin_and_not_chance():
    def found(rows, broken, fixed):
        others = [np.full(76, 13), np.arange(76) % 3, np.arange(76) % 2]
        counts = map(np.append, (rows, broken, fixed), others)
        return np.flatnonzero(significant_losses(*counts, margin=0.02)).tolist()

    assert found(8, 8, 0) == found(300, 20, 5) == [0]
    assert found(1, 1, 0) == found(300, 12, 8) == found(3000, 20, 0) == []


@pytest.mark.parametrize("classes", [2, 10, 77])
def test_chance_fails_a_class_at_most_one_time_in_twenty(classes):
    changes = np.random.default_rng(0).poisson(100 / classes, (3000, 2, classes))
    assert np.mean([significant_losses(sum(c), *c, margin=0).any() for c in changes]) <= 0.05


@pytest.mark.parametrize("log_units", [(0, 0), (1, 0), (1, 3)])
def test_prices_are_gated_on_their_ratios_whatever_scale_the_models_have(tmp_path, log_units):
    prices = dict(Traffic().prices(1200))
    path, new_unit, old_unit = labelled(tmp_path, prices.items()), *log_units

    def model(unit, guess):
        task = TASKS["regress"](log_unit=unit)
        return scripted(task, {text: task.transformed([guess(p)]) for text, p in prices.items()})

    def gated(guess):
        return dj.evaluate(model(new_unit, guess), path, against=model(old_unit, lambda p: 1.1 * p))

    assert gated(lambda price: 0.9 * price)["passed"]
    cheap = gated(lambda price: price * (100 if price < 40 else 1))
    assert cheap["verdict"] == "worse" and len(cheap["broken_rows"]) == 400
    assert cheap["difference"] == pytest.approx(cheap["new"]["r2"] - cheap["old"]["r2"])
    dear = gated(lambda price: price * (0.4 if price > 100_000 else 1))
    assert (dear["verdict"], dear["score"]) == ("worse", "within_twofold")


def test_numbers_that_are_all_too_high_fail_although_they_correlate(tmp_path):
    truth = {f"text {n}": n % 5 for n in range(400)}
    old, new = (
        scripted(TASKS["regress"](), {text: [n + shift] for text, n in truth.items()})
        for shift in (0, 1)
    )
    result = dj.evaluate(new, path := labelled(tmp_path, truth.items()), against=old)
    assert result["new"]["pearson"] == pytest.approx(1)
    assert (result["score"], result["margin"], result["verdict"]) == ("r2", 0.05, "worse")
    assert result["difference"] == pytest.approx(-1 / 2) and len(result["broken_rows"]) == 400
    assert dj.evaluate(old, path, against=new)["passed"]


def test_sets_are_gated_on_micro_f1(tmp_path):
    path = labelled(tmp_path, [("one", "a;b"), ("two", "b"), ("three", "")])
    task = TASKS["multilabel"](classes=["a", "b"], thresholds=[0.5, 0.5], separator=";")
    old = scripted(task, {"one": [1, 1], "two": [-1, -1], "three": [-1, -1]})
    new = scripted(task, {"one": [-1, 1], "two": [-1, 1], "three": [1, -1]})
    result = dj.evaluate(new, path, against=old)
    assert result["difference"] == pytest.approx(4 / 6 - 4 / 5)
    assert (result["broken_rows"], result["fixed_rows"]) == ([2, 4], [3])
    assert [(row["name"], row["broken"]) for row in result["worse_classes"]] == [("a", 2)]


def test_a_ranking_is_gated_by_query_and_a_learnt_query_is_left_out_whole(tmp_path):
    rows = [(q, f"{q} {n}", int(n == 0)) for q in ("who", "why", "how") for n in range(3)]
    task, path = TASKS["rank"](classes=["0", "1"]), tmp_path / "rows.csv"
    write_csv(path, ["query", "candidate", "label"], rows)
    logits = {candidate: [0, label] for _, candidate, label in rows}
    old = scripted(task, logits, learnt=[("how", "how 2")])
    result = dj.evaluate(scripted(task, logits | {"why 2": [0, 2]}), path, against=old)
    assert (result["score"], result["difference"], result["examples"]) == ("map", -0.25, 6)
    assert result["interval"] == pytest.approx(Gains(np.array([0, -0.5]), 1).interval())
    assert (result["broken_rows"], result["fixed_rows"]) == ([5], [])


def test_a_users_task_needs_no_scores_by_example(tmp_path):
    class Sign(dj.Task):
        goals = ("hits",)

        def decode(self, logits):
            return {"prediction": np.where(logits[:, 0] > 0, "up", "down")}

        def scores(self, examples, logits):
            return {"hits": self.is_right(examples, logits).mean()}

    path = labelled(tmp_path, [(f"text {n}", "up") for n in range(20)])
    old, new = (scripted(Sign(), {f"text {n}": [n - k + 0.5] for n in range(20)}) for k in (1, 4))
    result = dj.evaluate(new, path, against=old)
    assert result["interval"] == pytest.approx(right_and_wrong(0, 3, 20).interval())
    assert result["broken_rows"] == [3, 4, 5]


def test_the_page_has_users_text_as_text(tmp_path):
    markup = "<img/src=x/onerror=alert(1)>"
    path = labelled(tmp_path, [(markup, markup, markup)], ["text", "label", markup])
    old, new = (classifier(["a", markup], {markup: name}) for name in (markup, "a"))
    dj.evaluate(new, path, against=old, output=tmp_path / "gate.html")
    page = (tmp_path / "gate.html").read_text()
    assert "<h1>The new model fails</h1>" in page and "Rows broken: 1" in page
    assert "<img" not in page and page.count("&lt;img/src=x") == 6


def test_the_command_takes_stored_models_and_its_status_is_the_verdict(cli):
    for number in (1, 2):
        shutil.unpack_archive(ROOT / "tests" / "stored" / f"format{number}.zip", f"v{number}")
    newer, older, rows = "v2/models/blend", "v1/models/depcnn", "--input=v1/texts.csv"
    status, out, log = cli("evaluate", f"--model={newer}", f"--against={older}", rows)
    alone = [dj.evaluate(model, "v1/texts.csv")["accuracy"] for model in (newer, older)]
    assert json.loads(out)["difference"] == pytest.approx(alone[0] - alone[1])
    assert status == 0 and log.count("no record of the rows that it learnt") == 2
    assert cli("evaluate", f"--model={older}", f"--against={newer}", rows)[0] == 3

    for flags, cause in [
        (["--margin=0.1"], "name the old with --against"),
        (["--against="], "--against is empty"),
        (["--against=v2/models/regress"], "compare two models of one task"),
        ([f"--against={older}", "--margin=2"], "as in 0.02 for two points"),
        ([f"--against={older}", "--output=v1/texts.csv"], "is the input too"),
    ]:
        status, out, log = cli("evaluate", f"--model={newer}", rows, *flags)
        assert (status, out, log.count("\n")) == (1, "", 1) and cause in log
    assert Path("v1/texts.csv").read_text().startswith("text,label")
