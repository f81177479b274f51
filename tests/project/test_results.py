"""Every published score traces back: from its page to a result file, and to a command that runs."""

import json
import random
import re
import shlex
from types import SimpleNamespace

import derived_sets
import fill_tables
import pytest
import studies
import write_stored
from helpers import ROOT
from tables import cells, readme

from depcnn_jax import main
from depcnn_jax.experiments.comparing import grid
from depcnn_jax.experiments.comparing.search import Search


class UnreadInputs:
    """Lets a grid be planned without its data, parser and vectors."""

    key = staticmethod(id)

    def __init__(self, settings):
        self.settings = settings

    def with_settings(self, settings):
        return UnreadInputs(settings)

    def splits(self):
        return [["train"], ["dev"], ["test"]]


@pytest.fixture
def plan(monkeypatch, tmp_path):
    """Plans a study as `depcnn compare` does today. Each run is its settings."""
    monkeypatch.chdir(ROOT)
    write_stored.write_wordnet(tmp_path / "dict")
    monkeypatch.setenv("WNSEARCHDIR", str(tmp_path / "dict"))
    monkeypatch.setattr(grid, "Inputs", UnreadInputs)
    monkeypatch.setattr(grid, "open_inputs", UnreadInputs)
    monkeypatch.setattr(grid, "PlannedRun", SimpleNamespace(of=lambda _, run, __: run.settings))

    def planned(study):
        _, flags = main._parse(studies.arguments_of(study))
        name, vary = flags.get("config", ""), grid.read_vary(flags.get("vary", ()))
        seeds = flags.get("seeds")
        return grid.plan(name, vary, flags["changes"], seeds, [], Search())

    return planned


PUBLISHED = [
    path.stem
    for path in sorted(studies.RESULTS.glob("*.json"))
    if "cells" in json.loads(path.read_bytes())
]


@pytest.mark.parametrize("study", PUBLISHED)
def test_a_study_plans_today_the_runs_and_settings_that_its_results_record(study, plan):
    planned, results = plan(study), cells.result(study)
    assert shlex.split(results["command"])[1:] == studies.arguments_of(study)
    for today, stored in zip(planned, results["cells"], strict=True):
        assert today.values == stored["values"]
        places = [(run["seed"], run["fold"]) for run in stored["runs"]]
        assert [(run.seed, run.data.fold) for run in today.runs] == places

        settings = studies.deciding_settings(today.runs[0].to_dict())
        recorded = results["settings"] | stored["settings"]
        # A higher cap changes nothing if early stopping ended every run.
        patience, cap = recorded["train.patience"], recorded["train.epochs"]
        last_epoch = max(run.get("epoch", 0) for run in stored["runs"]) + patience
        if patience and last_epoch <= cap <= settings["train.epochs"]:
            assert recorded["train.schedule"] == "constant"
            del recorded["train.epochs"]
        assert {key: settings.get(key) for key in recorded} == recorded


def made_up_cell(recipe, accuracies, mean, spread, **more):
    return {
        "values": {"recipe": recipe},
        "planned": len(accuracies),
        "test": {"accuracy": {"mean": mean, "spread": spread}, "loss": {"mean": 9, "spread": 9}},
        "runs": [
            {"run": recipe, "seed": seed, "test": {"accuracy": accuracy}, "provenance": [{"a": 1}]}
            for seed, accuracy in enumerate(accuracies)
        ],
        **more,
    }


@pytest.fixture
def results_folder(monkeypatch, tmp_path):
    monkeypatch.setattr(studies, "RESULTS", tmp_path)
    monkeypatch.setattr(cells, "RESULTS", tmp_path)
    return tmp_path


