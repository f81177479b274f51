"""No score is of rows that a model, or its ancestors, have learnt."""

import json
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from helpers import write_csv

import depcnn_jax as dj
from depcnn_jax.experiments.config.loading import changed_config
from depcnn_jax.inference import folder as model_folder
from depcnn_jax.inputs.example import Example
from depcnn_jax.inputs.fingerprints import LearntRows, text_key
from depcnn_jax.inputs.splits import Splits, Splitter, without_learnt_rows
from depcnn_jax.inputs.text.copies import rare_words
from depcnn_jax.inputs.text.identifiers import mask_identifiers
from depcnn_jax.support.storage import read_json, read_json_lines
from depcnn_jax.tasks import TASKS

HASHED = Splitter(0, "text", assignment="hashed")
# A blend on these few rows trains no network, and so is quick.
QUICK = {"review.errors": 0, "review.baseline": False}


def random_rows(count, classes=3, seed=0):
    """Texts of random letters, whose labels can only be learnt by heart."""
    rng = np.random.default_rng(seed)
    words = ("".join(letters) for letters in rng.choice([*"bcdfghklmnprstvw"], (3 * count, 6)))
    return [(f"{next(words)} {next(words)} {next(words)}", f"c{n % classes}") for n in range(count)]


def examples(rows, **fields):
    return [Example((text,), label, "a.csv", **fields) for text, label in rows]


def parts(rows, splitter=HASHED, **folds):
    return [{e.text for e in part} for part in splitter.fill(Splits(rows, [], []), **folds)]


def train(folder, rows, name="classify", **keys):
    folder.mkdir(exist_ok=True)
    keys = QUICK | {"data.train": write_csv(folder / "rows.csv", ["text", "label"], rows)} | keys
    return dj.train_and_evaluate(changed_config(name, keys), folder / "run")


def scored_texts(folder):
    return {row["text"] for row in read_json_lines(folder / "run" / "predictions.jsonl")}


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    train(folder := tmp_path_factory.mktemp("first"), random_rows(120))
    return folder


@pytest.mark.parametrize("folds", [{}, {"folds": 4, "fold": 1}])
@pytest.mark.parametrize("unit", ["row", "text", "component"])
def test_shuffling_a_file_moves_no_row_to_another_part(unit, folds):
    rows, splitter = examples(random_rows(300)), Splitter(0, unit, assignment="hashed")
    shuffled = [rows[n] for n in np.random.default_rng(1).permutation(len(rows))]
    assert parts(shuffled, splitter, **folds) == parts(rows, splitter, **folds)


