"""A run says which code and backend made it."""

import shutil
from pathlib import Path

from helpers import ROOT, small_config

import depcnn_jax as dj
from depcnn_jax.experiments.jobs import provenance
from depcnn_jax.support.storage import read_json, read_json_lines, write_json_lines

GRID = ["compare", "--config=quickstart", "--vary=recipe=svm,naive_bayes", "--workdir=out"]


def test_the_hash_follows_the_code_and_not_its_place_or_line_endings(tmp_path):
    copy = shutil.copytree(
        ROOT / "depcnn_jax", tmp_path / "wheel", ignore=lambda *_: ["__pycache__"]
    )
    shutil.copytree(ROOT / "configs", copy / "configs")
    step = copy / "training" / "step.py"
    step.write_bytes(step.read_bytes().replace(b"\n", b"\r\n"))
    assert provenance.source_hash(copy) == provenance.SOURCE
    step.write_bytes(step.read_bytes().replace(b"step + 1", b"step + 2"))
    assert provenance.source_hash(copy) != provenance.SOURCE


def test_a_run_that_other_code_resumes_lists_both(tmp_path, monkeypatch, caplog):
    first = {"source": provenance.SOURCE, "backend": "cpu (1 x cpu)"}
    assert dj.train_and_evaluate(small_config({"train.epochs": 1}), tmp_path)["provenance"] == [
        first
    ]
    assert "Other code" not in caplog.text
    monkeypatch.setattr(provenance, "SOURCE", "later")
    found = dj.train_and_evaluate(small_config(), tmp_path)["provenance"]
    assert found == [first, first | {"source": "later"}] and "Other code" in caplog.text
    dj.train_and_evaluate(small_config(), tmp_path)
    assert "a new workdir repeats it" in caplog.text


def test_compare_says_when_it_reuses_runs_from_other_code_or_backends(cli):
    cli(*GRID, "--seeds=2")
    _, out, log = cli(*GRID, "--seeds=2")
    assert "other code" not in out + log and "backends" not in out

    lines = read_json_lines(Path("out/runs.jsonl"))
    lines[0]["provenance"] = [{"source": "earlier", "backend": "gpu (1 x T4)"}]
    lines[1]["provenance"][0]["source"] = "earlier"
    write_json_lines(Path("out/runs.jsonl"), lines)
    _, out, log = cli(*GRID, "--seeds=3")
    assert "Reusing 2 runs that other code" in log and "2 of the runs are from other code" in out
    assert "several backends: cpu (1 x cpu), gpu (1 x T4)" in out
    cells = read_json(Path("out/results.json"))["cells"]
    assert [cell["from_other_code"] for cell in cells] == [0, 2]
