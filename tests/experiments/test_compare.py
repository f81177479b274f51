"""`compare`: the grid, its runs, and what it writes."""

import json
import shutil
import statistics
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import scipy.stats
from grids import LINEAR, SMALL
from helpers import QUICKSTART, small_config

import depcnn_jax as dj
from depcnn_jax.experiments.comparing import compare as comparing
from depcnn_jax.experiments.comparing.grid import read_vary
from depcnn_jax.experiments.config.loading import changed_config
from depcnn_jax.experiments.reporting.pages import comparison_page
from depcnn_jax.experiments.run import complete_run
from depcnn_jax.models.catalog import ENCODERS
from depcnn_jax.support.storage import read_json, read_json_lines


@pytest.fixture
def started(monkeypatch):
    """The folder of each run that is started."""
    folders = []

    def recorded(run, part):
        folders.append(run.workdir.path)
        complete_run(run, part)

    monkeypatch.setattr(comparing, "complete_run", recorded)
    return folders


def right(workdir, run):
    rows = read_json_lines(workdir / "runs" / run["run"] / "predictions.jsonl")
    return np.array([row["prediction"] == row["label"] for row in rows])


def test_a_cell_is_a_plain_run_and_the_figures_follow_from_its_predictions(tmp_path):
    vary = {"learner": ["network", "svm"]}
    results = dj.compare("quickstart", vary, tmp_path, seeds=3, changes=SMALL)
    network, svm = results["cells"]
    plain = dj.train_and_evaluate(small_config({"seed": 2}), tmp_path / "plain")
    assert network["runs"][2]["test"] == plain["test"]
    assert not [*tmp_path.glob("runs/*/*/model"), *tmp_path.glob("runs/*/*/checkpoints")]

    ours, theirs = ([right(tmp_path, run).mean() for run in c["runs"]] for c in (svm, network))
    assert network["test"]["accuracy"]["spread"] == pytest.approx(statistics.stdev(theirs))
    found = svm["difference"]
    assert found["mean"] == pytest.approx(np.mean(ours) - np.mean(theirs))
    assert found["paired_t"]["p"] == pytest.approx(scipy.stats.ttest_rel(ours, theirs).pvalue)
    assert found["bootstrap"]["interval"][0] < found["mean"] < found["bootstrap"]["interval"][1]
    assert read_json(tmp_path / "results.json") == json.loads(json.dumps(results))


def test_the_verdicts_and_the_correction(tmp_path):
    changes = {k: v for k, v in SMALL.items() if k != "train.learning_rate"}
    vary = {"learner": ["svm", "network"], "train.learning_rate": [0.0, 1e-9]}
    results = dj.compare("quickstart", vary, tmp_path, seeds=4, changes=changes)
    found = [cell.get("difference", {}) for cell in results["cells"]]
    assert [(d.get("against"), d.get("verdict")) for d in found[1::2]] == [
        (0, "worse"),
        (2, "worse"),
    ]
    least = min(found[1::2], key=lambda d: d["p"])
    assert least["p_holm"] == 2 * least["p"] and found[::2] == [{}, {}]
    assert (tmp_path / "table.md").read_text().count("worse than svm") == 2

    same = dj.compare("quickstart:svm", {"train.epochs": [1, 2]}, tmp_path, seeds=2)["cells"][1]
    assert (same["difference"]["p"], same["difference"]["verdict"]) == (1, "could be chance")


def test_finished_runs_are_reused_in_another_grid_and_without_their_folders(cli, started):
    _, first, _ = cli(*LINEAR, "--seeds=2")
    shutil.rmtree("out/runs")
    assert cli(*LINEAR, "--seeds=2")[:2] == (0, first) and len(started) == 4
    cli("compare", "--config=quickstart:svm", "--seeds=3", "--workdir=out")
    assert [path.name for path in started[4:]] == ["seed2"]


def test_a_runs_record_has_its_config_inputs_and_defaults(cli):
    cli(*LINEAR, "--seeds=2", "--config.data.seed=7")
    records = read_json_lines(Path("out/runs.jsonl"))
    for record in records:
        stored = read_json(Path("out/runs", record["run"], "config.json"))
        assert all(record[key] == stored[key] for key in ("config", "inputs", "defaults"))
    assert [(r["config"]["learner"], r["config"]["seed"]) for r in records] == [
        (learner, seed) for learner in ("naive_bayes", "svm") for seed in (0, 1)
    ]
    assert {record["config"]["data"]["seed"] for record in records} == {7}


def test_changed_data_makes_new_runs(cli, started):
    data = Path(shutil.copy(QUICKSTART, "data.conllu"))
    for _ in range(2):
        assert cli(*LINEAR, "--seeds=1", f"--config.data.train={data}")[0] == 0
        data.write_text(data.read_text().replace("label = time", "label = date"))
    assert len(set(started)) == 4


