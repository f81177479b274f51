"""What a run says of its model: the comparison with the baseline, calibration and coverage."""

from pathlib import Path

import numpy as np
import pytest
from helpers import pair_config, probabilities, small_config, write_csv

import depcnn_jax as dj
from depcnn_jax.experiments.config.checks import run_settings
from depcnn_jax.experiments.fitting.inputs import Inputs
from depcnn_jax.experiments.reporting.report import verdict
from depcnn_jax.support.storage import read_json, read_json_lines
from depcnn_jax.tasks import TASKS
from depcnn_jax.tasks.evaluation.calibration import fit_temperature


def test_the_saved_model_is_calibrated_on_dev(workdir):
    model, dev = (
        dj.load(workdir),
        Inputs(run_settings(small_config({"parser": "chain"}))).splits().dev,
    )
    logits = np.log(probabilities(model.predict([example.text for example in dev])) + 1e-12)
    labels = np.array([model.classes.index(example.label) for example in dev])
    assert fit_temperature(logits, labels) == pytest.approx(1, abs=0.01)
    likelihood = np.exp(logits[np.arange(len(dev)), labels].mean())
    assert read_json(workdir / "metrics.json")["dev"]["likelihood"] == pytest.approx(
        likelihood, 1e-4
    )


def test_the_coverage_table_is_what_abstaining_gives(workdir):
    rows = read_json_lines(workdir / "predictions.jsonl")
    table, model = read_json(workdir / "metrics.json")["coverage"], dj.load(workdir)
    assert table[0]["coverage"] == 1 > table[-1]["coverage"]
    for line in table:
        found = model.predict([row["text"].split() for row in rows], line["min_confidence"])
        right = [
            p["prediction"] == r["label"]
            for p, r in zip(found, rows, strict=True)
            if p["prediction"]
        ]
        assert (len(right), np.mean(right)) == (line["rows"], line["accuracy"])


def test_a_run_says_when_the_baseline_wins(cli):
    untrained = [
        "--config.model.dim=16",
        "--config.model.filters=16",
        "--config.train.epochs=1",
        "--config.train.learning_rate=0",
        "--config.review.errors=0",
    ]
    _, out, _ = cli("--config=quickstart", *untrained, "--config.data.folds=2", "--workdir=run")
    metrics = read_json(Path("run/metrics.json"))
    comparison = metrics["yardstick"]
    assert comparison["model"]["value"] == pytest.approx(metrics["test"]["accuracy"])
    assert comparison["model"]["interval"][1] < 0.4 < 0.7 < comparison["baseline"]["interval"][0]
    assert "The baseline wins by" in out and "which is more than chance" in out
    assert f"{comparison['baseline']['value']:.1%}" in out


def test_the_verdicts():
    assert verdict(0.021, 0.3) == (
        "This model beats the baseline by 2.1 points, but that could be chance (p = 0.3)."
    )
    assert verdict(0, 1) == "This model and the baseline are level."


@pytest.mark.parametrize("task", ["duplicates", "rank"])
def test_the_baseline_of_pairs(tmp_path, task):
    config = pair_config(tmp_path, task, changes={"review.baseline": True, "train.epochs": 1})
    rng = np.random.default_rng(0)  # The baseline can match only words that it has seen.
    rows = [
        (f"q{n} t{n % 9}", f"t{(n + k) % 9}", int(k == 0))
        for n in range(90)
        for k in rng.permutation(3)
    ]
    write_csv(config.data.train, [*TASKS[task].roles, "label"], rows)
    metrics = dj.train_and_evaluate(config, tmp_path / "run")
    comparison = metrics["yardstick"]
    assert comparison["model"]["value"] == pytest.approx(metrics["test"][TASKS[task].goals[0]])
    assert comparison["baseline"]["value"] == 1
