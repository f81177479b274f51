"""`predict` as a Unix tool."""

import csv
import io
import json
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import json_lines, write_csv, write_workbook

import depcnn_jax as dj
from depcnn_jax.inference.model import Model

TABLE = [["id", "Text", "", "note", "note"], ["007", "Who knows?", "a", 'two\n"lines"', "b"]]
TABLE += [["8", "", "", "", ""], ["9", "Why not?", "", "é", ""]]


def rows_of(text, **options):
    return list(csv.reader(io.StringIO(text, newline=""), **options))


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx"])
def test_a_table_keeps_its_columns_and_gains_the_predictions(cli, workdir, name):
    write_csv("a.csv", TABLE[0], TABLE[1:])
    write_workbook("a.xlsx", One=TABLE)
    cli("predict", f"--model={workdir}", f"--input={name}", "--output=out.CSV")
    header, *rows = rows_of(Path("out.CSV").read_bytes().decode())
    assert [row[:5] for row in (header, *rows)] == TABLE

    model = dj.load(workdir)
    assert header[5:] == [
        "prediction",
        "confidence",
        *(f"probability_{c}" for c in model.classes),
        "familiarity",
        "reason",
    ]
    assert rows[1][5:] == [""] * 9 + ["empty_text"]
    for row, expected in zip(rows[::2], model.predict(["Who knows?", "Why not?"]), strict=True):
        chances = list(expected["probabilities"].values())
        assert row[5] == expected["prediction"]
        assert list(map(float, row[6:-1])) == pytest.approx(
            [max(chances), *chances, expected["familiarity"]], abs=1e-5
        )

    _, out, _ = cli("predict", f"--model={workdir}", "--input=out.CSV", "--output_format=tsv")
    assert rows_of(out, delimiter="\t") == [header, *rows]


def test_json_records_with_different_keys_lose_none(cli, workdir):
    lines = ['{"text": "a", "n": 1.50}'] * 60 + ['{"tags": [1, "é"], "text": "b"}']
    Path("a.jsonl").write_text("\n".join(lines), "utf-8")
    rows = rows_of(
        cli("predict", f"--model={workdir}", "--input=a.jsonl", "--output_format=csv")[1]
    )
    expected = [["text", "n", "tags"], ["a", "1.50", ""], ["b", "", '[1, "é"]']]
    assert [rows[n][:3] for n in (0, 1, 61)] == expected


def test_what_a_spreadsheet_would_run_stays_text(cli, workdir):
    risky = ["=1+1", "+cmd", "-2+3", "@SUM(A1)", "\t=1", " =1"]
    safe = ["-5", "+1.5", "-1e-3", "-.5", "-1,234.50", "a=b", "'x"]
    write_csv("a.csv", ["text", "=A1"], [("a", cell) for cell in risky + safe])
    Path("a.csv").write_text(Path("a.csv").read_text().replace(" =1", '" =1"'))
    _, out, _ = cli("predict", f"--model={workdir}", "--input=a.csv", "--output_format=csv")
    assert [row[1] for row in rows_of(out)] == ["'=A1", *(f"'{cell}" for cell in risky), *safe]


def test_predict_abstains_below_the_least_confidence(cli, workdir):
    texts = ["Who painted the hall ?", "zzz", ""]
    sure, unsure, empty = dj.load(workdir).predict(texts)
    least = max(sure["probabilities"].values())
    expected = [sure, unsure | {"prediction": None, "reason": "low_confidence"}, empty]
    assert unsure["prediction"] and dj.load(workdir).predict(texts, least) == expected

    Path("a.txt").write_text("\n".join(texts) + "\n")
    arguments = ["predict", f"--model={workdir}", "--input=a.txt", f"--min_confidence={least}"]
    assert [row["prediction"] for row in json_lines(cli(*arguments)[1])] == ["person", None, None]
    assert [r[1] for r in rows_of(cli(*arguments, "--output_format=csv")[1])[1:]] == [
        "person",
        "",
        "",
    ]
    assert "from 0 to 1" in cli(*arguments, "--min_confidence=80")[2]


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl"])
def test_an_interrupted_file_is_not_written(cli, workdir, monkeypatch, name):
    stream = Model.stream

    def interrupted(*arguments):
        yield next(stream(*arguments))
        raise KeyboardInterrupt

    monkeypatch.setattr(Model, "stream", interrupted)
    Path("a.txt").write_text("a\nb\n")
    Path(name).write_text("earlier")
    assert cli("predict", f"--model={workdir}", "--input=a.txt", f"--output={name}")[0] == 130
    assert {p.name: p.read_text() for p in Path().iterdir()} == {"a.txt": "a\nb\n", name: "earlier"}


def test_a_line_on_standard_input_is_answered_before_the_next_comes(workdir):
    command = [
        sys.executable,
        "-m",
        "depcnn_jax.main",
        "predict",
        f"--model={workdir}",
        "--input=-",
    ]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["timeout", "300", *command], text=True, **pipes) as process:
        for text, expected in [("Who knows?", "person"), ("Why is snow white?", "reason")]:
            print(text, file=process.stdin, flush=True)
            assert json.loads(process.stdout.readline())["prediction"] == expected