def test_shards_divide_the_folds_and_together_give_the_whole(cli, started):
    folds = [*LINEAR, "--config.data.folds=3"]
    assert cli(*folds, "--report_only")[1].count("| not run") == 3 and not started
    assert "| 2 of 3 " in cli(*folds, "--shard=1/2")[1]
    _, sharded, _ = cli(*folds, "--shard=0/2")
    assert len(started) == len(set(started)) == 6
    assert sharded == cli(*folds, "--workdir=whole")[1]
    cell = read_json(Path("out/results.json"))["cells"][1]
    assert sum(len(right(Path("out"), run)) for run in cell["runs"]) == 360
    assert cell["difference"]["pairs"] == 3


def test_seeds_on_one_fold_count_once(cli):
    cli(*LINEAR, "--config.data.folds=2", "--seeds=2")
    cell = read_json(Path("out/results.json"))["cells"][1]
    assert (len(cell["runs"]), cell["difference"]["pairs"]) == (4, 2)


def test_a_task_that_finishes_during_a_report_is_not_lost(tmp_path, monkeypatch):
    def shard(number):
        return dj.compare("quickstart:svm", {}, tmp_path, seeds=2, shard=(number, 2))

    def slow_page(results):
        monkeypatch.undo()
        shard(1)
        return comparison_page(results)

    monkeypatch.setattr("depcnn_jax.experiments.reporting.pages.comparison_page", slow_page)
    shard(0)
    assert len(read_json(tmp_path / "results.json")["cells"][0]["runs"]) == 2


def test_a_failed_run_is_reported_and_tried_again(cli, monkeypatch):
    def flaky(run, part):
        if (run.inputs.settings.learner, run.inputs.settings.seed) == ("svm", 1):
            raise ZeroDivisionError
        complete_run(run, part)

    monkeypatch.setattr(comparing, "complete_run", flaky)
    status, out, log = cli(*LINEAR, "--seeds=3")
    assert status == 1 and "1 of the runs failed" in log
    assert "2 of 3, 1 failed" in out and "seed1 failed: ZeroDivisionError" in out
    assert read_json(Path("out/results.json"))["cells"][1]["difference"]["pairs"] == 2
    monkeypatch.setattr(comparing, "complete_run", complete_run)
    status, out, _ = cli(*LINEAR, "--seeds=3")
    assert status == 0 and "failed" not in out


def test_an_interrupted_comparison_shows_what_it_has(cli, monkeypatch):
    def interrupted(run, part):
        if run.inputs.settings.learner != "svm":
            raise KeyboardInterrupt
        complete_run(run, part)

    monkeypatch.setattr(comparing, "complete_run", interrupted)
    assert cli(*LINEAR, "--seeds=2")[0] == 130
    assert [len(cell["runs"]) for cell in read_json(Path("out/results.json"))["cells"]] == [2, 0]


