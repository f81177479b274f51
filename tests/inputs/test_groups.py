"""Rows that must stay in one part: those of one group, and those that mark one sentence."""

import collections
import itertools

import numpy as np
import pytest

from depcnn_jax import Tree, UserError, evaluate, train_and_evaluate
from depcnn_jax.apps.labelling import audit
from depcnn_jax.experiments.config.checks import run_settings
from depcnn_jax.experiments.config.loading import changed_config
from depcnn_jax.experiments.fitting.inputs import Inputs
from depcnn_jax.experiments.fitting.linear_components import _folds
from depcnn_jax.inputs.example import Example
from depcnn_jax.inputs.files.reader import Layout
from depcnn_jax.inputs.sources import load_examples
from depcnn_jax.inputs.splits import ASSIGNMENTS, UNITS, Splits, Splitter, cluster_ids, clusters

WORDS = ["".join(letters) for letters in itertools.product("bdfgk", "aeiou", "lmnr", "stz")]


def customers(count=120):
    return [
        Example((word,), "ab"[n % 2], group=f"c{n // 3}") for n, word in enumerate(WORDS[:count])
    ]


def marked(word, place, as_tree):
    words = [word, "and", "rice"]
    if as_tree:
        return Tree(words, [-1, 0, 0], features={"span1": np.eye(3)[place]})
    return " ".join(f"<e1>{each}</e1>" if n == place else each for n, each in enumerate(words))


def sentences(as_tree):
    return [Example((marked(w, n, as_tree),), "ab"[n % 2]) for w in WORDS[:40] for n in range(3)]


@pytest.mark.parametrize("assignment", ASSIGNMENTS)
@pytest.mark.parametrize("unit", UNITS)
@pytest.mark.parametrize("rows", [customers(), sentences(False), sentences(True)])
def test_three_rows_that_belong_together_share_their_part_and_fold(rows, unit, assignment):
    splitter = Splitter(0, unit, assignment=assignment)
    parts = splitter.fill(Splits(rows, [], []))
    assert all(parts)
    part_of = {id(row): number for number, part in enumerate(parts) for row in part}
    for places in (np.array([part_of[id(row)] for row in rows]), splitter.assign_folds(rows, 5)):
        assert not np.ptp(places.reshape(-1, 3), axis=1).any()


def test_a_hashed_group_keeps_its_part_when_it_gains_rows():
    rows, splitter = customers(), Splitter(0, "text", assignment="hashed")
    more = [Example((f"a {row.text}",), row.label, group=row.group) for row in rows]
    before, after = (
        {row.group for row in splitter.hold_out(each)[1]} for each in (rows, [*more, *rows[::-1]])
    )
    assert before == after


def test_a_copy_joins_two_groups_and_empty_cells_join_nothing():
    rows = [Example((text,), "a", group=group) for text, group in ["pA", "qA", "qB", "rB"]]
    rows += [Example((text,), "a") for text in "st"]
    folds = Splitter(0, "text").assign_folds(rows, 3)
    assert sorted(collections.Counter(folds).values()) == [1, 1, 4]


@pytest.fixture
def settings(tmp_path):
    lines = [f"{row.text},{row.label},{row.group}\n" for row in customers()]
    (tmp_path / "train.csv").write_text("".join(["text,label,Customer\n", *lines]))
    keys = {"data.train": tmp_path / "train.csv", "data.group_column": "customer"}
    return lambda **more: run_settings(changed_config("classify:svm_chars", keys | more))


def test_the_column_reaches_the_audit_and_the_inner_folds_of_a_blend(settings):
    assert [row.example.group for row in audit._read(settings())] == [e.group for e in customers()]
    inputs = Inputs(settings())
    train, *_ = inputs.encode(inputs.splits())
    folds = _folds(np.arange(len(train.examples)), inputs.task.targets(train.examples), train)
    groups = [{train.examples[row].group for row in fold} for fold in folds]
    assert len(groups) > 1 and sum(map(len, groups)) == len({e.group for e in train.examples})


def test_other_groups_make_another_run(settings):
    assert Inputs(settings()).identities != Inputs(settings(**{"data.group_column": ""})).identities


@pytest.mark.parametrize("rows", [customers(), sentences(False), sentences(True)])
def test_rows_that_belong_together_are_one_cluster(rows):
    for ids in (clusters(rows), np.array(cluster_ids(rows))):
        assert len(set(ids)) == 40 and not np.ptp(ids.reshape(-1, 3), axis=1).any()


def test_a_few_groups_give_wide_intervals_in_a_run_and_in_the_gate(tmp_path):
    def written(name, words):
        lines = [f"{'xy'[n % 2]} {w},{'ab'[n % 2]},c{n // 25}\n" for n, w in enumerate(words)]
        (tmp_path / name).write_text("".join(["text,label,customer\n", *lines]))
        return tmp_path / name

    train, test = written("train.csv", WORDS[:200]), written("test.csv", WORDS[200:])
    keys = {"data.train": train, "data.test": test, "data.group_column": "customer"}
    keys |= {"review.baseline": False, "review.errors": 0}
    metrics = train_and_evaluate(changed_config("classify:svm", keys), run := tmp_path / "run")
    wilson = [4 / (4 + 1.96**2), 1]  # Of four groups that are all right, and not of 100 rows.
    assert metrics["yardstick"]["model"]["interval"] == pytest.approx(wilson, abs=1e-3)
    assert metrics["coverage"][0]["accuracy_interval"] == pytest.approx(wilson, abs=1e-3)
    assert evaluate(run, test, against=run, margin=0.1)["passed"]
    grouped = evaluate(run, test, against=run, margin=0.1, group_column="customer")
    assert not grouped["passed"] and "4 sentences or groups" in grouped["summary"]
    with pytest.raises(UserError, match="no column 'shop'"):
        evaluate(run, test, against=run, group_column="shop")


def test_a_column_that_is_not_there_is_refused(settings):
    with pytest.raises(UserError, match=r"no column 'shop'.*data\.group_column"):
        Inputs(settings(**{"data.group_column": "shop"}))
    with pytest.raises(UserError, match="only texts and labels, and no shop"):
        load_examples("tfds:trec", "train", Layout(group_column="shop"))
