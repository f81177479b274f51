"""`audit` and `suggest`, and the sheets that they write."""

import csv
import functools
import json
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from helpers import made_up, questions, small_config, write_csv
from traffic import Traffic, relabelled, write_pool, write_rows

import depcnn_jax as dj
from depcnn_jax.apps.labelling.selection import least_certain, representatives, sample
from depcnn_jax.inputs.files.reader import Layout, read_examples
from depcnn_jax.tasks import TASKS
from depcnn_jax.tasks.evaluation import label_errors
from depcnn_jax.trees.tree import as_string

ROWS = [(as_string(question.text), question.label) for question in questions()]
HEADER = ["text", "label"]


def audit(folder, rows, task="classify", recipe="blend", folds=2):
    config = dj.load_config(f"{task}:{recipe}")
    path = write_csv(folder / "a.csv", [*TASKS[task].roles, "label"], rows)
    config.data.update(folds=folds, train=path)
    return dj.audit(config)


def read(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_suspicion_by_hand():
    rows = np.array([[0.6, 0.3, 0.1], [0.6, 0.3, 0.1]])
    assert label_errors.class_suspicion(rows, np.array([0, 2])) == pytest.approx([1 / 3, 6 / 7])
    truth = np.array([[1, 0, 0], [0, 0, np.nan]])
    assert label_errors.set_suspicion(rows, truth) == pytest.approx([0.4, 0.6])
    assert label_errors.loss_suspicion(np.array([0, 0, 0, 4.0])) == pytest.approx([0, 0, 0, 0.5])


def test_a_wrong_label_comes_first_even_if_its_copies_would_vouch_for_it(tmp_path):
    text, label = ROWS[0]
    wrong = "time" if label != "time" else "place"
    rows = [*ROWS[1:], *((f"{text} {100_000 + n}", wrong) for n in range(6))]
    first = audit(tmp_path, rows, recipe="svm_tfidf")["rows"][:6]
    assert [row["row"] for row in first] == [*range(361, 367)]
    assert all(row["suggestion"] == label and row["suspicion"] > 0.5 for row in first)


@pytest.mark.parametrize(("task", "wrong"), [("multilabel", "bird;cat;dog"), ("regress", 11.5)])
def test_a_wrong_set_or_number_comes_first(tmp_path, task, wrong):
    rows = [*made_up(task)[:150], ("tree road house", wrong)]
    first = audit(tmp_path, rows, task)["rows"][0]
    assert first["row"] == 152 and first["suspicion"] > 0.9
    assert first["suggestion"] == (pytest.approx(10, abs=0.4) if task == "regress" else "")


def test_a_wrong_pair_comes_first_and_one_in_the_other_order_is_a_conflict(tmp_path):
    texts = [text for text, _ in ROWS[:61]]
    rows = [(texts[n], f"Tell me {texts[n + gap]}", 1 - gap) for n in range(60) for gap in (0, 1)]
    found = audit(tmp_path, [*rows, (rows[0][1], rows[0][0], "no")], "duplicates", "svm_tfidf")
    assert (found["rows"][0]["row"], found["rows"][0]["conflicts_with"]) == (122, "2")
    assert [(c["rows"], c["labels"]) for c in found["conflicts"]] == [([2, 122], ["1", "0"])]


def test_a_misspelt_class_and_a_row_that_is_only_for_training_are_judged_too(tmp_path):
    odd = [("Where is the bus stop?", "plcae", ""), ("Why is the door red?", "time", "x")]
    rows = [*((*row, "") for row in ROWS[::2]), *odd]
    config = dj.load_config("classify")
    config.data.train = write_csv(tmp_path / "a.csv", [*HEADER, "invented"], rows)
    config.data.update(folds=2, train_only_column="invented", test="unread.csv")
    first = dj.audit(config)["rows"][:2]
    assert {row["row"]: row["suggestion"] for row in first} == {182: "place", 183: "reason"}
    assert config.data.test == "unread.csv"


def ranked(found):
    """The places in the file of the rows, as the sheet orders them."""
    return [row["row"] - 2 for row in found["rows"]]


@pytest.mark.parametrize(("rare", "wrong"), [(40, 20), (8, 4)])
def test_being_rare_is_not_suspicious(tmp_path, rare, wrong):
    traffic = Traffic(0)
    rows = relabelled(traffic.messages(refund=wrong), "card")
    rows += traffic.messages(card=400 - rare - wrong, refund=rare)
    found = audit(tmp_path, rows, folds=5)
    assert sorted(ranked(found)[:wrong]) == [*range(wrong)]
    assert {row["suggestion"] for row in found["rows"][:wrong]} == {"refund"}
    assert wrong <= found["suspects"] <= wrong + 1 and found["overlapping_classes"] == []


def test_a_rare_label_that_is_left_out_comes_before_those_that_are_given(tmp_path):
    traffic = Traffic(0)
    frauds = traffic.several_topics(12, ["card", "fraud"], 2)
    rows = [*relabelled(frauds[:4], "card"), *frauds[4:], *traffic.messages(card=120, refund=120)]
    found = audit(tmp_path, rows, "multilabel")
    assert sorted(ranked(found)[:4]) == [0, 1, 2, 3] and 0 < found["suspects"] <= 4
    assert found["rows"][0]["suggestion"] == "card;fraud"


def test_balancing_by_hand():
    """The model gives rows of the rare class 0.4, whatever their label, and others 0.05."""
    labels = np.repeat([1, 0, 0], [100, 10, 890])
    match = np.repeat([0.4, 0.4, 0.05], [100, 10, 890])
    rows = label_errors.balanced_classes(np.c_[1 - match, match], labels, 0 * labels, ["0", "1"])
    odds = [0.6 / 0.4 * 88.5 / 911.5, 0.4 / 0.6 * 921.5 / 98.5, 0.05 / 0.95 * 921.5 / 98.5]
    suspicion = label_errors.class_suspicion(rows, labels)[[0, 100, 110]]
    assert suspicion / (1 - suspicion) == pytest.approx(odds)


def test_a_stock_message_counts_once_and_its_copies_outvote_one_of_them(tmp_path):
    """Neither it nor the one fraud is like any text that its model has learnt."""
    traffic = Traffic(0)
    rows = traffic.stock(1, "card") + relabelled(traffic.messages(login=2), "refund")
    rows += traffic.repeated(traffic.messages(card=10), 3) + traffic.stock(60)
    rows += traffic.messages(card=70, refund=70, login=70, fraud=1)
    found = audit(tmp_path, rows)
    assert sorted(ranked(found)[:3]) == [0, 1, 2] and found["suspects"] == 3
    assert {row["suggestion"] for row in found["rows"][:3]} == {"agent", "login"}
    assert found["overlapping_classes"] == []


@pytest.mark.parametrize(("task", "label"), [("classify", "agent"), ("multilabel", "agent;refund")])
def test_a_class_whose_only_text_is_a_stock_message_is_no_suspect(tmp_path, task, label):
    rows = [(f"my refund is missing for order {100_000 + n}", label) for n in range(40)]
    found = audit(tmp_path, rows + Traffic(0).messages(card=60, refund=60), task)
    assert max(row["suspicion"] for row in found["rows"] if row["label"] == label) < 0.5


def test_a_wrong_stock_message_casts_no_doubt_on_its_likes(tmp_path):
    traffic = Traffic(0)
    rows = [(f"my refund is missing for order {100_000 + n}", "card") for n in range(40)]
    found = audit(tmp_path, rows + traffic.messages(card=120, refund=40))
    assert ranked(found)[:40] == [*range(40)] and found["suspects"] == 40
    assert found["overlapping_classes"] == []


def test_wrong_prices_come_first_and_a_stock_message_like_no_other_is_no_suspect(tmp_path):
    """The pencil's error is small beside a house's, but it is thirtyfold."""
    traffic = Traffic(0)
    rows = [("selling a pencil", 60), *traffic.stock(1, 9000), *traffic.stock(45, 3)]
    found = audit(tmp_path, rows + traffic.prices(180), "regress")
    assert sorted(ranked(found)[:2]) == [0, 1]
    assert not {*ranked(found)[: found["suspects"]]} & {*range(2, 47)}


def test_two_names_for_one_class_are_named(tmp_path):
    rng = np.random.default_rng(0)
    rows = [(t, rng.choice(["spot", label]) if label == "place" else label) for t, label in ROWS]
    [pair] = audit(tmp_path, rows)["overlapping_classes"]
    assert (pair["classes"], pair["rows"]) == (["place", "spot"], 60) and pair["swapped"] > 15


def test_the_sheet_has_every_row_and_column_and_no_formula(cli):
    odd = [
        ("=1+1 two\nlines", "-x"),
        ("@bank hello", "time"),
        ("@Bank hello!", "place"),
        ("hm", ""),
    ]
    rows = [(f"{n:03}", *row) for n, row in enumerate([*odd, *ROWS[::6]], 2)]
    original = Path(write_csv("in.csv", ["code", *HEADER], rows)).read_bytes()
    command = ["audit", "--config=classify:svm_tfidf", "--config.data.folds=2"]
    status, out, _ = cli(*command, "--config.data.train=in.csv", "--output=out.csv")
    assert status == 0 and "'@bank hello': time in row 3, place in row 4" in out
    sheet = read("out.csv")
    assert [*sheet[0]] == ["code", *HEADER, "row", "suggestion", "suspicion", "conflicts_with"]
    assert all(int(row["code"]) == int(row["row"]) for row in sheet) and len(sheet) == len(rows)
    suspicion = [float(row["suspicion"]) for row in sheet[:-1]]
    assert suspicion == sorted(suspicion, reverse=True) and sheet[-1]["text"] == "hm"
    assert ("'=1+1 two\nlines", "'-x") in [(row["text"], row["label"]) for row in sheet]

    assert cli(*command, "--config.data.train=in.csv", "--output=out.xlsx")[0] == 0
    cells = list(openpyxl.load_workbook("out.xlsx").active.iter_rows(min_row=2))
    assert sorted(tuple(c.value or "" for c in row[:3]) for row in cells) == rows
    assert "f" not in {cell.data_type for row in cells for cell in row}

    status, _, log = cli(*command, "--config.data.train=in.csv", "--output=./in.csv")
    assert (status, log.count("\n")) == (1, 1) and Path("in.csv").read_bytes() == original


def test_a_sample_keeps_the_first_item_of_the_lowest_keys():
    keyed = [(5, "a"), (9, "b"), (5, "c"), (7, "d"), (2, "e"), (9, "f"), (8, "g")]
    assert sample(keyed, 3) == ["e", "a", "d"]


def test_each_region_gives_the_same_part_of_its_rows_and_the_least_certain():
    rows = np.repeat([[0.0], [1]], [90, 10], axis=0)
    certainties = np.r_[np.linspace(0.5, 1, 90), np.linspace(0, 0.1, 10)]
    assert sorted(least_certain(rows, certainties, 10)) == [*range(9), 90]


def test_each_cluster_gives_its_middle_row():
    rows = np.array([[0.0], [1], [2], [100], [101], [102]])
    assert representatives(rows, 2).tolist() == [1, 4]
    assert len(set(representatives(np.zeros((5, 2)), 3))) == 3


def test_scattered_rows_get_no_more_picks_than_their_share():
    noise = np.random.default_rng(0).normal(size=(550, 30))
    rows = np.r_[np.repeat(3 * np.eye(30)[:5], 100, axis=0) + noise[:500] / 10, noise[500:] / 4]
    picked = representatives(rows, 60)
    assert len(set(picked)) == 60 and 3 <= (picked >= 500).sum() <= 12


def test_with_no_model_the_rows_cover_the_file(tmp_path):
    topics = {"card": 200, "weather": 10, "pizza": 10}
    words = {"card": "my bank card was lost", "weather": "rain and snow", "pizza": "cheese pizza"}
    rows = [(f"{words[name]} {n}", name) for name, size in topics.items() for n in range(size)]
    picked = dj.suggest(None, write_csv(tmp_path / "pool.csv", ["text", "topic"], rows), 6)
    assert {row["topic"] for row in picked} == {*topics}
    assert all((row["text"], row["topic"]) == rows[row["row"] - 2] for row in picked)


def test_copies_and_labelled_rows_are_skipped(cli):
    rows = [("Where is it?", "place"), ("where is it", ""), ("Who?", ""), ("WHO", ""), ("", "")]
    write_csv("pool.csv", ["text", "kind"], [*rows, ("=1+1", "")])
    status, out, log = cli("suggest", "--input=pool.csv", "--count=5", "--label_column=kind")
    header, *picked = out.splitlines()
    assert (status, header) == (0, "text,kind,row,picked_from")
    assert sorted(picked) == ["'=1+1,,7,pool.csv", "Who?,,4,pool.csv"]
    assert "fewer than 5 new and distinct rows" in log


def test_a_model_picks_new_rows_that_it_is_unsure_of_and_the_sheet_can_be_trained_on(cli):
    config = small_config({"parser": "chain"}, "svm")
    config.data.train = write_csv("train.csv", HEADER, ROWS[::5])
    dj.train_and_evaluate(config, "run")
    Path("pool.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text, _ in ROWS))
    flags = ["--model=run", "--input=pool.jsonl", "--output=next.csv"]
    assert cli("suggest", *flags, "--count=4")[0] == 0

    new = sorted({text for text, _ in ROWS} - {text for text, _ in ROWS[::5]})
    tops = np.sort([[*row["probabilities"].values()] for row in dj.load("run").predict(new)])
    leads = dict(zip(new, tops[:, -1] - tops[:, -2], strict=True))
    picked = [leads[row["text"]] for row in read("next.csv")]
    assert len(picked) == 4 and max(picked) < np.median([*leads.values()])
    assert np.mean(picked) < np.mean([*leads.values()]) / 3

    assert cli("suggest", *flags, "--count=1000")[0] == 0
    sheet = read("next.csv")
    assert sorted(row["text"] for row in sheet) == new
    sheet.sort(key=lambda row: int(row["row"]))
    filled = [(row | {"label": ROWS[int(row["row"]) - 1][1]}).values() for row in sheet]
    config.data.train = write_csv("next.csv", [*sheet[0]], filled)
    assert dj.train_and_evaluate(config, "next")["test"]["accuracy"] > 0.8


TOPICS = ("card", "refund", "delivery", "login")


def rows_for(task, traffic, count):
    if task == "regress":
        return traffic.prices(count)
    if task == "duplicates":
        return traffic.pairs(count, TOPICS)
    return traffic.messages(**dict.fromkeys(TOPICS, count // 4))


@pytest.fixture(scope="module")
def model_for(tmp_path_factory):
    """Gives a task's model. With so few rows, a blend of single texts trains no network."""

    @functools.cache
    def model(task):
        recipe = "svm_tfidf" if task == "duplicates" else "blend"
        config, folder = dj.load_config(f"{task}:{recipe}"), tmp_path_factory.mktemp(task)
        rows = rows_for(task, Traffic(1), 80)
        if task == "multilabel":
            rows += Traffic(1).several_topics(10, TOPICS, 2)
        config.data.train = write_rows(folder / "train.csv", rows)
        dj.train_and_evaluate(config, folder / "run")
        return dj.load(folder / "run")

    return model


@pytest.mark.parametrize("task", [None, "classify", "multilabel", "regress", "duplicates"])
@pytest.mark.parametrize(("shape", "size"), [("junk", 54), ("strays", 54), ("stock", 136)])
def test_odd_rows_take_about_their_share_of_the_picks(tmp_path, model_for, task, shape, size):
    traffic = Traffic(0)
    usual, odd = rows_for(task, traffic, 544), getattr(traffic, shape)(size)
    if task == "duplicates":
        odd = [(usual[0 if shape == "stock" else n][0], *row) for n, row in enumerate(odd)]
    picked = dj.suggest(task and model_for(task), write_pool(tmp_path / "a.csv", odd + usual), 10)
    assert len(picked) == 10 and sum(row["row"] - 2 < size for row in picked) <= 2


@pytest.mark.parametrize(("task", "no", "yes"), [(None, 0, 1), ("multilabel", "", "x")])
def test_a_sheet_with_a_column_for_each_label_is_filled_in_those(
    tmp_path, model_for, task, no, yes
):
    def cells(label):
        return [yes if label == topic else no for topic in TOPICS]

    rows = Traffic(0).shuffled(rows_for(task, Traffic(0), 120))
    header, blank = ["text", *TOPICS], [""] * len(TOPICS)
    pool = [(text, *(cells(label) if n < 70 else blank)) for n, (text, label) in enumerate(rows)]
    path = write_csv(tmp_path / "pool.csv", header, pool)
    dj.suggest(task and model_for(task), path, 40, tmp_path / "next.csv")
    sheet = read(tmp_path / "next.csv")
    assert [*sheet[0]] == [*header, "row", "picked_from"]
    assert min(int(row["row"]) for row in sheet) >= 72

    filled = [
        (row["text"], *cells(dict(rows)[row["text"]]), row["row"], row["picked_from"])
        for row in sheet
    ]
    config = dj.load_config("multilabel:svm_tfidf")
    config.data.train = write_csv(tmp_path / "next.csv", [*sheet[0]], filled)
    dj.train_and_evaluate(config, tmp_path / "run")
    assert sorted(dj.load(tmp_path / "run").classes) == sorted(TOPICS)


@pytest.mark.parametrize("begun", [0, 10])
def test_columns_for_labels_can_be_filled_in_beside_an_empty_label(tmp_path, begun):
    rows = Traffic(0).messages(card=20, refund=10, login=10)
    header = ["channel", "text", "card", "refund", "login"]
    pool = [("web", text, "x" * (n < begun), "", "") for n, (text, _) in enumerate(rows)]
    sheet = dj.suggest(None, write_csv(tmp_path / "pool.csv", header, pool), 40)
    assert sorted(row["row"] - 2 for row in sheet) == [*range(begun, 40)]

    labels = [dict(rows)[row["text"]] for row in sheet]
    filled = [row | {label: "x"} for row, label in zip(sheet, labels, strict=True)]
    path = write_csv(tmp_path / "next.csv", [*sheet[0]], [row.values() for row in filled])
    examples = read_examples(str(path), Layout(label_sets=True), need_labels=True)
    assert [json.loads(example.label) for example in examples] == [[label] for label in labels]


@pytest.mark.parametrize(
    ("header", "cells", "added"),
    [
        (["id", "card", "refund"], ["7", "", ""], []),
        (["channel", "notes", "assignee"], ["mail", "", ""], ["label"]),
        (["is_new", "is_paying"], ["1", "0"], ["label"]),
    ],
)
def test_blank_columns_are_for_labels_only_if_the_pool_has_no_other(tmp_path, header, cells, added):
    path = write_csv(tmp_path / "pool.csv", ["text", *header], [["hello", *cells]])
    assert [*dj.suggest(None, path, 1)[0]] == ["text", *header, *added, "row", "picked_from"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--count=0"], "make it from 1 to 5,000"),
        (["--output=pool.csv"], "is the input too"),
        (["--text_column=message"], "has no column 'message'"),
        (["--label_column=Text"], "holds texts"),
        (["--model=nowhere"], "holds no saved model"),
        (["--input=empty.csv"], "no new text to label"),
    ],
)
def test_suggest_refuses_bad_input_in_one_line(cli, flags, cause):
    write_csv("pool.csv", ["text"], [["hello"]])
    write_csv("empty.csv", ["text"], [])
    status, out, log = cli("suggest", "--input=pool.csv", "--count=1", *flags)
    assert (status, out, log.count("\n")) == (1, "", 1) and cause in log