def test_choosing_sees_only_dev(cli):
    cli(*LINEAR, "--seeds=2")
    lines = read_json_lines(Path("out/runs.jsonl"))
    for line in lines:  # Dev and test disagree.
        is_svm = line["run"].startswith("svm")
        line["dev"]["accuracy"], line["test"]["accuracy"] = (0.6, 0.987) if is_svm else (0.7, 0.1)
    Path("out/runs.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    assert "Best on dev: recipe=naive_bayes." in cli(*LINEAR, "--seeds=2")[1]
    assert "| +10.0" in cli(*LINEAR, "--seeds=2", "--part=dev")[1]
    for name in ("results.json", "table.md", "table.tex", "results.html"):
        assert not any(s in Path("out", name).read_text() for s in ("0.987", "98.7", '"test"'))


def test_cells_on_other_examples_get_no_verdict(tmp_path):
    results = dj.compare("quickstart:svm", {"data.seed": [0, 1]}, tmp_path, seeds=2)
    assert results["cells"][1]["difference"]["verdict"] == "no runs to pair"
    assert results["best_on_dev"] is None


def test_another_score_is_tested_over_runs_alone(cli):
    cli(*LINEAR, "--config.data.folds=2", "--score=f1")
    first, second = read_json(Path("out/results.json"))["cells"]
    lead = second["test"]["f1"]["mean"] - first["test"]["f1"]["mean"]
    assert second["difference"]["mean"] == pytest.approx(lead)
    assert "bootstrap" not in second["difference"]
    assert "| no spread to test |" in cli(*LINEAR, "--seeds=3", "--score=f1")[1]


PLUGIN = """
import depcnn_jax as dj

@dj.register_encoder({name!r})
class Mine(dj.Encoder):
    layers: int = {layers}
    sharp: float = 1

def get_config():
    return dj.load_config("quickstart:" + {name!r})
"""


def test_an_own_encoder_keeps_its_defaults_and_shares_its_name_with_none(cli):
    with mock.patch.dict(ENCODERS), mock.patch.dict(ENCODERS.plugins):
        for file, name, layers in [("a.py", "mine", 2), ("b.py", "mine", 3), ("c.py", "svm", 1)]:
            Path(file).write_text(PLUGIN.format(name=name, layers=layers))
        assert dj.load_config("a.py").model.layers == 2
        assert changed_config("a.py", {"model.sharp": "0.5"}).model.sharp == 0.5
        assert (
            "a.py and b.py both register one encoder"
            in cli("compare", "--vary=config=a.py,b.py")[2]
        )
        assert "belongs to a recipe" in cli("compare", "--config=c.py")[2]


def test_an_unfinished_run_takes_other_review_keys(cli):
    cli(*LINEAR, "--seeds=1")
    Path("out/runs.jsonl").write_text("")
    for path in Path("out").glob("runs/*/*/metrics.json"):
        path.unlink()
    assert cli(*LINEAR, "--seeds=1", "--config.review.errors=3")[0] == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--vary=model.dropuot=0.1,0.2", "did you mean model.dropout?"),
        ("--vary=recipes=cnn", "did you mean recipe?"),
        ("--vary=recipe=cnn,depcnnn", "did you mean depcnn?"),
        ("--vary=model.pooling=global,kslot", "did you mean k_slot?"),
        ("--vary=model.trees=parsed,chains", "did you mean chain?"),
        ("--vary=train.epochs=1,two", "train.epochs=two"),
        ("--vary=model.dropout=0.1,1.5", "below 1"),
        ("--vary=train.class_weights=true,flase", "flase"),
        ("--vary=model.windows=(2,3),(0,1)", "different widths"),
        ("--vary=parser=chain,chian", "unknown parser"),
        ("--vary=data.train=nowhere.csv,else.csv", "nowhere.csv"),
        ("--vary=model.embedding=rand,static --config.vectors=nowhere", "no vector file"),
        ("--vary=model.trees=chain --vary=recipe=recursive", "only dependency trees"),
        ("--vary=model.pooling=global,k_slot", "reads model.pooling; it is for dtbcnn, ctbcnn"),
        ("--vary=model.filters=2,3 --vary=recipe=svm", "no model in the grid reads model.filters"),
        ("--vary=recipe", "has no values"),
        ("--vary=recipe=cnn,cnn", "different ones"),
        ("--vary=recipe=cnn --vary=recipe=svm", "varied twice"),
        ("--vary=seed=0,1", "use --seeds"),
        ("--vary=config=trec,mr", "give either"),
        ("--vary=train.l2=0,1 --config.train.l2=0", "both set and varied"),
        ("--config=quickstart:cnn --vary=recipe=svm", "without one"),
        ("--config.data.train", "not a switch"),
        ("--seeds=0", "at least 1"),
        ("--seeds=10001", "limit is 10,000"),
        ("--shard=2/2", "number them from 0"),
        ("--shard=/2", "as in 0/8"),
        ("--score=map", "unknown score"),
        ("--part=train", "unknown part"),
    ],
)
def test_a_mistake_is_refused_before_the_first_run(cli, tmp_path, arguments, message):
    status, out, log = cli("compare", "--config=quickstart", *arguments.split())
    assert (status, out) == (1, "") and message in log.splitlines()[-1]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["results.json", "runs.jsonl", "config.json"])
def test_a_folder_with_other_results_is_left_alone(cli, name):
    Path("out").mkdir()
    Path("out", name).write_text("{}")
    assert f"already holds {name}" in cli(*LINEAR)[2]
    assert [(path.name, path.read_text()) for path in Path("out").iterdir()] == [(name, "{}")]


def test_commas_in_brackets_stay_in_their_value():
    assert read_vary(["a=(1,2), (3,),4", "b=x=y,"]) == {
        "a": ["(1,2)", "(3,)", "4"],
        "b": ["x=y", ""],
    }


def test_values_stay_text_in_every_output(tmp_path, figures):
    results = dj.compare("quickstart:svm", {"data.sheet": ["", "<b>a|b_ 5%&"]}, tmp_path, seeds=1)
    assert r"| \<b\>a\|b\_ 5%\& |" in (tmp_path / "table.md").read_text()
    assert r"$<$b$>$a$|$b\_ 5\%\& & 1 &" in (tmp_path / "table.tex").read_text()
    page = (tmp_path / "results.html").read_text()
    assert "<b>" not in page and 'src="data:image/svg+xml' in page
    [panel] = figures[-1].axes
    scores = [[100 * run["test"]["accuracy"] for run in cell["runs"]] for cell in results["cells"]]
    assert [dots.get_xdata().tolist() for dots in panel.lines] == scores
    assert panel.get_yticklabels()[1].get_text() == "<b>a|b_ 5%&"
    assert results["cells"][1]["difference"]["verdict"] == "too few runs"