def test_a_comparison_goes_through_its_result_file_into_a_marked_table(results_folder):
    compared = [
        made_up_cell("depcnn", [0.9, 0.92], 0.91, 0.01414),
        made_up_cell("dtbcnn", [0.8756], 0.8756, None),
    ]
    records = {
        recipe: {"config": {"vectors": "v", "seed": 3, "model": {"encoder": recipe, "dim": 4}}}
        for recipe in ("depcnn", "dtbcnn")
    }
    studies.publish("best-quora", {"score": "accuracy", "cells": compared}, records)
    stored = cells.result("best-quora")
    assert stored["settings"] == {"vectors": "v", "model.dim": 4}
    assert stored["cells"][1]["settings"] == {"model.encoder": "dtbcnn"}
    assert stored["provenance"] == [{"a": 1}]

    for recipe, cell in zip(records, compared, strict=True):
        alone = {"score": "accuracy", "cells": [cell | {"values": {}}]}
        studies.publish(f"shipped-trec-{recipe}", alone, records)
    page = fill_tables.filled("Before\n<!-- table: shipped -->\n|stale|\n<!-- end -->\nAfter")
    assert page.splitlines() == [
        "Before",
        "<!-- table: shipped -->",
        "",
        "| config | seeds | accuracy | paper |",
        "|---|---|---|---|",
        "| [`trec:depcnn`](../results/shipped-trec-depcnn.json) | 2 | 91.0 ± 1.4 | 95.0 |",
        "| [`trec:dtbcnn`](../results/shipped-trec-dtbcnn.json) | 1 | 87.6 | 96.0 |",
        "| `sst5:depcnn` |  | not run | 44.3 |",
        "| `sst5:dtbcnn` |  | not run | 49.9 (mean), 51.4 (best) |",
        "",
        "<!-- end -->",
        "After",
    ]


@pytest.mark.parametrize(
    ("verdict", "shown"),
    [("worse", "**-2.1 (-3.9 to -0.3)**"), ("could be chance", "-2.1 (-3.9 to -0.3)")],
)
def test_only_a_significant_difference_is_bold(verdict, shown):
    difference = {"mean": -0.021, "interval": [-0.039, -0.003], "verdict": verdict}
    assert cells.gain({"difference": difference}) == shown


def test_runs_are_averaged_within_their_group():
    runs = [{"way": way, "after": {"all": x}} for way, x in [("a", 0.5), ("b", 0.1), ("a", 0.75)]]
    assert [*cells.means_by(runs, "way", "after.all")] == [("a", "62.5"), ("b", "10.0")]


def test_the_pages_show_every_table_and_result_file_as_the_filler_gives_them():
    text = "".join(path.read_text("utf-8") for path in fill_tables.PAGES)
    assert text == fill_tables.filled(text)
    assert [name for name in cells.TABLES if f"table: {name} " not in text] == []
    text = "".join(path.read_text("utf-8") for path in ROOT.glob("docs/*.md"))
    assert [p.name for p in studies.RESULTS.glob("*.json") if f"results/{p.name}" not in text] == []


README = (ROOT / "README.md").read_text("utf-8")
# Each place where the README has a number that was not measured here. Any other must be a figure.
NOT_MEASURED = [
    *("[sst5-depcnn] | 44.3", "[sst5-dtbcnn] | 49.9", "[trec-depcnn] | 95.0"),
    *("[trec-dtbcnn] | 96.0", "[quora-depcnn] | 79.7", "[trecqa-depcnn] | 75.0"),
    *("(2018)", "(2015)", "Python 3.11", "GloVe (862 MB)", "MiniLM (90 MB)"),
    *("up to 100,000 characters", "its first 10,000", "depCNN reads 50"),
]
NAMES = r"SST-5|sst5|BANKING77|SemEval-2010|Llama 2|Zen [35]|bfloat16|float32|</?e1>"


def bare_numbers(page, allowed=()):
    """Returns the numbers outside code blocks that are not figures, names or allowed once each."""
    for phrase in allowed:
        assert phrase in page
        page = page.replace(phrase, re.sub(r"(?<![a-z])\d", "", phrase), 1)
    prose = fill_tables.FIGURE.sub("", page)
    return re.findall(r"\d+", re.sub(rf"```.*?```|\]\(.*?\)|{NAMES}", "", prose, flags=re.S))


