"""`compare` for a paper: choosing on dev, random search, fair rows, and what it exports."""

import csv
import statistics
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from grids import LINEAR, SMALL
from helpers import write_csv

import depcnn_jax as dj
from depcnn_jax.experiments.comparing.search import Search
from depcnn_jax.experiments.reporting.figures import curve_figure
from depcnn_jax.support.storage import read_json, read_json_lines


def test_on_dev_no_file_holds_anything_of_test_and_test_can_follow(tmp_path):
    def run(folder, part):
        changes = SMALL | {"ensemble": 2}
        return dj.compare("quickstart", {}, tmp_path / folder, seeds=1, changes=changes, part=part)

    [on_dev] = run("a", "dev")["cells"][0]["runs"]
    files = [
        p for p in (tmp_path / "a").rglob("*") if p.suffix in (".json", ".jsonl", ".csv", ".html")
    ]
    seen = "".join(path.read_text() for path in files if path.name != "config.json")
    seen = seen.replace('"test": ""', "", 1)  # The config key data.test, in the run's record.
    assert '"test' not in seen and "test accuracy" not in seen and "test_" not in seen

    [both] = run("a", "test")["cells"][0]["runs"]
    assert (
        both["dev"] == on_dev["dev"]
        and both["test"] == run("b", "test")["cells"][0]["runs"][0]["test"]
    )
    tested = read_json_lines(tmp_path / "a" / "runs" / both["run"] / "predictions.jsonl")
    assert not any(f'"{row["text"]}"' in seen for row in tested)
    assert run("a", "dev")["cells"][0]["runs"] == [on_dev]
    assert "test" in read_json_lines(tmp_path / "a" / "runs.jsonl")[0]


def test_a_search_is_seeded_and_more_trials_go_on_from_the_same():
    vary = {"rate": ["log(1e-4,1)"], "share": ["uniform(0,1)"], "n": ["integer(1,3)", "none"]}
    drawn = Search(400).combinations(vary)
    assert drawn[:5] == Search(5).combinations(vary) != Search(5, seed=1).combinations(vary)
    assert [row["rate"] for row in drawn[:5]] == [
        r["rate"] for r in Search(5).combinations({"rate": vary["rate"]})
    ]
    assert 0.005 < statistics.median(float(row["rate"]) for row in drawn) < 0.02
    assert 0.4 < statistics.median(float(row["share"]) for row in drawn) < 0.6
    assert {row["n"] for row in drawn} == {"1", "2", "3", "none"}
    assert len(Search(9).combinations({"n": [1, 2]})) == 2


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--vary=train.l2=log(0,1) --trials=2", "above 0 for log"),
        ("--vary=train.l2=uniform(1) --trials=2", "two rising numbers"),
        ("--vary=train.l2=log(1,2)", "--trials"),
        ("--vary=train.l2=0,1 --trials=2 --part=test", "chooses on dev"),
        ("--vary=model.filters=log(2,9) --trials=2", "integer(A,B)"),
        ("--trials=2", "a key to vary"),
        ("--vary=model.maps=1,2", "reads model.maps; it is for dcnn"),
        ("--config.model.maps=2", "reads model.maps; it is for dcnn"),
        ("--score=accuracy,map", "unknown score"),
    ],
)
def test_a_mistake_is_refused(cli, flags, message):
    status, _, log = cli("compare", "--config=quickstart", *flags.split())
    assert status == 1 and message in log


def test_every_table_lists_the_settings_that_differ(tmp_path):
    def outputs(config, vary):
        cells = dj.compare(config, vary, tmp_path, report_only=True)["cells"]
        texts = [
            (tmp_path / name).read_text() for name in ("table.md", "table.tex", "results.html")
        ]
        return [cell["other_settings"] for cell in cells], texts

    (plain, tree), texts = outputs("quickstart", {"recipe": ["cnn", "dtbcnn"]})
    assert (plain["train.l2"], tree["train.l2"]) == (0.01, 1e-5) and "model.filters" not in plain
    assert all("model.hidden=200" in text for text in texts)
    settings, texts = outputs("quickstart:dtbcnn", {"model.encoder": ["cnn", "dtbcnn"]})
    assert [*map(list, settings)] == [
        ["model.windows"],
        [
            "model.layers",
            "model.pooling",
            "model.slots",
            "model.relations",
            "model.dropout_by_word",
        ],
    ]
    assert not any("a lead may come" in text for text in texts)


