"""What earlier versions stored still opens. tools/stored/write_stored.py made the archives."""

import json
import pickle
import shutil
import zipfile
from pathlib import Path

import pytest
from helpers import needs_package
from numpy.testing import assert_allclose

import depcnn_jax as dj
from depcnn_jax.inputs.text.brackets import read_brackets
from depcnn_jax.models.catalog import ENCODERS
from depcnn_jax.support.storage import read_json, read_json_lines, write_json
from depcnn_jax.training.trainer import Trainer

ARCHIVES = {
    path: json.loads(zipfile.Path(path, "expected.json").read_text("utf-8"))
    for path in sorted(Path(__file__).with_name("stored").glob("*.zip"))
}
MODELS = [(path, name) for path, found in ARCHIVES.items() for name in found["saved_models"]]


def stem(value):
    return Path(value).stem


@pytest.fixture
def expected(archive, tmp_path, monkeypatch):
    shutil.unpack_archive(archive, tmp_path)
    monkeypatch.chdir(tmp_path)
    return ARCHIVES[archive]


def stored_config(keys):
    config = dj.default_config()
    config.update_from_flattened_dict(
        {k: tuple(v) if type(v) is list else v for k, v in keys.items() if k != "data.edition"}
    )
    return config


def test_a_setting_that_a_model_lacks_counts_as_its_default(tmp_path):
    shutil.unpack_archive(first := next(iter(ARCHIVES)), tmp_path)
    path, case = tmp_path / "models/depcnn/model.json", ARCHIVES[first]["saved_models"]["depcnn"]
    saved = read_json(path)
    assert "lowercase" not in saved["settings"] and saved["settings"].pop("trees") == "parsed"
    write_json(path, saved)
    [found] = dj.load(path.parent).predict(case["texts"][:1])
    assert found["probabilities"] == pytest.approx(
        case["predictions"][0]["probabilities"], abs=1e-4
    )


def test_a_first_release_run_that_is_resumed_twice_keeps_its_clean_up(cli):
    shutil.unpack_archive(first := next(iter(ARCHIVES)), ".")
    keys = {"parser": "chain", "vectors": "vectors.txt", "data.train": "texts.csv", "model.dim": 4}
    keys |= {"model.filters": 3, "model.dropout": 0.0, "model.max_length": 8}
    keys |= {"train.pretrain_epochs": 2, "train.batch_size": 1000, "train.learning_rate": 0.05}
    keys |= {"review.baseline": False, "review.errors": 0, "model.embedding": "multi"}
    keys |= {"train.optimizer": "lazy_adam", "train.average": 0.9}
    command = ["--config=classify:depcnn", *(f"--config.{k}={v}" for k, v in keys.items())]
    for epochs in (3, 4):
        assert cli(*command, "--workdir=workdir", f"--config.train.epochs={epochs}")[0] == 0
    third, wanted = read_json_lines(Path("workdir/history.jsonl"))[2], ARCHIVES[first]["workdir"]
    assert third["loss"] == pytest.approx(wanted["history"][-1]["loss"], abs=1e-4)
    plain, wide = dj.load("workdir").predict(["where is the cat", "where is the ｃａｔ"])
    assert plain != wide
    asked = cli(*command, "--workdir=workdir", "--config.model.lowercase")
    assert "differs in config.model.lowercase" in asked[2]

    assert cli(*command, "--workdir=new", "--config.train.epochs=1")[0] == 0
    plain, wide = dj.load("new").predict(["where is the cat", "where is the ｃａｔ"])
    assert plain == wide


def test_every_encoder_has_a_stored_model():
    assert set(ENCODERS) - set(ENCODERS.plugins) <= {name for _, name in MODELS}


@pytest.mark.parametrize(("archive", "name"), MODELS, ids=stem)
def test_a_model_predicts_as_it_did(expected, name):
    if name == "paragraph_vectors":
        needs_package("gensim")
    case = expected["saved_models"][name]
    texts = map(read_brackets, case["texts"]) if case["given"] else case["texts"]
    found = dj.load(f"models/{name}", case.get("parser")).predict(list(texts))
    for row, stored in zip(found, case["predictions"], strict=True):
        loose = {"familiarity": 0.02}  # A rank among a few dev rows magnifies rounding.
        assert row == {
            k: v if k == "nodes" else pytest.approx(v, abs=loose.get(k, 1e-4))
            for k, v in stored.items()
        }


@pytest.mark.parametrize("archive", ARCHIVES, ids=stem)
class TestOtherFormats:
    def test_a_workdir_is_finished_and_goes_on_from_its_checkpoint(self, expected, monkeypatch):
        case, run, calls = expected["workdir"], Trainer.start_steps, []
        monkeypatch.setattr(Trainer, "start_steps", lambda *given: calls.append(1) or run(*given))
        config = stored_config(case["config"])
        assert dj.train_and_evaluate(config, "workdir") == case["metrics"]

        config.train.epochs += 1
        dj.train_and_evaluate(config, "workdir")
        last, wanted = read_json_lines(Path("workdir/history.jsonl"))[-1], case["history"][-1]
        assert len(calls) == 1 and last["loss"] == pytest.approx(wanted["loss"], abs=1e-4)
        assert last["dev"] == pytest.approx(wanted["dev"], abs=1e-3)

    def test_a_key_that_a_workdir_lacks_counts_as_its_default(self, expected):
        saved = read_json(Path("workdir/config.json"))
        del saved["config"]["train"]["dtype"]
        write_json(Path("workdir/config.json"), saved)
        config = stored_config(expected["workdir"]["config"])
        assert dj.train_and_evaluate(config, "workdir") == expected["workdir"]["metrics"]
        config.train.dtype = "bfloat16"
        with pytest.raises(dj.UserError, match=r"differs in config\.train\.dtype;"):
            dj.train_and_evaluate(config, "workdir")

    def test_a_comparison_keeps_its_runs(self, expected):
        cells = dj.compare(**expected["comparison"]["arguments"], report_only=True)["cells"]
        assert [cell["runs"] for cell in cells] == expected["comparison"]["runs"]

    def test_a_pickled_estimator_predicts_as_it_did(self, expected):
        case, fitted = expected["estimator"], pickle.loads(Path("estimator.pickle").read_bytes())
        assert_allclose(fitted.predict_proba(case["texts"]), case["probabilities"], atol=1e-4)
