import importlib.util
import json
import shlex
import shutil
import subprocess
import sys

import pytest
from helpers import QUICKSTART, ROOT, json_lines, python

import depcnn_jax
from depcnn_jax.experiments.config.recipes import RECIPES
from depcnn_jax.experiments.fitting.inputs import Inputs
from depcnn_jax.inference.model import Model

SMALL = ["--config=quickstart", "--config.model.dim=16", "--config.model.filters=16"]
SMALL += ["--config.train.epochs=1", "--config.review.errors=0"]


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_refused(result, message):
    status, out, err = result
    assert (status, out) == (1, "")
    assert err.startswith("error: ") and err.count("\n") == 1
    assert message in err


def test_the_quickstart_learns_and_its_suggestion_works(cli, tmp_path):
    status, out, _ = cli("--config=quickstart")
    [run] = (tmp_path / "runs").iterdir()
    accuracy = json.loads((run / "metrics.json").read_text())["test"]["accuracy"]
    assert status == 0 and accuracy > 0.8
    assert f"test accuracy {accuracy:.4f}" in out

    [suggestion] = [shlex.split(line) for line in out.split("\n") if " predict " in line]
    arguments = suggestion[suggestion.index("predict") :]
    done = python("-m", "depcnn_jax.main", *arguments, input=suggestion[1])
    assert json.loads(done.stdout)["prediction"] == "place"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--config=quickstart --config.train.epoch=3", "did you mean train.epochs?"),
        ("--config=quickstart --config.train.epochs=many", "--config.train.epochs=many"),
        ("--config=quickstart --config.train.epochs=0", "train.epochs is 0; make it at least 1"),
        ("--config=quickstart --config.model.dropout=nan", "at least 0 and below 1"),
        ("--config=quickstart --config.model.embedding=statik", "did you mean static?"),
        ("--config=quickstart --config.model.encoder=transformer", "choose from adasent"),
        ("--config=quickstart --config.model.windows=(0,2)", "model.windows"),
        ("--config=quickstart --config.model.windows=(3,", "model.windows"),
        ("--config=quickstart --config.data.folds=3 --config.data.fold=3", "data.fold is 3"),
        ("--config=quickstart --config.data.folds=400", "too few rows"),
        ("--config=quickstart --config.data.train=gone.csv", "cannot read gone.csv"),
        ("--config=quickstart --config.data.train=tfds:sst6", "choose from sst5"),
        ("--config=quickstart --config.parser=spacy:xx_none", "-m spacy download xx_none"),
        (
            "--config=quickstart --config.model.embedding=static --config.vectors=v.txt",
            "v.txt; set",
        ),
        (
            "--config=quickstart --config.model.embedding=static --config.vectors=glove:6B.30d",
            "300d",
        ),
        ("--config=quickstart --parser=chain", "use --config.parser"),
        ("--config=quickstart --workdri=x", "did you mean --workdir?"),
        ("--config=quickstart extra", "extra"),
        ("--config=quickstart:ctbcnn", "set the parser to stanza:en"),
        ("--config=sst5:ctbcnn --config.parser=chain", "gives no constituency trees"),
        ("--config=sst5:tbcnn", "unknown recipe"),
        ("--config=sst6", "unknown config"),
        ("--config=configs/gone.py", "there is no file configs/gone.py"),
        ("--config=classify", "--config.data.train=FILE"),
        ("predikt", "did you mean predict?"),
        ("predict --input=a.txt", "predict needs --model"),
        ("predict --model=gone --input=a.txt", "gone holds no saved model"),
        ("predict --model=m --input=a.txt --config.seed=1", "unknown predict flag"),
    ],
)
def test_a_mistake_gets_one_line_before_any_slow_work(
    cli, tmp_path, monkeypatch, arguments, message
):
    monkeypatch.setattr(Inputs, "parse", lambda *_: pytest.fail("slow work began"))
    assert_refused(cli(*arguments.split()), message)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("module", "command"),
    [("stanza", "pip install stanza`"), ("tensorflow_datasets", "pip install tensorflow-datasets")],
)
def test_a_missing_package_gives_its_command(cli, cache, monkeypatch, module, command):
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda n: None if n == module else find_spec(n)
    )
    assert_refused(cli("--config=sst5", "--config.data.train=tfds:imdb_reviews"), command)


