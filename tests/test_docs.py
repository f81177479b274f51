"""Runs the code on the docs' pages as a reader would."""

import csv
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
from helpers import QUICKSTART, ROOT, blocks, python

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


def typed(commands, cli):
    """Runs a page's `depcnn` lines in this process, which saves each its imports."""
    outputs = []
    for line in commands.replace("\\\n", " ").splitlines():
        echo, _, command = line.rpartition(" | ")
        Path("stdin").write_text(" ".join(shlex.split(echo)[1:]))
        with Path("stdin").open() as stdin, mock.patch("sys.stdin", stdin):
            program, *arguments = shlex.split(command)
            status, out, log = cli(*arguments)
        assert (program, status) == ("depcnn", 0) and "check_encoder" not in log, log
        outputs.append(out)
    return outputs


def test_the_tutorial(cli, registries, figures, capfd, monkeypatch):
    encoder, check, optuna, inspect = blocks("tutorial.md", "python")
    search, final, errors = blocks("tutorial.md", "bash")
    Path("attend.py").write_text(encoder)
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.delitem(sys.modules, "attend", raising=False)
    exec(check, {})
    with pytest.raises(depcnn_jax.UserError, match="independence"):
        exec(encoder.replace(", where=same_text", "") + "dj.check_encoder(Attend())", {})

    with mock.patch("depcnn_jax.reporting.figures.save_figures"):
        tables = typed(search.replace("trials=6", "trials=2 --config.train.epochs=1"), cli)
        exec(optuna.replace("trials=6", "trials=1"), {})
    assert all("Best on dev: train.learning_rate=" in table for table in tables)
    assert float(capfd.readouterr().out.split()[-1]) > 0.5

    [table] = typed(final.replace("seeds=5", BRIEFLY), cli)
    assert len(re.findall(r"\| attend +\| 2 .* (than|from) dtbcnn +\|", table)) == 2
    assert "model.width=64" in table and "a lead may come" not in table
    assert {"table.tex", "runs.csv", "scores.pdf", "curves.svg"} < {
        p.name for p in Path("runs/final").iterdir()
    }

    assert "--plugin=attend.py" in typed(errors, cli)[0]
    assert json.loads(Path("why.json").read_text())[0]["prediction"] == "reason"
    assert "Accuracy by tree depth" in Path("runs/attend/report.html").read_text()
    exec(inspect, {})
    assert re.fullmatch(r"\w+ \((\d+), 64\) \(\1, \1\)\n", capfd.readouterr().out)

    Path("attend.py").write_text(encoder.replace("nn.relu", "nn.gelu"))
    log = cli("evaluate", "--plugin=attend.py", "--model=runs/attend", f"--input={QUICKSTART}")[2]
    assert "The file of the encoder has changed" in log
    with pytest.raises(AssertionError, match=r"differs in inputs\.encoder"):
        typed(errors, cli)


def test_the_page_that_uses_only_the_parts(tmp_path):
    [program] = blocks("own-model.md", "python")
    assert python("-c", program, cwd=tmp_path).stdout == "[1, 0, 1, 0]\n"


def test_the_page_with_your_own_loss_optimiser_and_loop(tmp_path, cli, registries):
    plugin, loop = blocks("own-training.md", "python")
    [commands] = blocks("own-training.md", "bash")
    (tmp_path / "focal.py").write_text(plugin)
    _, out = typed(commands.replace("seeds=5", BRIEFLY), cli)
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


def test_the_page_from_a_spreadsheet_to_a_model(tmp_path, spacy_model, cli, capfd):
    def code(language):
        text = "\n".join(blocks("own-data.md", language)).replace("seeds=5", "report_only")
        return text.replace("spacy:en_core_web_lg", spacy_model)

    (tmp_path / "tools").symlink_to(ROOT / "tools")
    workbook, commands = code("bash").replace("\n\n", "\n").split("\n", 1)
    shell(workbook, tmp_path)
    out = "".join(typed(commands, cli))
    assert (
        "TF-IDF with characters" in out
        and (tmp_path / "why.html").read_text().count("<article>") == 4
    )
    assert re.search(r"\| spacy:\S+ +\| not run", out)
    rows = list(csv.DictReader((tmp_path / "predicted.csv").read_text().splitlines()))
    found = [(row["id"], row["prediction"]) for row in rows]
    assert found[:3] == [("001", "place"), ("002", "reason"), ("003", "")]
    exec(code("python"), {})
    *explained, score = capfd.readouterr().out.split()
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


def test_anchors_lead_to_headings():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for file, anchor in re.findall(r"\]\(([^)#:]*)#([^)]+)\)", page.read_text("utf-8")):
            text = (page.parent / file if file else page).read_text("utf-8")
            titles = (re.sub(r"[^\w -]", "", t).lower() for t in re.findall(r"(?m)^#+ (.*)", text))
            assert anchor in [title.replace(" ", "-") for title in titles], (page, file, anchor)
