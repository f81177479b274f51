"""What a run on a paper's benchmark prints: its settings, its classes' names, the paper's score."""

import dataclasses
import html
from pathlib import Path

import pytest

import depcnn_jax as dj
from depcnn_jax.experiments.config.checks import run_settings
from depcnn_jax.experiments.config.loading import changed_config
from depcnn_jax.experiments.reporting.published import published
from depcnn_jax.inputs.benchmarks.catalog import BENCHMARKS
from depcnn_jax.support.storage import read_json, read_json_lines


@pytest.mark.parametrize(
    ("name", "changes", "scores"),
    [
        ("sst5", {}, {"accuracy": 44.3}),
        ("sst5:cnn", {"model.embedding": "multi"}, {"accuracy": 44.4}),
        ("sst2", {"model.embedding": "rand"}, {"accuracy": 77.9}),
        ("trec", {"model.embedding": "non_static"}, {"accuracy": 94.2}),
        ("mr:cnn", {}, {"accuracy": 80.2}),
        ("quora", {}, {"accuracy": 79.7, "f1": 73.6}),
        ("trecqa", {}, {"map": 75.0, "mrr": 80.9}),
        ("sst5:dtbcnn", {}, {"accuracy": 49.94}),
        ("sst5:ctbcnn", {}, {"accuracy": 48.48}),
        ("trec:dtbcnn", {}, {"accuracy": 96.0}),
        # The papers have nothing like the rest.
        ("sst5", {"data.refit": True}, None),
        ("sst5:dtbcnn", {"data.phrases": False}, None),
        ("sst5", {"data.phrases": True}, None),
        ("sst5", {"parser": "chain"}, None),
        ("sst5", {"model.trees": "random"}, None),
        ("sst5", {"ensemble": 2}, None),
        ("sst5", {"data.test": "mine.csv"}, None),
        ("sst5", {"vectors": "hf:some/model"}, None),
        ("sst5:svm", {}, None),
        ("sst5:best", {}, None),
        ("cr", {}, None),
        ("mpqa", {}, None),
        ("mr", {"data.fold": 0}, None),
        ("quora", {"data.split": "component"}, None),
        ("trecqa:soft_match", {}, None),
        ("trecqa", {"data.train": "tfds:trecqa_all"}, None),
    ],
)
def test_only_a_comparable_run_gets_a_papers_score(name, changes, scores):
    found = published(run_settings(changed_config(name, changes)))
    assert (found and found.scores) == scores


def test_a_run_on_sst_shows_its_settings_names_and_paper_and_stores_numbers(
    cli, cache, monkeypatch, tmp_path
):
    (tmp_path / "sst").mkdir()
    words = ["awful", "dull", "plain", "good", "superb"]
    for part in ("train", "dev", "test"):
        trees = (f"({n} (2 {part}) ({n} {word}))\n" for n, word in enumerate(words))
        (tmp_path / "sst" / f"{part}.txt").write_text("".join(trees))
    splits = {
        split: (dataclasses.replace(file, lines=5),)
        for split, [file] in BENCHMARKS["sst5"].splits.items()
    }
    monkeypatch.setitem(BENCHMARKS, "sst5", dataclasses.replace(BENCHMARKS["sst5"], splits=splits))
    monkeypatch.setenv("DEPCNN_DATA_DIR", str(tmp_path))
    keys = "parser=chain model.embedding=rand model.dim=4 model.windows=(1,2) train.epochs=1"
    flags = [f"--config.{key}" for key in [*keys.split(), "review.baseline=false"]]
    status, out, log = cli("--config=sst5:cnn", "--workdir=run", *flags)

    assert status == 0, log
    assert log.splitlines()[1:4] == [  # After a warning of so few rows.
        "Data: tfds:sst5, parser=chain, seed=0",
        "Model: cnn, embedding=rand, max_length=50, windows=(1, 2), filters=100, dropout=0.5",
        "Training: optimizer=adam, learning_rate=0.001, batch_size=50, l2=0.01, epochs=1, "
        "patience=6",
    ]
    accuracy = read_json(Path("run/metrics.json"))["test"]["accuracy"]
    assert out.splitlines()[-2:] == [
        "Zhang, Zhang and Niu (2018) report for the plain CNN, in one run with rand embeddings:",
        f"  test accuracy 42.2%, where this run has {accuracy:.1%}",
    ]
    page = html.unescape(Path("run/report.html").read_text("utf-8"))
    assert "0 very negative" in out and "4 very positive" in out
    assert page.index("<th>0 very negative</th>") < page.index("<th>4 very positive</th>")
    assert [row["label"] for row in read_json_lines(Path("run/predictions.jsonl"))] == [*"01234"]
    assert [*dj.load("run").predict(["good"])[0]["probabilities"]] == [*"01234"]
