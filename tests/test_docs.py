"""Runs the code on the docs' pages as a reader would."""

import csv
import json
import re
import subprocess
import sys
from pathlib import Path

from helpers import ROOT, blocks, python

import depcnn_jax
from depcnn_jax.config.loading import flatten

BRIEFLY = "seeds=2 --config.train.epochs=2"


def shell(commands, folder, status=0):
    script = (
        f'python() {{ "{sys.executable}" "$@"; }}\ndepcnn() {{ python -m depcnn_jax.main "$@"; }}\n'
    )
    command = ["bash", "-ec", script + commands]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stderr
    return done


def test_the_page_that_adds_an_encoder(tmp_path):
    encoder, loading = blocks("new-encoder.md", "python")
    commands, comparing = blocks("new-encoder.md", "bash")
    (tmp_path / "gated.py").write_text(encoder)
    out = shell(commands, tmp_path).stdout
    assert json.loads(out.splitlines()[-1])["prediction"] == "reason"
    metrics = json.loads((tmp_path / "runs" / "gated" / "metrics.json").read_text())
    assert metrics["test"]["accuracy"] > 0.7

    width = "print(len(model.members[0]['head']['output']['kernel']))"
    assert python("-c", loading + width, cwd=tmp_path).stdout.split() == ["place", "128"]

    assert "--plugin=gated.py" in out
    table = shell(comparing.replace("seeds=5", BRIEFLY), tmp_path).stdout
    assert re.search(r"\| gated +\| 2 .* (than|from) depcnn +\|", table)

    (tmp_path / "gated.py").write_text(encoder.replace("nn.relu", "nn.gelu"))
    assert "differs in inputs.encoder" in shell(commands, tmp_path, status=1).stderr


def test_the_page_that_uses_only_the_parts(tmp_path):
    [program] = blocks("own-model.md", "python")
    assert python("-c", program, cwd=tmp_path).stdout == "[1, 0, 1, 0]\n"


def test_the_page_with_your_own_loss_optimiser_and_loop(tmp_path):
    plugin, loop = blocks("own-training.md", "python")
    [commands] = blocks("own-training.md", "bash")
    (tmp_path / "focal.py").write_text(plugin)
    out = shell(commands.replace("seeds=5", BRIEFLY), tmp_path).stdout
    assert re.search(r"\| focal +\| 2 .* (than|from) ", out)
    assert json.loads((tmp_path / "runs/focal/metrics.json").read_text())["test"]["accuracy"] > 0.7
    runs = json.loads((tmp_path / "runs/compare/results.json").read_text())["cells"]
    assert runs[0]["dev"] != runs[1]["dev"]
    assert python("-c", loop, cwd=tmp_path).stdout == "4 40 1.0\n"


def test_the_page_that_adds_a_task(tmp_path):
    [plugin], [commands] = blocks("new-task.md", "python"), blocks("new-task.md", "bash")
    (tmp_path / "counts.py").write_text(plugin)
    out = shell(commands, tmp_path).stdout
    assert round(json.loads(out.splitlines()[-1])["prediction"]) == 3


def test_the_examples_are_short_and_use_public_names_alone():
    for program in [*blocks("own-training.md", "python"), *blocks("new-task.md", "python")]:
        assert program.count("\n") < 60 and program.count("depcnn_jax") == 1
        assert set(re.findall(r"\bdj\.(\w+)", program)) <= set(depcnn_jax.__all__)


def test_the_page_from_a_spreadsheet_to_a_model(tmp_path, spacy_model):
    def code(language):
        text = "\n".join(blocks("own-data.md", language)).replace("seeds=5", "report_only")
        return text.replace("spacy:en_core_web_lg", spacy_model)

    (tmp_path / "tools").symlink_to(ROOT / "tools")
    out = shell(code("bash"), tmp_path).stdout
    assert (
        "TF-IDF with characters" in out
        and (tmp_path / "why.html").read_text().count("<article>") == 4
    )
    assert re.search(r"\| spacy:\S+ +\| not run", out)
    rows = list(csv.DictReader((tmp_path / "predicted.csv").read_text().splitlines()))
    found = [(row["id"], row["prediction"]) for row in rows]
    assert found[:3] == [("001", "place"), ("002", "reason"), ("003", "")]
    *explained, score = python("-c", code("python"), cwd=tmp_path).stdout.split()
    assert explained == ["reason", "why"] and float(score) > 0.5


def test_the_estimators_on_the_page_of_other_labels(capsys):
    exec(*blocks("labels.md", "python"), {})
    tags, rating = capsys.readouterr().out.splitlines()
    assert tags == "['card' 'fee'] [[1 1]]" and float(rating.strip("[]")) > 3


def test_every_config_key_is_documented():
    text = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("docs/*.md"))
    assert [key for key in flatten(depcnn_jax.default_config()) if f"`{key}`" not in text] == []


def test_links_between_pages_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for link in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text(encoding="utf-8")):
            assert Path(page.parent, link).exists(), (page, link)