def test_a_workdir_is_never_taken_from_another_run(cli, tmp_path):
    data = shutil.copy(QUICKSTART, tmp_path / "data.conllu")
    arguments = [*SMALL, f"--config.data.train={data}", "--workdir=run"]
    _, first, _ = cli(*arguments)
    before = snapshot(tmp_path / "run")
    assert cli(*arguments)[:2] == (0, first)
    assert_refused(cli(*arguments, "--config.seed=1"), "differs in config.seed")
    data.write_text(data.read_text().replace("label = time", "label = date"))
    assert_refused(cli(*arguments), "differs in inputs.train")
    assert snapshot(tmp_path / "run") == before

    (tmp_path / "mine" / "model").mkdir(parents=True)
    assert_refused(cli(*SMALL, "--workdir=mine"), "already holds model")
    assert_refused(cli(*SMALL, f"--workdir={data}"), "is a file")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("config.train.epochs = 2.0", "mine.py, line 4: TypeError"),
        ("config.train.epoch = 2; return config", "did you mean train.epochs?"),
        ("config.data.negative = config.data.positive = ('time',); return config", "share a class"),
        ("pass", "a get_config() that returns one"),
    ],
)
def test_a_mistake_in_a_config_file_gets_one_line(cli, tmp_path, body, message):
    start = (
        "import depcnn_jax\ndef get_config():\n    config = depcnn_jax.load_config('quickstart')"
    )
    (tmp_path / "mine.py").write_text(f"{start}\n    {body}\n")
    assert_refused(cli("--config=mine.py"), message)


def test_a_finished_run_says_when_its_model_has_moved(cli, tmp_path):
    cli(*SMALL, "--workdir=run")
    shutil.move(tmp_path / "run" / "model", tmp_path / "elsewhere")
    assert "The model is not in run" in cli(*SMALL, "--workdir=run")[1]


def test_an_unfinished_run_starts_again_cleanly(cli, tmp_path):
    _, first, _ = cli(*SMALL, "--workdir=run")
    (tmp_path / "run" / "metrics.json").unlink()
    status, again, _ = cli(*SMALL, "--workdir=run")
    assert status == 0 and again.split("The model's id")[0] == first.split("The model's id")[0]
    assert len(json_lines((tmp_path / "run" / "history.jsonl").read_text())) == 1


def test_overrides_of_every_type_reach_the_run(cli, tmp_path):
    overrides = [
        "--config.model.windows=(1,2)",
        "--config.train.l2",
        "0",
        "--noconfig.data.phrases",
    ]
    assert cli(*SMALL, *overrides, "--workdir", "run")[0] == 0
    config = json.loads((tmp_path / "run" / "config.json").read_text())["config"]
    assert (config["model"]["windows"], config["train"]["l2"]) == ([1, 2], 0)


FILES = {
    "a.txt": "Who knows?\n\nWhy not?\n",
    "a.csv": "id,text\n1,Who knows?\n2,\n3,Why not?\n",
    "a.jsonl": '{"text": "Who knows?"}\n{"text": ""}\n{"text": "Why not?"}\n',
}


@pytest.mark.parametrize("name", FILES)
def test_predict_gives_a_row_for_each_record_as_python_does(cli, workdir, tmp_path, name):
    (tmp_path / name).write_text(FILES[name])
    texts = ["Who knows?", "", "Why not?"]
    expected = [
        ({"id": n} if name == "a.csv" else {}) | {"text": t, **p}
        for n, t, p in zip("123", texts, depcnn_jax.load(workdir).predict(texts), strict=True)
    ]
    _, out, _ = cli("predict", f"--model={workdir}/model", f"--input={name}")
    assert json_lines(out) == expected
    cli("predict", f"--model={workdir}/model", f"--input={name}", "--output=out.jsonl")
    assert (tmp_path / "out.jsonl").read_text() == out