def test_every_number_in_the_readme_is_a_figure_or_is_known_not_to_be_measured():
    assert bare_numbers(README.partition("<!-- figures -->")[0], NOT_MEASURED) == []
    assert README.endswith("<!-- end -->\n")
    text = "SST-5 gets [93.5][default], `94`% or [x2](a.md#3), in 8-9 s. It reads 50, and reads 50."
    assert bare_numbers(text, ["reads 50"]) == ["94", "2", "8", "9", "50"]


@pytest.mark.parametrize("name", readme.FIGURES)
def test_a_figure_in_the_readme_has_its_command_code_and_backend(name):
    figure = readme.FIGURES[name]()
    assert f"[{figure.text}][{name}]" in README
    assert re.findall(rf"\[{name}\]: *(.*)", README) == [f"results/{figure.file}.json"]
    program, first, *_ = figure.command.split()
    assert (program, first) == ("depcnn", "compare") or (ROOT / first).is_file()
    assert figure.origins
    for run in figure.origins:
        assert re.fullmatch("[0-9a-f]{12}", run["source"]) and run["backend"].startswith("cpu")


@pytest.mark.parametrize("name", readme.FIGURES)
def test_a_score_in_the_readme_is_from_a_shipped_config_that_stopped_early(name):
    figure = readme.FIGURES[name]()
    assert not re.search(r"--config\.(model|train|transformer)\.", figure.command)
    results = cells.result(figure.file)
    for cell in results.get("cells", ()):
        cap = (results["settings"] | cell["settings"])["train.epochs"]
        assert max(run["epoch"] for run in cell["runs"]) < cap


def test_the_claims_about_depth_and_parsers_follow_from_the_verdicts():
    names = [name for name in studies.STUDIES if name.startswith("depth-")]
    compared = [cell for name in names for cell in cells.result(name)["cells"]]
    verdicts = {cell["difference"]["verdict"] for cell in compared if "difference" in cell}
    assert verdicts == {"could be chance"}
    tests = cells.result("syntax")["tests"]
    gains = [row["trees"] for row in tests if row["p_holm"] < 0.05 and row["mean"] > 0]
    assert gains == ["true"]
    tests = cells.result("tuned-syntax")["tests"]
    gains = [(row["set"], row["model"], row["against"]) for row in tests if row["p_holm"] < 0.05]
    assert gains == [("roles", "parsed", "chain"), ("roles", "true", "chain")]


def test_the_claims_about_marked_spans_follow_from_the_tests():
    tests = cells.result("span-syntax")["tests"]
    assert len(tests) == 16 and min(row["p_holm"] for row in tests) > 0.05
    ahead = [row for row in tests if row["against"] == "chain" and row["interval"][0] > 0]
    gains = {row["condition"]: round(100 * row["mean"], 1) for row in ahead}
    assert gains == {"semeval2010-1000-static": 3.1, "semeval2010-all-static": 1.6}
    for study in (f"span-syntax-{condition}" for condition in gains):
        parsed, chain = (cells.cell(study, trees)["runs"] for trees in ("parsed", "chain"))
        assert all(p["test"]["f1"] > c["test"]["f1"] for p, c in zip(parsed, chain, strict=True))


def test_the_generated_label_follows_from_the_tree():
    kinds = {noun: kind for kind, nouns in derived_sets.NOUNS.items() for noun in nouns}
    rng = random.Random(0)
    for tree, label in (derived_sets.who_chased_whom(rng, range(5)) for _ in range(50)):
        verb = tree.words.index("chased")
        roles = {tree.relations[n]: n for n, head in enumerate(tree.parents) if head == verb}
        nouns = (tree.words[roles[relation]] for relation in ("nsubj", "dobj"))
        modified = tree.words[tree.parents[verb]]  # What "that" stands for.
        assert "-".join(kinds[modified if noun == "that" else noun] for noun in nouns) == label
