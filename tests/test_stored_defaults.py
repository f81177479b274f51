"""Editing a default is the whole change: stored runs are found, and keep what they began with."""

import shutil
from pathlib import Path

import pytest
from traffic import Traffic, write_rows

import depcnn_jax as dj
from depcnn_jax import migrations
from depcnn_jax.experiments.config import loading
from depcnn_jax.experiments.config.recipes import RECIPES
from depcnn_jax.experiments.jobs import defaults, provenance, released
from depcnn_jax.experiments.jobs.defaults import Defaults, default_workdir
from depcnn_jax.experiments.jobs.workdir import stored_settings
from depcnn_jax.support.storage import digest, read_json, write_json

DATA = "--config.data.train=rows.csv"
TRAIN = ("--config=classify:naive_bayes", DATA, "--config.review.baseline=False")
COMPARE = ("compare", *TRAIN, "--vary=data.seed=0,1", "--seeds=1", "--workdir=grid")
KEPT = "keeps the defaults that it began with: model.slots=2 (now 7);"


@pytest.fixture(autouse=True)
def rows(cli):
    write_rows("rows.csv", Traffic().messages(card=20, refund=20))


@pytest.fixture
def upgrade(monkeypatch):
    """Returns a function that stands for a later version, with other values in the recipe."""

    def upgraded(values):
        monkeypatch.setitem(RECIPES, "naive_bayes", RECIPES["naive_bayes"] | values)
        monkeypatch.setattr(defaults, "VERSION", defaults.VERSION + 1)

    return upgraded


def grid_runs():
    return sorted(Path("grid/runs").glob("*/*"))


def test_a_run_keeps_its_defaults_and_still_refuses_another_run(cli, upgrade):
    cli(*TRAIN, "--config.seed=3")
    [workdir] = Path("runs").iterdir()
    upgrade({"model.slots": 7})
    log = cli(*TRAIN, "--config.seed=3")[2]
    assert f"{workdir} {KEPT}" in log and "holds this run, finished" in log

    here = f"--workdir={workdir}"
    assert "differs in config.seed" in cli(*TRAIN, here)[2]
    asked = cli(*TRAIN, here, "--config.seed=3", "--config.model.slots=7")
    assert "differs in config.model.slots;" in asked[2]
    assert "another run" in cli("--config=classify:svm", *TRAIN[1:], here, "--config.seed=3")[2]
    assert cli(*TRAIN, "--workdir=new")[0] == 0 and stored_settings(Path("new")).model.slots == 7


def test_a_comparison_keeps_its_defaults_for_old_and_added_runs(cli, upgrade):
    cli(*COMPARE)
    before = grid_runs()
    upgrade({"model.slots": 7})
    assert f"grid {KEPT}" in cli(*COMPARE)[2] and grid_runs() == before

    shutil.rmtree("grid/runs")  # The records are enough.
    assert cli(*(flag.replace("=0,1", "=0,1,2") for flag in COMPARE))[0] == 0
    [added] = grid_runs()
    assert (stored_settings(added).data.seed, stored_settings(added).model.slots) == (2, 2)


def test_a_later_key_is_off_in_stored_runs_and_changes_no_name(cli, upgrade, monkeypatch):
    with monkeypatch.context() as patch:  # A version that lacks the key.
        whole = dj.default_config().model.to_dict()
        lacking = lambda self: {k: getattr(self, k) for k in whole if k != "slots"}  # noqa: E731
        patch.setattr("depcnn_jax.settings.ModelSettings.to_dict", lacking)
        patch.setattr("depcnn_jax.experiments.config.checks._check_values", lambda _: None)
        assert cli(*TRAIN)[0] == cli(*COMPARE)[0] == 0
    [workdir], before = Path("runs").iterdir(), grid_runs()
    assert "slots" not in read_json(workdir / "config.json")["config"]["model"]

    upgrade({"model.slots": 7})
    log = cli(*TRAIN)[2]
    assert KEPT in log and f"{workdir} holds this run, finished" in log
    assert cli(*COMPARE)[0] == 0 and grid_runs() == before


def test_an_edit_of_a_shipped_config_is_trained_or_refused(cli, monkeypatch):
    file = Path(shutil.copy(loading.shipped_configs()["classify"], "classify.py"))
    monkeypatch.setattr(loading, "shipped_configs", lambda: {"classify": file})
    cli(*TRAIN), cli(*COMPARE)
    [first] = Path("runs").iterdir()
    file.write_text(file.read_text().replace("(1, 2, 3)", "(2, 5)"))
    monkeypatch.setattr(provenance, "SOURCE", "edited too")

    assert "differs in config.model.windows;" in cli(*TRAIN, f"--workdir={first}")[2]
    assert cli(*TRAIN)[0] == cli(*COMPARE)[0] == 0
    [edited] = {*Path("runs").iterdir()} - {first}
    assert stored_settings(edited).model.windows == (2, 5) and len(grid_runs()) == 4
    assert f"{edited} holds this run, finished" in cli(*TRAIN)[2]
    monkeypatch.setattr(defaults, "VERSION", defaults.VERSION + 1)
    assert f"{edited} holds this run, finished" in cli(*TRAIN)[2]


@pytest.mark.parametrize("flag", ["reads=words", "reads=bare_words", "prompt=by_name"])
@pytest.mark.parametrize("command", [TRAIN, COMPARE])
def test_a_new_run_cannot_read_a_transformer_in_the_old_ways(cli, command, flag):
    status, _, log = cli(*command, f"--config.transformer.{flag}")
    assert status == 1 and "is only for stored runs" in log


def test_a_released_quickstart_is_found_though_its_file_has_moved():
    old_file = str(migrations.QUICKSTART.parents[1] / "data" / "quickstart.conllu")
    keys = {"data.train": old_file, "parser": "given", "data.edition": 2, "model.dim": 64}
    keys |= {"model.embedding": "rand", "model.filters": 64, "train.epochs": 15}
    keys |= {"train.batch_size": 16, "train.learning_rate": 3e-3}
    (workdir := Path("runs", f"quickstart-{digest(keys)[:8]}")).mkdir(parents=True)
    config = dj.load_config("quickstart")
    stored = Defaults("quickstart:", released.defaults(3, "quickstart:"), []).applied_to(config)
    stored.data.train = old_file
    write_json(workdir / "config.json", {"format": 2, "defaults": 3, "config": stored.to_dict()})

    assert default_workdir("quickstart", config) == workdir
    assert stored_settings(workdir).data.train == config.data.train
    assert Defaults.today(config).earlier(3).values["data.train"] == config.data.train