def test_evaluate_and_predict_repeat_the_runs_test_score(cli, workdir, tmp_path):
    rows = json_lines((workdir / "predictions.jsonl").read_text())
    blocks = QUICKSTART.read_text().split("\n\n")[1:-1]
    tested = {row["text"].replace(" ", "") for row in rows}
    blocks = [b for b in blocks if b.split("\n")[0][9:].replace(" ", "") in tested]
    (tmp_path / "test.conllu").write_text("\n\n".join(blocks))
    _, out, _ = cli("evaluate", f"--model={workdir}", "--input=test.conllu")
    expected = json.loads((workdir / "metrics.json").read_text())["test"]
    assert json.loads(out) == {**expected, "examples": 36, "learnt_rows_left_out": 0}
    assert (
        json_lines(cli("predict", f"--model={workdir}", "--input=test.conllu", "--tree_stats")[1])
        == rows
    )


def test_evaluate_counts_an_unseen_label_as_wrong(cli, workdir, tmp_path):
    (tmp_path / "a.csv").write_text("q;kind\nWho knows the way?;PERSON\nWho knows the way?;alien\n")
    columns = ["--text_column=q", "--label_column=kind"]
    _, out, err = cli("evaluate", f"--model={workdir}", "--input=a.csv", *columns)
    assert json.loads(out)["accuracy"] == 0.5 and "'alien'" in err


def test_predict_refuses_a_named_label_column_that_is_not_there(cli, workdir, tmp_path):
    (tmp_path / "a.csv").write_text("text,kind\nWho knows the way?,PERSON\n")
    status, out, err = cli("predict", f"--model={workdir}", "--input=a.csv", "--label_column=knd")
    assert (status, out) == (1, "") and "has no column 'knd'" in err


def test_a_bad_last_row_is_found_first_and_loses_no_output(cli, workdir, tmp_path, monkeypatch):
    monkeypatch.setattr(Model, "stream", lambda *_: pytest.fail("slow work began"))
    (tmp_path / "a.txt").write_text("fine\n" * 5000 + "x" * 100_001)
    (tmp_path / "out.jsonl").write_text("earlier")
    arguments = ["predict", f"--model={workdir}", "--input=a.txt"]
    assert_refused(cli(*arguments, "--output=out.jsonl"), "a.txt, line 5001: the text has 100,001")
    assert_refused(cli(*arguments, "--output=a.txt"), "is the input too")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert_refused(cli(*arguments, "--input=~/a.txt", "--output=a.txt"), "is the input too")
    assert_refused(cli(*arguments, "--input=~/a.txt", "--output=~/out.jsonl"), "line 5001")
    assert_refused(cli(*arguments, "--output=a.txt/out.jsonl"), "a.txt is a file")
    assert (tmp_path / "out.jsonl").read_text() == "earlier"


def test_predict_stops_quietly_when_its_reader_does(workdir, tmp_path):
    (tmp_path / "a.txt").write_text("Who knows?\n" * 20_000)
    command = [sys.executable, "-m", "depcnn_jax.main", "predict", f"--model={workdir}"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*command, f"--input={tmp_path}/a.txt"], **pipes) as process:
        assert json.loads(process.stdout.readline())["prediction"] == "person"
        process.stdout.close()
        assert b"Traceback" not in process.stderr.read()
    assert process.returncode == 141


def test_help_is_quiet_when_nobody_reads_it():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-m", "depcnn_jax.main", "--help"], **pipes) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


def test_help_names_every_config_and_recipe(cli):
    status, out, _ = cli("--help")
    assert status == 0
    assert all(
        name in out for name in [*RECIPES, *(path.stem for path in ROOT.glob("configs/*.py"))]
    )
