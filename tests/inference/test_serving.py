"""What a service needs of a model: reasons, an id, notice of strange traffic, and safe forks."""

import csv
import shutil
import sys
from pathlib import Path

import pytest
from helpers import python, write_csv

import depcnn_jax as dj
from depcnn_jax.inference.familiarity import DriftCheck
from depcnn_jax.support.storage import read_json

FAMILIAR, STRANGE = "Where is the nearest station ?", "zzz qqq xxx"


def test_a_null_prediction_has_its_reason(workdir):
    model = dj.load(workdir)
    [plain, strange] = model.predict([FAMILIAR, STRANGE])
    assert "reason" not in plain and strange["familiarity"] < plain["familiarity"]
    results = model.predict([FAMILIAR, STRANGE, " "], 1.0, min_familiarity=plain["familiarity"])
    assert [result["reason"] for result in results] == [
        "low_confidence",
        "unfamiliar",
        "empty_text",
    ]
    assert [result["prediction"] for result in results] == [None] * 3


def test_a_model_and_its_copy_have_the_id_that_the_run_gave(workdir, cli):
    model_id = read_json(workdir / "metrics.json")["model_id"]
    copy = shutil.copytree(workdir / "model", "copy")
    assert dj.load(copy).predict([FAMILIAR], model_id=True)[0]["model_id"] == model_id

    write_csv("new.csv", ["text", "n"], [(FAMILIAR, 1), ("", 2)])
    _, _, log = cli("predict", "--model=copy", "--input=new.csv", "--output=out.csv", "--model_id")
    assert f"Model {model_id} gave a prediction for 1 of 2 rows; empty_text: 1" in log
    rows = csv.DictReader(Path("out.csv").read_text("utf-8").splitlines())
    assert [(r["reason"], r["model_id"]) for r in rows] == [
        ("", model_id),
        ("empty_text", model_id),
    ]


@pytest.mark.parametrize(
    ("unfamiliar", "texts", "is_said"),
    [(60, 100, True), (300, 1000, True), (120, 1000, False), (2, 2, False), (0, 0, False)],
)
def test_only_far_more_unfamiliar_texts_than_on_dev_are_remarked(
    unfamiliar, texts, is_said, caplog
):
    drift = DriftCheck()
    drift.add([0.01] * unfamiliar + [0.5] * (texts - unfamiliar) + [None])
    drift.warn()
    assert (f"{unfamiliar} of the {texts} texts" in caplog.text) == is_said


@pytest.mark.parametrize("command", ["predict", "evaluate"])
def test_a_command_ends_by_saying_that_its_texts_are_unfamiliar(workdir, cli, command):
    write_csv("new.csv", ["text", "label"], [(f"{STRANGE} v{n}", "place") for n in range(40)])
    status, _, log = cli(command, f"--model={workdir}", "--input=new.csv")
    assert status == 0 and "of the 40 texts" in log and "are unfamiliar" in log


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot fork")
def test_a_forked_child_fails_at_once_with_the_remedy(workdir):
    script = f"""
import multiprocessing, depcnn_jax as dj
model = dj.load({str(workdir)!r})
calls = [model.predict, model.explain, model.embed, model.inspect]
calls.append(lambda _: dj.load({str(workdir)!r}))
def attempt(number):
    try:
        calls[number](["Who is it ?"])
    except dj.UserError as error:
        return "load the model in each worker" in str(error)
model.predict(["Who is it ?"])
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.map_async(attempt, range(5)).get(60), attempt(0))
"""
    assert python("-c", script).stdout == "[True, True, True, True, True] None\n"
