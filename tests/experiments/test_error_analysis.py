"""Ids, groups of rows, the public reader of trees, and what a saved model shows of itself."""

import csv
import json
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import QUICKSTART, json_lines, small_config, write_csv
from numpy.testing import assert_allclose

import depcnn_jax as dj
from depcnn_jax.support.storage import read_json_lines
from depcnn_jax.tasks.evaluation.error_analysis import by_group

CONLLU = "# sent_id = s-1\n# kind = pet\n"
CONLLU += "1\tcats\t_\tNOUN\t_\t_\t2\tnsubj\t_\t_\n2\tpurr\t_\tVERB\t_\t_\t0\troot\t_\t_\n"


def test_read_trees(tmp_path):
    (tmp_path / "a.conllu").write_text(CONLLU)
    cats = dj.Tree(["cats", "purr"], [1, -1], ["nsubj", "root"], ["NOUN", "VERB"])
    assert dj.read_trees(tmp_path / "a.conllu", label="kind") == [(cats, "s-1", "pet")]
    (tmp_path / "a.txt").write_text("(3 (2 a)\n  (4 b))\n")
    [row] = dj.read_trees(tmp_path / "a.txt", format="trees")
    assert (row.tree.tokens, row.id, row.label) == (("a", "b"), "", "3")
    with pytest.raises(dj.UserError, match="give format="):
        dj.read_trees(tmp_path / "a.txt")
    (tmp_path / "b.conllu").write_text("1\tcats" + "\t_" * 8)
    with pytest.raises(dj.UserError, match="line 1: the sentence has no heads"):
        dj.read_trees(tmp_path / "b.conllu")


def test_results_keep_ids_and_can_carry_length_and_depth(cli, workdir):
    write_csv("a.csv", ["ID", "key", "text"], [("007", "k", "Why is it so?"), ("", "l", "")])
    Path("a.conllu").write_text(CONLLU)

    def run(command, *flags):
        return cli(command, f"--model={workdir}", *flags)

    first, second = json_lines(run("predict", "--input=a.csv", "--tree_stats")[1])
    assert (first["id"], first["length"], first["depth"]) == ("007", 5, 5) and "id" not in second
    assert json_lines(run("predict", "--input=a.csv", "--id_column=key")[1])[0]["id"] == "k"
    status, out, log = run("predict", "--input=a.csv", "--id_column=kee")
    assert (status, out) == (1, "") and "no column 'kee'" in log
    table = run("predict", "--input=a.conllu", "--tree_stats", "--output_format=csv")[1]
    [row] = csv.DictReader(table.splitlines())
    assert (row["id"], row["length"], row["depth"]) == ("s-1", "2", "2")

    run("explain", "--input=a.conllu", "--output=why.json")
    [found], [wanted] = (
        json.loads(Path("why.json").read_text()),
        dj.load(workdir).explain(["cats purr"]),
    )
    assert (
        found["id"] == "s-1" and found["texts"][0]["contributions"] == wanted.texts[0].contributions
    )


def test_the_report_has_accuracy_by_depth_and_by_a_column(tmp_path):
    blocks = [block for block in QUICKSTART.read_text().split("\n\n") if "\t" in block]
    marked = (f"# id = q{n}\n# Source = <{n % 2}>\n{block}\n\n" for n, block in enumerate(blocks))
    (tmp_path / "a.conllu").write_text("".join(marked))
    keys = {"data.train": str(tmp_path / "a.conllu"), "review.by": "source", "data.folds": 2}
    dj.train_and_evaluate(small_config(keys, "naive_bayes"), tmp_path / "run")
    rows, page = (
        read_json_lines(tmp_path / "run/predictions.jsonl"),
        (tmp_path / "run/report.html").read_text(),
    )
    assert [row["id"] for row in rows] == [f"q{n}" for n in range(360)]
    for name, own in [("&lt;1&gt;", rows[1::2]), ("3", [row for row in rows if row["depth"] == 3])]:
        right = np.mean([row["prediction"] == row["label"] for row in own])
        assert f"<th>{name}</th><td>{len(own)}</td><td>{right:.1%}</td>" in page
    assert rows[1]["columns"] == {"source": "<1>"}
    with pytest.raises(dj.UserError, match="no column 'sauce'"):
        dj.train_and_evaluate(small_config(keys | {"review.by": "sauce"}), tmp_path / "other")


def test_groups_of_numbers_are_in_order_and_rare_names_share_a_row():
    def shown(cells):
        rows = by_group(cells, [n % 2 for n in range(len(cells))], (0, 1))
        return [(row["name"], row["rows"], row["score"]) for row in rows]

    assert shown(["10", "9", "", "9"]) == [("9", 2, 1), ("10", 1, 0), ("(empty)", 1, 0)]
    assert shown(list(map(str, range(20))))[:2] == [("0 to 3", 4, 0.5), ("4 to 7", 4, 0.5)]
    assert shown([f"a{n}" for n in range(34)])[-1] == ("(all others)", 4, 0.5)


def test_inspect_cuts_just_the_axes_over_nodes(tmp_path, registries):
    @dj.register_encoder("sowing")
    class Sowing(dj.Encoder):
        @nn.compact
        def node_vectors(self, rows, batch, train=False):
            x = nn.Dense(64)(rows[batch.index])  # As wide as a batch has nodes.
            attention = nn.softmax(x @ x.T, where=batch.segments[:, None] == batch.segments[None])
            for power in (1, 2):
                self.sow("intermediates", "attention", jnp.stack([attention**power] * 2))
            return attention @ x

    dj.train_and_evaluate(small_config({"train.epochs": 1}, "sowing"), tmp_path)
    model = dj.load(tmp_path, "chain")
    found, empty = model.inspect(["Why why not", ""])
    assert found.tree.words == ("Why", "why", "not") and empty.vectors.shape == (0, 64)
    assert_allclose(found.vectors.max(0), model.embed(["Why why not"])[0], atol=1e-5)
    assert jax.tree.map(np.shape, found.sown) == {
        "attention/0": (2, 3, 3),
        "attention/1": (2, 3, 3),
    }
    assert_allclose(found.sown["attention/0"].sum(2), 1, atol=1e-5)


def test_only_the_test_file_needs_the_column(tmp_path):
    rows = [(f"{word} {n}", word) for word in ("cat", "dog") for n in range(10)]
    keys = {"data.train": write_csv(tmp_path / "a.csv", ["text", "label"], rows), "parser": "chain"}
    keys["data.test"] = write_csv(
        tmp_path / "b.csv", ["text", "label", "kind"], [("cat", "dog", "odd")]
    )
    dj.train_and_evaluate(small_config(keys | {"review.by": "kind"}, "svm"), tmp_path / "run")
    assert "<th>odd</th><td>1</td><td>0.0%" in (tmp_path / "run" / "report.html").read_text()