def test_a_field_of_one_encoder_is_varied_for_it_alone(tmp_path):
    vary = {"model.encoder": ["cnn", "max_tdnn"], "model.width": [2, 3]}
    cells = dj.compare("quickstart", vary, tmp_path, report_only=True)["cells"]
    assert [cell["config"].get("model.width") for cell in cells] == [None, 2, None, 3]


def test_several_scores_and_a_row_for_each_run(cli):
    out = cli(*LINEAR, "--config.data.folds=3", "--score=f1,accuracy")[1]
    cells = read_json(Path("out/results.json"))["cells"]
    found = cells[1]["differences"]
    lead = cells[1]["test"]["accuracy"]["mean"] - cells[0]["test"]["accuracy"]["mean"]
    assert (
        found["accuracy"]["mean"] == pytest.approx(lead) and found["f1"] == cells[1]["difference"]
    )
    assert "for 2 comparisons" in out and out.count("| f1 ") == out.count("| accuracy ") == 2
    rows = list(csv.DictReader(Path("out/runs.csv").read_text().splitlines()))
    assert [(row["recipe"], row["fold"]) for row in rows[2:4]] == [
        ("svm", "2"),
        ("naive_bayes", "0"),
    ]
    assert [float(row["test_f1"]) for row in rows] == [
        r["test"]["f1"] for c in cells for r in c["runs"]
    ]


def test_parameter_counts_and_figures(tmp_path, figures):
    results = dj.compare("quickstart", {"data.sheet": ["$a_$<"]}, tmp_path, seeds=2, changes=SMALL)
    [cell] = results["cells"]
    filters, depth, head = (3 + 4 + 5) * 16 * 16 + 48, 50 * 50 + 50, 48 * 6 + 6
    assert cell["runs"][0]["parameters"]["model"] == filters + depth + head
    assert f"| {filters + depth + head:,} + " in (tmp_path / "table.md").read_text()
    for name in ("scores", "curves"):
        assert "$a_$<" in ElementTree.parse(tmp_path / f"{name}.svg").getroot().itertext()
        assert (tmp_path / f"{name}.pdf").read_bytes().startswith(b"%PDF")

    histories = [
        read_json_lines(tmp_path / "runs" / r["run"] / "history.jsonl") for r in cell["runs"]
    ]
    scores = np.array([[100 * line["dev"]["accuracy"] for line in own] for own in histories])
    axes = curve_figure([cell], results).axes[1]
    assert axes.lines[-1].get_ydata() == pytest.approx(scores.mean(0), abs=1e-3)
    top = axes.collections[0].get_paths()[0].vertices[:, 1].max()
    assert top == pytest.approx((scores.mean(0) + scores.std(0, ddof=1)).max(), abs=1e-3)

    dj.compare("quickstart:svm", {}, tmp_path, report_only=True)
    assert not list(tmp_path.glob("*.svg"))


def test_on_dev_a_blends_baseline_has_not_learnt_dev(tmp_path):
    labels = np.random.default_rng(0).integers(2, size=150)
    rows = [(f"word{n} thing{n}", "ab"[label]) for n, label in enumerate(labels)]
    changes = {"data.train": write_csv(tmp_path / "a.csv", ["text", "label"], rows)}
    dj.compare(
        "classify",
        {},
        tmp_path / "out",
        seeds=1,
        changes=changes | {"review.baseline": True},
        part="dev",
    )
    [metrics] = map(read_json, tmp_path.glob("out/runs/*/*/metrics.json"))
    assert metrics["yardstick"]["baseline"]["value"] < 0.9