@pytest.mark.parametrize(("count", "classes"), [(1500, 77), (770, 77), (1000, 2)])
@pytest.mark.parametrize("seed", range(3))
def test_most_test_rows_stay_after_labels_are_mended_and_a_fifth_is_added(count, classes, seed):
    old = random_rows(count, classes, seed)
    mended = [(text, "c0" if n % 50 == 0 else label) for n, (text, label) in enumerate(old)]
    before = parts(examples(old))[2]
    after = parts(examples(mended + random_rows(count // 5, classes, seed + 10)))[2]
    assert len(before) == pytest.approx(count / 10, rel=0.1)
    assert len(before & after) >= 0.8 * len(before)


def test_each_class_gives_its_tenth_and_the_seed_picks_which():
    rows = examples(random_rows(400, classes=4))
    _, dev, test = HASHED.fill(Splits(rows, [], []))
    assert [sum(e.label == f"c{n}" for e in test) for n in range(4)] == [10] * 4
    assert [sum(e.label == f"c{n}" for e in dev) for n in range(4)] == [9] * 4
    assert len(parts(rows)[2] & parts(rows, Splitter(1, "text", assignment="hashed"))[2]) < 15


@pytest.mark.parametrize(
    "tail",
    [
        "Ref {:06}",
        "(order AB-{:05}-X)",
        "card 4111 2222 3333 {:04}",
        "from user{}@example.org",
        "see https://example.org/t?id={}x",
        "www.example.org/p{}",
    ],
)
def test_texts_that_differ_only_in_an_identifier_stay_in_one_part(tail):
    originals = random_rows(40) * 5
    rows = [(f"{text} {tail.format(n)}", label) for n, (text, label) in enumerate(originals)]
    stems = [{text.split()[0] for text in part} for part in parts(examples(rows))]
    assert all(stems) and sum(map(len, stems)) == 40


def test_short_numbers_and_bare_codes_tell_texts_apart():
    assert mask_identifiers("error 403 in 2024, 3.5 mg") == "error 403 in 2024, 3.5 mg"
    assert text_key("take 5 mg") != text_key("take 50 mg")
    assert text_key("123456") != text_key("654321")


@pytest.mark.parametrize("assignment", ["dealt", "hashed"])
@pytest.mark.parametrize("folds", [{}, {"folds": 3}])
def test_rows_for_training_only_are_never_held_out_nor_are_their_copies(assignment, folds):
    real, invented = random_rows(100), random_rows(400, seed=1)
    rows = examples(real + invented[:5]) + examples(invented, train_only=True)
    _, dev, test = parts(rows, Splitter(0, "text", assignment=assignment), **folds)
    assert len(dev) >= 5 and len(test) >= 9 and dev | test <= {text for text, _ in real}


def test_given_parts_lose_the_rows_that_training_or_an_ancestor_has():
    a, b, c, d, e = examples(random_rows(5))
    given, inherited = Splits([a], [a, b, c, d], [a, b, d, e]), LearntRows().extended([b])
    assert without_learnt_rows(given, inherited, drops_repeats=True) == ([a], [c], [d, e])
    assert without_learnt_rows(given, inherited, drops_repeats=False) == ([a], [a, c, d], [a, d, e])


def test_a_query_with_a_learnt_candidate_is_left_out_whole():
    learnt, sibling, other = (Example(texts, "1") for texts in [("q", "a"), ("q", "b"), ("r", "a")])
    given = Splits([learnt], [], [sibling, other, learnt])
    assert without_learnt_rows(given, LearntRows(), True, by_query=True).test == [other]
    assert without_learnt_rows(given, LearntRows(), True).test == [sibling, other]
    assert [name for name in ("rank", "duplicates") if TASKS[name].scores_by_query] == ["rank"]


def test_stops_and_amounts_make_no_other_text():
    assert len({text_key(f"lost my card{end}") for end in ("", ".", "!!", "?", " ...")}) == 1
    trees = dj.parse(["Xan paid 12,500.00 today", "Xan paid 13,700.00 today"], "chain")
    assert "xan" in rare_words(trees)


def test_a_pair_is_known_in_either_order():
    learnt = LearntRows().extended([Example(("a b", "c"), "1")])
    asked = [Example(texts, "1") for texts in [("C", "a  b"), ("a b", "d"), ("a", "b c")]]
    assert learnt.has(asked).tolist() == [True, False, False]


def test_a_continued_model_is_scored_only_on_rows_that_no_ancestor_learnt(first, tmp_path):
    old, new, newer = random_rows(120), random_rows(30, seed=1), random_rows(30, seed=2)
    learnt = {text for text, _ in old} - scored_texts(first)
    train(tmp_path / "b", new, init_from=str(first / "run"))
    learnt |= {text for text, _ in new} - scored_texts(tmp_path / "b")
    metrics = train(tmp_path / "c", old + new + newer, init_from=str(tmp_path / "b" / "run"))
    scored = scored_texts(tmp_path / "c")
    assert len(scored) >= 12 and not scored & learnt
    assert metrics["test"]["accuracy"] < 0.7 and metrics["dev"]["accuracy"] < 1


def test_evaluate_leaves_out_learnt_rows_and_says_how_many(first, cli):
    status, out, log = cli("evaluate", f"--model={first}/run", f"--input={first}/rows.csv")
    scores, metrics = json.loads(out), read_json(first / "run" / "metrics.json")
    assert (status, scores["examples"], scores["learnt_rows_left_out"]) == (0, 12, 108)
    assert scores["accuracy"] == metrics["test"]["accuracy"]
    assert f"Model {metrics['model_id']} was scored on 12 rows; 108 more" in log

    learnt = [row for row in random_rows(120) if row[0] not in scored_texts(first)]
    write_csv("learnt.csv", ["text", "label"], [(text.upper(), label) for text, label in learnt])
    status, _, log = cli("evaluate", f"--model={first}/run", "--input=learnt.csv")
    assert status == 1 and "has learnt every row of learnt.csv" in log


def test_evaluate_needs_a_disk_only_for_a_large_file(first, cli):
    command = "evaluate", f"--model={first}/run", f"--input={first}/rows.csv"
    with mock.patch("tempfile.TemporaryFile", side_effect=OSError("read-only")):
        status, out, _ = cli(*command)
    with mock.patch("depcnn_jax.apps.release.file_scores._MOST_BYTES_IN_MEMORY", 1):
        assert status == 0 and cli(*command)[1] == out


def test_the_model_of_a_cross_validation_has_learnt_every_fold(tmp_path):
    rows = random_rows(45)
    metrics = train(tmp_path, rows, **{"data.folds": 3})
    results = dj.load(tmp_path / "run").predict([text for text, _ in rows])
    assert [result["prediction"] for result in results] == [label for _, label in rows]
    assert metrics["test"]["accuracy"] < 0.6 and len(scored_texts(tmp_path)) == 45


@pytest.mark.parametrize("recipe", ["blend", "svm", "average"])
def test_three_rows_in_three_classes_train_and_say_what_was_not_measured(cli, recipe):
    rows = [("my card is lost", "card"), ("the fee is high", "fee"), ("hello there", "hi")]
    command = [f"--config=classify:{recipe}", "--config.train.epochs=8", "--config.review.errors=0"]
    command.append(f"--config.data.train={write_csv('a.csv', ['text', 'label'], rows)}")
    status, out, _ = cli(*command, "--workdir=a")
    assert status == 0 and "held out as dev" in out and "was not measured" in out
    assert read_json(Path("a/metrics.json"))["test"] == {}
    assert dj.load("a").predict(["my card is lost"])[0]["prediction"] == "card"
    assert "holds this run, finished" in cli(*command, "--workdir=a")[2]

    write_csv("test.csv", ["text", "label"], [("my card is lost today", "card")])
    status, out, _ = cli(*command, "--config.data.test=test.csv", "--workdir=b")
    assert status == 0 and "held out as dev" in out and "was not measured" not in out
    metrics = read_json(Path("b/metrics.json"))
    assert (metrics["dev"], metrics["test"]["accuracy"]) == ({}, 1)


def test_a_blend_with_no_record_is_not_scored_on_rows_that_it_learnt(tmp_path):
    rows = [(f"{text} about {label}", label) for text, label in random_rows(210)]
    train(tmp_path / "a", rows[:120])
    model = dj.load(tmp_path / "a" / "run").replace(learnt=LearntRows(is_complete=False))
    model_folder.save(model, tmp_path / "unrecorded")
    train(tmp_path / "b", rows, init_from=str(tmp_path / "unrecorded"))
    learnt = {text for text, _ in rows[:120]} - scored_texts(tmp_path / "a")
    scored = scored_texts(tmp_path / "b")
    assert len(scored) >= 9 and not scored & learnt
